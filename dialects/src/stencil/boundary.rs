//! Boundary conditions: the values of a temp beyond the domain.

use halocline_core::geometry::{Axes, Bounds, Point};
use itertools::Itertools;

use super::{Stage, view};
use crate::ir::{Attribute, Builder, Context, Op, Value, ops::stencil};

view! {
    /// A `stencil.boundary`.
    Boundary: Op = stencil::BOUNDARY
}

/// The names of the attributes that hold the rules for the lower and the upper sides.
pub(super) const SIDES: [&str; 2] = ["lower", "upper"];

/// Where the points beyond one side of the domain get their values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BoundaryRule {
    /// The points keep the temp's own values, such as those of a field's halo.
    Fixed,
    /// The points wrap around: each takes the value a whole number of domain lengths away.
    Periodic,
    /// Each point takes the value of the nearest point of the domain.
    Nearest,
    /// Each point takes the value of its mirror image in a wall half a cell beyond the domain's
    /// last point.
    ZeroGradient,
}

impl BoundaryRule {
    /// Every rule.
    pub const ALL: [Self; 4] = [
        Self::Fixed,
        Self::Periodic,
        Self::Nearest,
        Self::ZeroGradient,
    ];

    /// The rule's name in the IR.
    pub fn name(self) -> &'static str {
        match self {
            Self::Fixed => "fixed",
            Self::Periodic => "periodic",
            Self::Nearest => "nearest",
            Self::ZeroGradient => "zero_gradient",
        }
    }

    pub(super) fn of(attribute: Attribute) -> Option<Self> {
        let name = attribute.as_string()?;
        Self::ALL.into_iter().find(|rule| rule.name() == name)
    }
}

/// The attributes of a [`Boundary`], as plain data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BoundaryConditions {
    /// The number of points of the domain along i, j and k.
    pub size: Point,
    /// For each of i, j and k, the rule of its lower and of its upper side.
    pub rules: [[BoundaryRule; 2]; 3],
}

impl BoundaryConditions {
    /// Periodic along `axes`, and fixed along the others.
    pub fn periodic(axes: Axes, domain: Point) -> Self {
        let rule = |axis| match axes.contains(axis) {
            true => BoundaryRule::Periodic,
            false => BoundaryRule::Fixed,
        };
        Self {
            size: domain,
            rules: [0, 1, 2].map(|axis| [rule(axis); 2]),
        }
    }

    /// The axes that are not fixed.
    pub fn axes(self) -> Axes {
        let has_rule = |&axis: &usize| self.rules[axis][0] != BoundaryRule::Fixed;
        (0..3).filter(has_rule).collect()
    }

    /// Whether an axis is periodic.
    pub fn is_periodic(self, axis: usize) -> bool {
        self.rules[axis][0] == BoundaryRule::Periodic
    }

    /// The region of the operand that may be read to compute `points` of the result. It spans the
    /// whole domain along each axis that is not fixed.
    pub fn footprint(self, points: Bounds) -> Bounds {
        let widen = |bounds: Bounds, axis| bounds.with_range(axis, 0..self.size[axis]);
        self.axes().iter().fold(points, widen)
    }

    /// The points at which the result equals the operand.
    pub fn inside(self) -> Bounds {
        self.footprint(Bounds::EVERYWHERE)
    }

    /// The attributes that state these conditions for a temp on `axes`.
    pub fn attributes(
        self,
        context: Context<'_>,
        axes: Axes,
    ) -> [(&'static str, Attribute<'_>); 3] {
        let side = |side: usize| {
            let names = axes
                .iter()
                .map(|axis| context.string(self.rules[axis][side].name()));
            (SIDES[side], context.list(&names.collect_vec()))
        };
        // The verifier needs positive sizes, but the domain is empty if a program stores only to
        // halos.
        let size = axes.pick(self.size.map(|size| size.max(1)));
        [("size", context.integers(&size)), side(0), side(1)]
    }
}

impl<'a> Boundary<'a> {
    /// The boundaries in a function, or in a module, in the order written.
    pub fn all_in(op: Op<'a>) -> Vec<Self> {
        let ops = Stage::skeleton(op).into_iter();
        ops.filter_map(Self::of).collect()
    }

    /// The temp that the boundary extends beyond the domain.
    pub fn temp(self) -> Value<'a> {
        self.operand(0)
    }

    /// The boundary's domain size and rules. Axes that the temp lacks count as fixed.
    pub fn conditions(self) -> BoundaryConditions {
        let (axes, mut rules) = (self.temp().grid().axes, [[BoundaryRule::Fixed; 2]; 3]);
        for (side, name) in SIDES.into_iter().enumerate() {
            let names = self.attribute(name).and_then(Attribute::as_list);
            for (axis, name) in axes.iter().zip(names.unwrap_or_default()) {
                rules[axis][side] = BoundaryRule::of(name).expect("the verifier knows the rule");
            }
        }
        let size = self.attribute("size").and_then(Attribute::as_integers);
        BoundaryConditions {
            size: axes.spread(&size.unwrap_or_default(), 1),
            rules,
        }
    }

    /// The periodic axes, if every axis that is not fixed is periodic with the size of `domain`.
    pub fn wrapped_axes(self, domain: Point) -> Option<Axes> {
        let conditions = self.conditions();
        let wraps = |axis| conditions.is_periodic(axis) && conditions.size[axis] == domain[axis];
        Some(conditions.axes()).filter(|axes| axes.iter().all(wraps))
    }
}

/// Whether `op` is a stage or a boundary, which is later lowered to a stage. Both read temps point
/// by point: they accept any bounds that are wide enough, and read an empty point (one that its
/// producer did not store) as zero.
pub fn is_stage_or_boundary(op: Op) -> bool {
    Stage::of(op).is_some() || Boundary::of(op).is_some()
}

impl<'a> Builder<'a> {
    /// A `stencil.boundary` whose result's bounds are left to shape inference.
    pub fn boundary(self, temp: Value<'a>, conditions: BoundaryConditions) -> Boundary<'a> {
        let grid = temp.grid().with_bounds(None);
        let mut op = self.op(stencil::BOUNDARY).operands(&[temp]);
        for (name, value) in conditions.attributes(self.context(), grid.axes) {
            op = op.attribute(name, value);
        }
        Boundary(op.results(&[grid.ty()]).build())
    }
}
