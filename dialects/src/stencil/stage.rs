//! Applies and sweeps: the operations that compute.

use std::ops::Range;

use halocline_core::{
    element::Scalar,
    geometry::{Axes, Bounds, Point},
};
use itertools::Itertools;

use super::{Grid, Reference, view};
use crate::ir::{Block, Builder, Op, OpBuilder, Rewriter, Type, Value, ops::stencil};

view! {
    /// An apply or a sweep.
    Stage: Op = stencil::APPLY | stencil::SWEEP
}
view! {
    /// A `stencil.apply`.
    Apply: Stage = stencil::APPLY
}
view! {
    /// A `stencil.sweep`.
    Sweep: Stage = stencil::SWEEP
}
view! {
    /// A `stencil.levels`.
    Levels: Op = stencil::LEVELS
}

impl<'a> From<Op<'a>> for Stage<'a> {
    fn from(op: Op<'a>) -> Self {
        Self(op)
    }
}

/// A state of a sweep: a field that the sweep may both read and write, and that is one of its
/// outputs.
#[derive(Clone, Copy, Debug)]
pub struct State<'a> {
    /// The block argument, of field type, that stands for the state in the body.
    pub parameter: Value<'a>,
    /// The temp that holds the state's initial values. Without one, the state starts as zeros.
    pub init: Option<Value<'a>>,
    /// The result that holds the state's final values or, in the `outs` form, its destination
    /// field.
    pub output: Value<'a>,
}

impl<'a> Stage<'a> {
    /// The stage around `op`.
    pub fn around(op: Op<'a>) -> Option<Self> {
        op.ancestors().find_map(Self::of)
    }

    /// The stage that `op` is, or else the one around it.
    #[doc(hidden)]
    pub fn at(op: Op<'a>) -> Option<Self> {
        Self::of(op).or_else(|| Self::around(op))
    }

    /// The stages in a function, or in a module, in the order written.
    pub fn all_in(op: Op<'a>) -> Vec<Self> {
        Self::skeleton(op)
            .into_iter()
            .filter_map(Self::of)
            .collect()
    }

    /// The operations nested in `op`, in program order. Stages are listed, but not their contents.
    pub fn skeleton(op: Op<'a>) -> Vec<Op<'a>> {
        let mut found = Vec::new();
        for inner in op.blocks().into_iter().flat_map(Block::ops) {
            found.push(inner);
            if inner.region_count() > 0 && Self::of(inner).is_none() {
                found.extend(Self::skeleton(inner));
            }
        }
        found
    }

    /// The temps, fields and scalars that the stage reads.
    pub fn inputs(self) -> Vec<Value<'a>> {
        self.segment(0)
    }

    /// The number of the stage's inputs.
    #[doc(hidden)]
    pub fn input_count(self) -> usize {
        self.segment_sizes()[0]
    }

    /// The pairs `(block argument, input)`, one for each input.
    pub fn bindings(self) -> Vec<(Value<'a>, Value<'a>)> {
        self.body()
            .arguments()
            .into_iter()
            .zip(self.inputs())
            .collect()
    }

    /// The fields that the stage writes, in the `outs` form.
    pub fn destinations(self) -> Vec<Value<'a>> {
        self.segment(1)
    }

    /// Whether the stage is in the `outs` form: it writes fields, and has no results.
    pub fn writes_fields(self) -> bool {
        self.segment_sizes()[1] > 0
    }

    /// The stage's results or, in the `outs` form, its destinations.
    pub fn outputs(self) -> Vec<Value<'a>> {
        [self.results(), self.destinations()].concat()
    }

    /// The axes of the stage's iteration space. A sweep has all three.
    pub fn axes(self) -> Axes {
        if self.is(stencil::SWEEP) {
            return Axes::ALL;
        }
        let first = self.first_result();
        let output = first.unwrap_or_else(|| self.operand(self.input_count()));
        output.grid().axes
    }

    /// The stage's iteration space, if known.
    pub fn bounds(self) -> Option<Bounds> {
        match self.corners() {
            Some((lower, upper)) => Some(Bounds::on(self.axes(), &lower, &upper)),
            None if self.is(stencil::APPLY) => self.result(0).grid().bounds,
            None => None,
        }
    }

    /// Every read and write in the stage's body.
    pub fn references(self) -> Vec<(Op<'a>, Reference<'a>)> {
        let ops = self.descendants().into_iter();
        ops.filter_map(|op| Some((op, Reference::of(op)?)))
            .collect()
    }

    /// The block argument that stands for `value` in the body. Adds `value` as an input if needed.
    pub fn bind(self, rewriter: &Rewriter<'a>, value: Value<'a>) -> Value<'a> {
        match self.inputs().iter().position(|&input| input == value) {
            Some(position) => self.body().argument(position),
            None => self.add_input(rewriter, value),
        }
    }

    /// Adds an input, and returns the argument that stands for it.
    pub fn add_input(self, rewriter: &Rewriter<'a>, value: Value<'a>) -> Value<'a> {
        let (mut operands, mut sizes) = (self.operands(), self.segment_sizes());
        let position = sizes[0];
        operands.insert(position, value);
        sizes[0] += 1;
        rewriter.set_operands(*self, &operands);
        let sizes = self.context().segment_sizes(&sizes);
        rewriter.set_attribute(*self, "operandSegmentSizes", sizes);
        let builder = rewriter.at_end(self.body());
        builder.insert_argument(self.body(), position, value.ty())
    }

    /// Updates the types of the body's arguments after those of the inputs or outputs have changed.
    pub fn refresh_types(self, rewriter: &Rewriter<'a>) {
        for (parameter, input) in self.bindings() {
            rewriter.set_type(parameter, input.ty());
        }
        for state in Sweep::of(*self).into_iter().flat_map(Sweep::states) {
            rewriter.set_type(state.parameter, state.output.grid().into_field().ty());
        }
    }
}

impl<'a> Apply<'a> {
    /// The size of the tile that one run of the body computes.
    pub fn tile(self) -> Point {
        let unroll = self
            .body()
            .terminator()
            .and_then(|op| op.coordinates("unroll"));
        self.axes().spread(&unroll.unwrap_or_default(), 1)
    }

    /// Whether one run of the body computes several points.
    pub fn is_unrolled(self) -> bool {
        self.tile() != [1; 3]
    }

    /// The offsets of the points of the unrolled tile (its lanes), in the order that the body
    /// returns them.
    pub fn lanes(self) -> Vec<Point> {
        Bounds::new([0; 3], self.tile()).points().collect()
    }

    /// For each output, its value in each lane: a number, or a `!stencil.result`.
    pub fn returned(self) -> Vec<Vec<Value<'a>>> {
        let values = self.body().yielded();
        values
            .chunks(self.lanes().len())
            .map(<[_]>::to_vec)
            .collect()
    }
}

impl<'a> Sweep<'a> {
    /// The axis along which the sweep runs: k, except in a few imported programs.
    pub fn axis(self) -> usize {
        self.integer("dim").unwrap_or(2) as usize
    }

    /// The sweep's states, in the order of its outputs.
    pub fn states(self) -> Vec<State<'a>> {
        let inits = self.seeded().into_iter().zip(self.segment(2)).collect_vec();
        let parameters = self.body().arguments().into_iter().skip(self.input_count());
        (0..)
            .zip(parameters.zip(self.outputs()))
            .map(|(number, (parameter, output))| State {
                parameter,
                init: inits
                    .iter()
                    .find(|seed| seed.0 == number)
                    .map(|seed| seed.1),
                output,
            })
            .collect()
    }

    /// Removes the inits for which `keep` is false. Their states then start as zeros.
    pub fn retain_inits(self, rewriter: &Rewriter<'a>, keep: impl Fn(Value<'a>) -> bool) {
        let seeds = self.seeded().into_iter().zip(self.segment(2));
        let (seeded, inits): (Vec<_>, Vec<_>) = seeds.filter(|&(_, init)| keep(init)).unzip();
        let (context, groups) = (self.context(), [self.inputs(), self.destinations(), inits]);
        let sizes = context.segment_sizes(&groups.each_ref().map(Vec::len));
        rewriter.set_operands(**self, &groups.concat());
        rewriter.set_attribute(**self, "operandSegmentSizes", sizes);
        rewriter.set_attribute(**self, "seeded", context.integers(&seeded));
    }

    pub(super) fn seeded(self) -> Vec<i64> {
        let seeded = self.attribute("seeded").and_then(|list| list.as_integers());
        seeded.unwrap_or_default()
    }

    /// The sweep's `stencil.levels` operations (its runs of levels), in order.
    pub fn levels(self) -> Vec<Levels<'a>> {
        self.body()
            .ops()
            .into_iter()
            .filter_map(Levels::of)
            .collect()
    }

    /// The operations to copy for one level: those of the sweep's body outside any
    /// `stencil.levels`, such as constants, followed by those of `phases`.
    pub fn level_ops(self, phases: impl IntoIterator<Item = Block<'a>>) -> Vec<Op<'a>> {
        let mut ops = self.body().ops();
        ops.retain(|&op| Levels::of(op).is_none());
        ops.extend(phases.into_iter().flat_map(Block::ops));
        ops
    }

    /// Whether a column reads the state of another column. All columns must then finish each phase
    /// before the next, and results depend on which columns run ([`Stage::bounds`]).
    pub fn is_coupled(self) -> bool {
        let first_state = self.input_count();
        self.references().iter().any(|(_, reference)| {
            reference.grid.position() >= first_state && !reference.stays_in_column(self.axis())
        })
    }
}

impl<'a> Levels<'a> {
    /// The half-open range of levels, regardless of direction.
    pub fn range(self) -> Range<i64> {
        self.integer("lower").unwrap_or(0)..self.integer("upper").unwrap_or(0)
    }

    /// Whether the levels run from the highest index down to the lowest.
    pub fn is_backward(self) -> bool {
        self.attribute("backward").is_some()
    }

    /// The step from one level to the next: 1 or -1.
    pub fn direction(self) -> i64 {
        if self.is_backward() { -1 } else { 1 }
    }

    /// The level that runs first.
    pub fn first(self) -> i64 {
        match self.is_backward() {
            true => self.range().end - 1,
            false => self.range().start,
        }
    }

    /// The blocks that run, one after the other, at each level.
    pub fn phases(self) -> Vec<Block<'a>> {
        self.blocks()
    }
}

impl<'a> Builder<'a> {
    /// An apply with these result types, and a builder for its body. [`Stage::bind`] adds inputs.
    pub fn apply(self, results: &[Type<'a>]) -> (Apply<'a>, Self) {
        let op = self.op(stencil::APPLY).segments(&[&[], &[]]);
        let op = op.results(results).regions(1).build();
        (Apply(Stage(op)), self.add_block(op, 0, &[]))
    }

    /// An apply that writes `fields` on `bounds`, and a builder for its body.
    pub fn apply_to(self, fields: &[Value<'a>], bounds: Bounds) -> (Apply<'a>, Self) {
        let bounds = self.context().bounds(bounds, fields[0].grid().axes);
        let op = self.op(stencil::APPLY).segments(&[&[], fields]);
        let op = op.attribute("bounds", bounds).regions(1).build();
        (Apply(Stage(op)), self.add_block(op, 0, &[]))
    }

    /// A `stencil.return`. `values` lists every lane of the first output, then of the second, and
    /// so on.
    pub fn stencil_return(self, values: &[Value<'a>], tile: Point) -> Op<'a> {
        let axes = Stage(self.block().parent()).axes();
        let unroll = (tile != [1; 3]).then(|| self.context().offset(&axes.pick(tile)));
        self.op(stencil::RETURN)
            .operands(values)
            .attribute("unroll", unroll)
            .build()
    }

    /// A `stencil.store_result` of `value`. With `None`, the point is not stored.
    pub fn store_result(self, value: Option<Value<'a>>, element: Type<'a>) -> Value<'a> {
        let op = self.op(stencil::STORE_RESULT).operands(value.as_slice());
        op.value(element.into_result())
    }

    /// A sweep with one state for each pair of result type and optional init, and a builder for its
    /// body.
    pub fn sweep(
        self,
        axis: usize,
        states: &[(Grid<'a>, Option<Value<'a>>)],
        bounds: Option<Bounds>,
    ) -> (Sweep<'a>, Self) {
        let seeded = states.iter().positions(|state| state.1.is_some());
        let seeded = seeded.map(|number| number as i64).collect_vec();
        let inits = states.iter().filter_map(|state| state.1).collect_vec();
        let results = states.iter().map(|state| state.0.ty()).collect_vec();
        let fields = states.iter().map(|state| state.0.clone().into_field().ty());
        let op = self.sweep_header(axis, &seeded, bounds);
        let op = op.segments(&[&[], &[], &inits]).results(&results).build();
        (
            Sweep(Stage(op)),
            self.add_block(op, 0, &fields.collect_vec()),
        )
    }

    /// A sweep in the `outs` form whose states are `fields`, and a builder for its body.
    pub fn sweep_to(self, axis: usize, fields: &[Value<'a>], bounds: Bounds) -> (Sweep<'a>, Self) {
        let op = self.sweep_header(axis, &[], Some(bounds));
        let op = op.segments(&[&[], fields, &[]]).build();
        let types = fields.iter().map(|field| field.ty()).collect_vec();
        (Sweep(Stage(op)), self.add_block(op, 0, &types))
    }

    fn sweep_header(self, axis: usize, seeded: &[i64], bounds: Option<Bounds>) -> OpBuilder<'a> {
        let context = self.context();
        self.op(stencil::SWEEP)
            .attribute("dim", context.integer(axis as i64, Scalar::I64))
            .attribute("seeded", context.integers(seeded))
            .attribute("bounds", bounds.map(|b| context.bounds(b, Axes::ALL)))
            .regions(1)
    }

    /// Builds a `stencil.levels`, and returns a builder for each of its phases.
    pub fn levels(self, range: Range<i64>, backward: bool, phases: usize) -> Vec<Self> {
        let context = self.context();
        let op = self
            .op(stencil::LEVELS)
            .attribute("lower", context.integer(range.start, Scalar::I64))
            .attribute("upper", context.integer(range.end, Scalar::I64))
            .attribute("backward", backward.then(|| context.unit()))
            .regions(phases)
            .build();
        (0..phases)
            .map(|phase| self.add_block(op, phase, &[]))
            .collect()
    }
}
