//! Boundary conditions: the values of a temp beyond the domain.

use halocline_core::geometry::{Axes, Bounds, Point};
use itertools::Itertools;

use super::{Stage, view};
use crate::ir::{Attribute, Builder, Context, Op, Value};

view! {
    /// A `stencil.boundary`.
    Boundary: Op = "stencil.boundary"
}

/// The attributes that hold the rules of the lower sides, and of the upper sides.
pub(super) const SIDES: [&str; 2] = ["lower", "upper"];

/// Where the points beyond one side of the domain get their values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BoundaryRule {
    /// They keep the temp's own values, such as those of a field's halo.
    Fixed,
    /// From the point that is a whole number of domains away.
    Periodic,
    /// From the nearest point of the domain.
    Nearest,
    /// From the mirror image in the wall, which lies half a cell beyond the last point.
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

    /// Its name in the IR.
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

    /// The part of the operand that may be read to give `points` of the result: the whole domain
    /// along each axis that is not fixed.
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
        // A program that stores only to halos has a domain of no points.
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

    /// The temp that it extends.
    pub fn temp(self) -> Value<'a> {
        self.operand(0)
    }

    /// Its domain and its rules. The axes that the temp lacks are fixed.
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

    /// Its axes, if it does nothing but wrap around `domain` along them.
    pub fn wrapped_axes(self, domain: Point) -> Option<Axes> {
        let conditions = self.conditions();
        let wraps = |axis| conditions.is_periodic(axis) && conditions.size[axis] == domain[axis];
        Some(conditions.axes()).filter(|axes| axes.iter().all(wraps))
    }
}

/// Whether `op` is a stage, or a boundary, which becomes one. Both read the values of temps: they
/// accept any bounds that are wide enough, and see an empty point as zero.
pub fn is_stage_or_boundary(op: Op) -> bool {
    Stage::of(op).is_some() || Boundary::of(op).is_some()
}

impl<'a> Builder<'a> {
    /// A `stencil.boundary`, of bounds yet to be inferred.
    pub fn boundary(self, temp: Value<'a>, conditions: BoundaryConditions) -> Boundary<'a> {
        let grid = temp.grid().with_bounds(None);
        let mut op = self.op("stencil.boundary").operands(&[temp]);
        for (name, value) in conditions.attributes(self.context(), grid.axes) {
            op = op.attribute(name, value);
        }
        Boundary(op.results(&[grid.ty()]).build())
    }
}
