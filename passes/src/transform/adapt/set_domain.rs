//! Moves a program to another domain, as `--domain` asks.
//!
//! ```text
//! field<[-1,65]xf64>, store on [0,64]   ⇒   field<[-1,17]xf64>, store on [0,16]      size=16,1,1
//! ```
//!
//! The upper bound of each field and store moves with the domain's upper bound, so halos, and
//! stores beyond the domain, keep their width. An absolute position, such as a combine's split or a
//! sweep's last level, keeps its distance from the nearer end of the domain.

use std::{array, cmp, collections::HashMap};

use halocline_core::{
    diagnostic::Result,
    element::Scalar,
    geometry::{Axes, Bounds, Point, add},
};
use halocline_dialects::{
    ir::{
        Block, Function, Module, Op, Rewriter, Value,
        ops::{arith, scf, stencil},
    },
    stencil::{
        Boundary, Combine, DOMAIN_ATTRIBUTE, Index, Levels, Position, Reference, Stage, Sweep,
    },
};
use itertools::Itertools;

use crate::{
    analysis::{domain_sizes, written_range},
    manager::{Options, Pass},
};

pub const PASS: Pass = Pass::new(
    "stencil-set-domain",
    "Moves every function that stores anything to another domain, with halos of the same width",
    run,
)
.with_options(&[("size", "the points along i, j and k, as in 64,64,32")]);

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let domain = options.domain("size")?;
    module.edit(|root, rewriter| {
        for function in Function::all_in(root) {
            let old = domain_sizes(function);
            if function.attribute(DOMAIN_ATTRIBUTE).is_some() && old != domain.map(Some) {
                let old = old.iter().flatten().join("x");
                let message = format!("this program is fixed to its `{DOMAIN_ATTRIBUTE}`, {old}");
                let advice =
                    "its sizes are built in; give `--domain` to the `.stencil` file instead";
                return Err(function.error(message).note(advice));
            }
            if old == [None; 3] {
                continue;
            }
            let change = DomainChange {
                rewriter,
                old: old.map(|top| top.unwrap_or(1)),
                growth: array::from_fn(|axis| old[axis].map_or(0, |top| domain[axis] - top)),
            };
            change.function(function)?;
        }
        Ok(())
    })
}

/// Traces a value back through casts, loads, buffers, boundaries, time loops and stage arguments to
/// the field or temp that determines its axes.
fn origin(value: Value) -> Value {
    let parent = value.block().parent();
    let source = match value.producer() {
        Some(op) if op.is(scf::FOR) => Some(op.operand(3 + value.position())),
        Some(op) => {
            let views = [
                stencil::CAST,
                stencil::COMPONENT,
                stencil::EXTERNAL_LOAD,
                stencil::LOAD,
                stencil::BUFFER,
                stencil::BOUNDARY,
            ];
            views.contains(&op.name()).then(|| op.operand(0))
        }
        None if parent.is(scf::FOR) && value.position() > 0 => {
            Some(parent.operand(2 + value.position()))
        }
        None => Stage::of(parent).and_then(|stage| {
            let stands_for = [stage.inputs(), stage.outputs()].concat();
            stands_for.get(value.position()).copied()
        }),
    };
    source.map_or(value, origin)
}

/// For each of a grid's own axes, the axis of the domain along which it lies.
type Orientation = [Option<usize>; 3];

type Orientations<'a> = HashMap<Value<'a>, Orientation>;

const IDENTITY: Orientation = [Some(0), Some(1), Some(2)];

/// For each axis of a stage or a combine, the axis of the domain along which it lies.
fn frame<'a>(op: Op<'a>, orientations: &Orientations<'a>) -> [usize; 3] {
    let results = op.results();
    let known = || results.iter().filter_map(|v| orientations.get(v));
    array::from_fn(|axis| known().find_map(|each| each[axis]).unwrap_or(axis))
}

struct DomainChange<'r, 'a> {
    rewriter: &'r Rewriter<'a>,
    old: Point,
    growth: Point,
}

impl<'a> DomainChange<'_, 'a> {
    fn function(&self, function: Function<'a>) -> Result<()> {
        let orientations = self.orientations(function);
        let growth_of = |value| {
            let orientation = orientations.get(&origin(value)).unwrap_or(&IDENTITY);
            orientation.map(|axis| axis.map_or(0, |axis| self.growth[axis]))
        };
        let ops = [vec![*function], function.descendants()].concat();
        let compared = ops
            .iter()
            .filter_map(|&op| compared_position(op)?.1.producer());
        let constants = compared.unique().collect_vec();
        for &op in &ops {
            self.move_bounds(op)?;
            let owner = Stage::around(op).map_or(op, |stage| *stage);
            self.move_positions(op, frame(owner, &orientations));
        }
        for &op in &ops {
            let arguments = op.blocks().into_iter().flat_map(Block::arguments);
            for value in op.results().into_iter().chain(arguments) {
                if value.ty().as_scalar().is_none() {
                    self.resize(value, growth_of(value))?;
                }
            }
            if let Some(stage) = Stage::of(op) {
                stage.refresh_types(self.rewriter);
            } else if let Some(boundary) = Boundary::of(op) {
                self.move_boundary(boundary, growth_of(boundary.temp()));
            }
        }
        for constant in constants {
            if constant.result(0).users().is_empty() {
                self.rewriter.erase(constant);
            }
        }
        function.refresh_type(self.rewriter);
        Ok(())
    }

    /// Infers the orientation of each grid from its accesses, because xDSL's types do not say which
    /// axes a field of fewer than three dimensions has. Where two accesses disagree, the axis that
    /// grows more is chosen.
    fn orientations(&self, function: Function<'a>) -> Orientations<'a> {
        let mut orientations = HashMap::new();
        let growth = |axis: &Option<usize>| axis.map(|axis| self.growth[axis]);
        let record = |orientations: &mut Orientations<'a>, value, new: Orientation| {
            let known = orientations.entry(origin(value)).or_insert(new);
            *known = array::from_fn(|axis| cmp::max_by_key(new[axis], known[axis], growth));
        };
        for op in Stage::skeleton(*function).into_iter().rev() {
            let own = frame(op, &orientations);
            for (_, reference) in Stage::of(op).into_iter().flat_map(Stage::references) {
                let axes = reference.grid.grid().axes;
                let along = match reference.position {
                    Position::Fixed { along, .. } => along,
                    Position::Computed { .. } => axes,
                };
                let mut orientation = [None; 3];
                for (axis, along) in axes.iter().zip(along.iter()) {
                    orientation[axis] = Some(own[along]);
                }
                record(&mut orientations, reference.grid, orientation);
            }
            let whole = match Stage::of(op) {
                Some(stage) => stage.destinations(),
                None if op.is(stencil::STORE) || op.is(stencil::COMBINE) => op.operands(),
                None => Vec::new(),
            };
            for value in whole {
                record(&mut orientations, value, own.map(Some));
            }
        }
        orientations
    }

    fn position(&self, position: i64, axis: usize) -> i64 {
        match position.saturating_mul(2) > self.old[axis] {
            true => position.saturating_add(self.growth[axis]),
            false => position,
        }
    }

    fn grown(&self, op: Op, bounds: Bounds, axes: Axes, growth: Point) -> Result<Bounds> {
        let grown = Bounds::new(bounds.lo, add(bounds.hi, growth)).projected(axes, axes);
        let domain = add(self.old, self.growth).iter().join("x");
        let was = bounds.describe(axes);
        match grown.is_empty() {
            true => Err(op.error(format!("the domain {domain} leaves nothing of {was}"))),
            false => Ok(grown),
        }
    }

    fn move_bounds(&self, op: Op<'a>) -> Result<()> {
        let coupled = Sweep::of(op).filter(|sweep| sweep.is_coupled());
        let columns = coupled.and_then(|sweep| Some((sweep.bounds()?, Axes::ALL)));
        if let Some((bounds, axes)) = written_range(op).or(columns) {
            let bounds = self.grown(op, bounds, axes, self.growth)?;
            let bounds = op.context().bounds(bounds, axes);
            self.rewriter.set_attribute(op, "bounds", bounds);
        } else if Stage::of(op).is_some() {
            self.rewriter.set_attribute(op, "bounds", None);
        }
        Ok(())
    }

    fn move_boundary(&self, boundary: Boundary<'a>, growth: Point) {
        let (mut conditions, axes) = (boundary.conditions(), boundary.temp().grid().axes);
        conditions.size = add(conditions.size, growth);
        for (name, value) in conditions.attributes(boundary.context(), axes) {
            self.rewriter.set_attribute(*boundary, name, value);
        }
    }

    fn move_positions(&self, op: Op<'a>, frame: [usize; 3]) {
        let context = op.context();
        let set = |op, name, position, scalar| {
            let position = context.integer(position, scalar);
            self.rewriter.set_attribute(op, name, position);
        };
        if let Some(combine) = Combine::of(op) {
            let split = self.position(combine.split(), frame[combine.axis()]);
            set(op, "index", split, Scalar::Index);
        } else if let Some(levels) = Levels::of(op) {
            let axis = frame[Sweep::of(op.block().parent()).map_or(2, Sweep::axis)];
            let lower = self.position(levels.range().start, axis);
            let upper = self.position(levels.range().end, axis);
            set(op, "lower", lower, Scalar::I64);
            set(op, "upper", upper.max(lower), Scalar::I64);
        } else if let Some(reference) = Reference::of(op) {
            self.move_absolute_range(op, &reference, frame);
        } else if let Some((axis, constant, value)) = compared_position(op) {
            // Make a new constant, since other users of the old one may not treat it as a position.
            let position = self.position(value, frame[axis]);
            if position != value {
                let own = self.rewriter.before(op).index(position);
                let swap = |operand| if operand == constant { own } else { operand };
                let operands = op.operands().into_iter().map(swap).collect_vec();
                self.rewriter.set_operands(op, &operands);
            }
        }
    }

    fn move_absolute_range(&self, op: Op<'a>, reference: &Reference<'a>, frame: [usize; 3]) {
        let Position::Computed {
            reach, absolute, ..
        } = reference.position
        else {
            return;
        };
        let (mut first, mut last) = (reach.lo, reach.hi.map(|n| n - 1));
        for axis in absolute.iter() {
            first[axis] = self.position(first[axis], frame[axis]);
            last[axis] = (self.position(reach.hi[axis], frame[axis]) - 1).max(first[axis]);
        }
        for (name, corner) in [("lb", first), ("ub", last)] {
            let corner = reference.grid.grid().axes.pick(corner);
            self.rewriter
                .set_attribute(op, name, op.context().offset(&corner));
        }
    }

    /// Grows the type of a field or a memref by `growth`. Temps and states get unknown bounds, for
    /// shape inference to fill in again.
    fn resize(&self, value: Value<'a>, growth: Point) -> Result<()> {
        let ty = value.ty();
        let owner = value.producer().unwrap_or(value.block().parent());
        if let Some(grid) = ty.as_grid() {
            let is_state = value.producer().is_none() && Stage::of(owner).is_some();
            let bounds = grid.bounds.filter(|_| grid.is_field && !is_state);
            let bounds = bounds.map(|bounds| self.grown(owner, bounds, grid.axes, growth));
            self.rewriter
                .set_type(value, grid.with_bounds(bounds.transpose()?).ty());
        } else if let Some(memref) = ty.as_memref() {
            let growth = growth.into_iter().chain(std::iter::repeat(0));
            let sizes = memref.sizes.iter().zip(growth);
            let sizes = sizes.map(|(size, growth)| format!("{}x", (size + growth).max(1)));
            let text = format!("memref<{}{}>", sizes.format(""), memref.element);
            self.rewriter
                .set_type(value, ty.context().parse_type(&text));
        }
        Ok(())
    }
}

/// The axis, the constant and its value, if `op` compares a `stencil.index` with a constant.
fn compared_position(op: Op) -> Option<(usize, Value, i64)> {
    let operands = op.is(arith::CMPI).then(|| op.operands())?;
    let axis = operands.iter().copied().find_map(Index::defining)?.axis();
    let constant = |&value| Some((axis, value, Value::constant(value)?.as_integer()?));
    operands.iter().find_map(constant)
}
