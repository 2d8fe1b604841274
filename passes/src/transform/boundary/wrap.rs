//! Coordinates that wrap around a periodic domain.

use halocline_core::geometry::{Axes, Point};
use halocline_dialects::{
    ir::{Builder, Rewriter, Value, ops::arith},
    stencil::{Index, Position, Reference, Stage},
};

/// Periods added to an index before taking its remainder, so that it is never negative.
pub const PERIODS: i64 = 1 << 31;

/// Replaces a stage's coordinates along `axes` by their values modulo the domain's size, so that a
/// point in the halo computes the same as its periodic image.
pub fn wrap_coordinates<'a>(rewriter: &Rewriter<'a>, stage: Stage<'a>, axes: Axes, domain: Point) {
    for index in stage.descendants().into_iter().filter_map(Index::of) {
        let (axis, at) = (index.axis(), rewriter.before(*index));
        if axes.contains(axis) && !only_finds_neighbours(index.result(0), axis) {
            let distance = at.index(index.offset()[axis]);
            let moved = at.compute(arith::ADDI, &[wrapped(at, axis, domain), distance]);
            rewriter.replace(*index, &[moved]);
        }
    }
}

/// Emits the current point's coordinate along `axis`, modulo the domain's size.
pub fn wrapped(at: Builder<'_>, axis: usize, domain: Point) -> Value<'_> {
    let (index, size) = (at.coordinate(axis, [0; 3]), domain[axis]);
    let positive = at.compute(arith::ADDI, &[index, at.index(size * PERIODS)]);
    at.compute(arith::REMUI, &[positive, at.index(size)])
}

/// Whether an index is the point's coordinate along `axis`, alone or plus an offset.
pub fn is_near(index: Value, axis: usize) -> bool {
    let is_own = |value| Index::defining(value).is_some_and(|own| own.axis() == axis);
    let sum = index.producer().filter(|op| op.is(arith::ADDI));
    is_own(index) || sum.is_some_and(|sum| is_own(sum.operand(0)) != is_own(sum.operand(1)))
}

/// Whether a coordinate is used only to index relative reads along `axis`, as in `t[i + n]`. Such a
/// coordinate must not be wrapped, because the read has to move with the point.
pub fn only_finds_neighbours(index: Value, axis: usize) -> bool {
    index.users().into_iter().all(|user| {
        if user.is(arith::ADDI) {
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
