//! Periodic boundaries.
//!
//! A program states one as an apply that reads a temp at its index modulo the domain. That is right
//! everywhere, and slow. A runtime that fills halos from the far side can do without:
//!
//! ```text
//! %u = apply { %t[i mod ni] }   ⇒   %u = %t, if %t repeats itself once the fields do
//! ```

use std::collections::HashSet;

use halocline_core::{
    diagnostic::Result,
    geometry::{Axes, Bounds, Point},
};
use halocline_dialects::{
    ir::{Builder, Function, Op, Rewriter, Value},
    stencil::{Apply, Combine, Index, Load, Position, Reference, Stage, Sweep},
};
use itertools::Itertools;

use super::{
    forward, is_replaceable,
    splice::{movable_producer, rebuilt},
};
use crate::analysis::{InferredBounds, Memory, domain};

/// Periods added to an index before taking its remainder, so that it is never negative.
const PERIODS: i64 = 1 << 31;

/// An apply that makes a temp repeat itself.
pub(super) struct Wrap<'a> {
    pub input: Value<'a>,
    pub axes: Axes,
}

/// An apply that has the values of `temp` in the domain, and goes on beyond it along `axes`: from
/// the far side if `is_periodic`, and else with the nearest value.
pub fn extend<'a>(
    rewriter: &Rewriter<'a>,
    at: Builder<'a>,
    temp: Value<'a>,
    (axes, domain): (Axes, Point),
    is_periodic: bool,
) -> Apply<'a> {
    let (apply, body) = at.apply(&[temp.grid().with_bounds(None).ty()]);
    let index = |axis: usize| match is_periodic && axes.contains(axis) {
        true => wrapped(body, axis, domain),
        false => body.coordinate(axis, [0; 3]),
    };
    let within = |reach: Bounds, axis| reach.with_range(axis, 0..domain[axis]);
    let read = body.reference(&Reference {
        position: Position::Computed {
            indices: temp.grid().axes.iter().map(index).collect(),
            reach: axes.iter().fold(Bounds::new([0; 3], [1; 3]), within),
            absolute: axes,
        },
        ..Reference::at(apply.bind(rewriter, temp), [0; 3])
    });
    body.stencil_return(&read.results(), [1; 3]);
    apply
}

impl<'a> Wrap<'a> {
    /// Recognises what [`extend`] makes, by what it does.
    pub fn of(op: Op<'a>, domain: Point) -> Option<Self> {
        let apply = Apply::of(op).filter(|apply| !apply.writes_fields())?;
        let returned = apply.returned().concat().into_iter().exactly_one().ok()?;
        let read = Reference::of(returned.producer()?).filter(|read| read.data.is_empty())?;
        let Position::Computed {
            indices,
            reach,
            absolute,
        } = read.position
        else {
            return None;
        };
        let is_own = |index: Value, axis| {
            Index::defining(index).is_some_and(|own| own.axis() == axis && own.offset() == [0; 3])
        };
        let with = |value: Value<'a>, name, constant| {
            let op = value.producer().filter(|op| op.is(name))?;
            (op.operand(1).constant()?.as_integer()? == constant).then(|| op.operand(0))
        };
        let fits = |(axis, index): (usize, Value<'a>)| {
            let size = domain[axis];
            if !absolute.contains(axis) {
                return is_own(index, axis) && reach.range(axis).contains(&0);
            }
            let index = with(index, "arith.remui", size)
                .and_then(|positive| with(positive, "arith.addi", size.checked_mul(PERIODS)?));
            index.is_some_and(|index| is_own(index, axis)) && reach.range(axis) == (0..size)
        };
        let (input, axes) = (apply.inputs()[read.grid.position()], apply.axes());
        let is_alike = input.ty().is_temp() && input.grid().axes == axes;
        (is_alike && axes.iter().zip(indices).all(fits)).then_some(Self {
            input,
            axes: absolute,
        })
    }
}

/// Whether a field with these bounds is given a periodic halo along an axis that wraps.
pub fn takes_images(bounds: Bounds, domain: Point, axis: usize) -> bool {
    bounds.range(axis) == (0..domain[axis])
}

/// Lets the stages of a function that loads before it stores read halos, and returns the axes that
/// wrap. Whoever runs it must fill those halos, of each field that [`takes_images`].
pub fn read_halos<'a>(function: Function<'a>, rewriter: &Rewriter<'a>) -> Result<Axes> {
    let (domain, ops) = (domain(function), function.body().ops());
    let wraps = ops.iter().filter_map(|&op| Wrap::of(op, domain));
    let axes: Axes = wraps.flat_map(|wrap| wrap.axes.iter()).collect();
    let (inferred, mut repeating) = (InferredBounds::of(function), Repeating::default());
    for op in ops {
        let wrap = Wrap::of(op, domain);
        if let Some(wrap) = &wrap
            && is_replaceable(op.result(0))
            && let Some(temp) = wrap.replacement(rewriter, &mut repeating, &inferred, domain)?
        {
            forward(rewriter, op.result(0), temp);
            rewriter.erase(op);
            continue;
        }
        let gives_repeats = |&axis: &usize| match Load::of(op) {
            Some(load) => {
                let field = Memory::of(load.field()).base;
                let bounds = field.grid().bounds.filter(|_| field.producer().is_none());
                bounds.is_some_and(|bounds| takes_images(bounds, domain, axis))
            }
            None if wrap.as_ref().is_some_and(|wrap| wrap.axes.contains(axis)) => true,
            None => is_uniform(op, axis) && repeating.feeds(op, axis),
        };
        let found = axes.iter().filter(gives_repeats).collect_vec();
        repeating
            .0
            .extend(op.results().into_iter().cartesian_product(found));
    }
    Ok(axes)
}

/// The temps that repeat themselves, each with an axis along which it does.
#[derive(Clone, Default)]
struct Repeating<'a>(HashSet<(Value<'a>, usize)>);

impl<'a> Repeating<'a> {
    fn has(&self, value: Value<'a>, axis: usize) -> bool {
        let grid = value.ty().as_grid();
        !grid.is_some_and(|grid| grid.axes.contains(axis)) || self.0.contains(&(value, axis))
    }

    fn feeds(&self, op: Op<'a>, axis: usize) -> bool {
        op.operands().into_iter().all(|each| self.has(each, axis))
    }
}

impl<'a> Wrap<'a> {
    /// A temp with the same values that reads only its neighbours: the input, or else a copy of what
    /// makes that, whose coordinates wrap.
    fn replacement(
        &self,
        rewriter: &Rewriter<'a>,
        repeating: &mut Repeating<'a>,
        inferred: &InferredBounds<'a>,
        domain: Point,
    ) -> Result<Option<Value<'a>>> {
        let (input, axes) = (self.input, self.axes);
        if axes.iter().all(|axis| repeating.has(input, axis)) {
            return Ok(Some(input));
        }
        let Some(producer) = movable_producer(input) else {
            return Ok(None);
        };
        let known = repeating.clone();
        let varies =
            move |apply: Apply<'a>| !axes.iter().all(|axis| known.has(apply.result(0), axis));
        let copy = rebuilt(rewriter, *producer, varies)?;
        wrap_coordinates(rewriter, copy, axes, domain);
        let fits = |axis| reads_move_along(copy, axis) && repeating.feeds(*copy, axis);
        if !axes.iter().all(fits) {
            return Ok(None);
        }
        let temp = copy.result(input.position());
        repeating.0.extend(axes.iter().map(|axis| (temp, axis)));
        // Within the domain the two are the same, so only one need be computed.
        let is_within = |needed: Bounds| axes.iter().all(|axis| takes_images(needed, domain, axis));
        if is_replaceable(input) && inferred.needed(input).is_some_and(is_within) {
            forward(rewriter, input, temp);
        }
        Ok(Some(temp))
    }
}

/// Makes a stage compute with the coordinates of the point in the domain that is whole periods away.
pub(super) fn wrap_coordinates<'a>(
    rewriter: &Rewriter<'a>,
    stage: Stage<'a>,
    axes: Axes,
    domain: Point,
) {
    for index in stage.descendants().into_iter().filter_map(Index::of) {
        let (axis, at) = (index.axis(), rewriter.before(*index));
        if axes.contains(axis) && !only_finds_neighbours(index.result(0), axis) {
            let distance = at.index(index.offset()[axis]);
            let moved = at.compute("arith.addi", &[wrapped(at, axis, domain), distance]);
            rewriter.replace(*index, &[moved]);
        }
    }
}

/// The coordinate of the point in the domain that is whole periods away.
fn wrapped(at: Builder<'_>, axis: usize, domain: Point) -> Value<'_> {
    let (index, size) = (at.coordinate(axis, [0; 3]), domain[axis]);
    let positive = at.compute("arith.addi", &[index, at.index(size * PERIODS)]);
    at.compute("arith.remui", &[positive, at.index(size)])
}

/// Whether an operation on temps does the same at every coordinate along an axis.
fn is_uniform(op: Op, axis: usize) -> bool {
    let Some(stage) = Stage::of(op) else {
        return op.is("stencil.buffer") || Combine::of(op).is_some_and(|own| own.axis() != axis);
    };
    let is_ordered = Apply::of(op).is_some_and(Apply::is_unrolled)
        || Sweep::of(op).is_some_and(|sweep| sweep.axis() == axis || sweep.is_coupled());
    let coordinates = stage.descendants().into_iter().filter_map(Index::of);
    let mut coordinates = coordinates.filter(|index| index.axis() == axis);
    !is_ordered
        && reads_move_along(stage, axis)
        && coordinates.all(|index| only_finds_neighbours(index.result(0), axis))
}

/// Whether each read of a stage lands at a distance from the point along an axis, or does not depend on it.
fn reads_move_along(stage: Stage, axis: usize) -> bool {
    stage
        .references()
        .into_iter()
        .all(|(_, read)| match &read.position {
            Position::Fixed { .. } => read.offset().is_some(),
            Position::Computed { indices, .. } => {
                let mut indices = read.grid.grid().axes.iter().zip(indices);
                let own = indices.find(|each| each.0 == axis);
                !read.is_relative(axis) || own.is_some_and(|each| is_near(*each.1, axis))
            }
        })
}

/// Whether an index is the point's own, or that plus something.
fn is_near(index: Value, axis: usize) -> bool {
    let is_own = |value| Index::defining(value).is_some_and(|own| own.axis() == axis);
    let sum = index.producer().filter(|op| op.is("arith.addi"));
    is_own(index) || sum.is_some_and(|sum| is_own(sum.operand(0)) != is_own(sum.operand(1)))
}

/// Whether a coordinate serves only as the index along its own axis of reads near the point.
fn only_finds_neighbours(index: Value, axis: usize) -> bool {
    index.users().into_iter().all(|user| {
        if user.is("arith.addi") {
            return is_near(user.result(0), axis) && only_finds_neighbours(user.result(0), axis);
        }
        let uses = user.operands().into_iter().filter(|&each| each == index);
        let Some(read) = Reference::of(user).filter(|read| read.is_relative(axis)) else {
            return false;
        };
        let position = read.grid.grid().axes.iter().position(|own| own == axis);
        uses.count() == 1
            && matches!((&read.position, position),
                (Position::Computed { indices, .. }, Some(position)) if indices[position] == index)
    })
}
