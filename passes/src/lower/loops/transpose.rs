//! Coalesces the accesses of a sweep along the fastest axis, where each thread's column is
//! contiguous in memory. A group of `n` threads accesses a square of `n` columns by `n` levels,
//! each thread taking one level of every column, and transposes it with shuffles.
//!
//! ```text
//! thread r loads (column s, level r) for each s   ⇒ transpose ⇒   it has (column r, level s)
//! ```

use halocline_core::geometry::{Bounds, Point, add, step};
use halocline_dialects::{
    ir::{Builder, Comparison, Value, ops::arith},
    stencil::Reference,
};
use itertools::Itertools;

use super::{nest::Nest, warp::swap};
use crate::transform::splice::Destination;

/// The levels of one field that a batch reads or writes, for a group of columns.
#[derive(Clone, Copy)]
pub struct Square<'a> {
    pub field: Value<'a>,
    /// The offset of the square's lowest level from the first level of the batch.
    pub corner: Point,
    /// The number of levels, and of columns: a power of two.
    pub size: i64,
}

impl<'a> Square<'a> {
    /// The offsets of the square's levels, in ascending order.
    pub fn offsets(self) -> impl Iterator<Item = Point> {
        (0..self.size).map(move |level| add(self.corner, step(0, level)))
    }

    /// Loads level `rank` of each column, where `rank` is the thread's index in its group. `points`
    /// is the range in which the batch may begin, for clamping.
    pub fn load(
        self,
        builder: Builder<'a>,
        nest: &Nest<'_, 'a>,
        rank: Value<'a>,
        points: Bounds,
    ) -> Vec<Value<'a>> {
        let transposed = transposed(builder, nest, rank);
        let levels = points.lo[0]..points.hi[0] + self.size - 1;
        let columns = points.lo[1]..points.hi[1] - self.size + 1;
        let points = points.with_range(0, levels).with_range(1, columns);
        let load = |column| transposed.load(builder, &self.in_column(column), Some(points));
        (0..self.size).map(load).collect()
    }

    /// Transposes `levels`, the values for the thread's own column, and stores them coalesced.
    pub fn store(
        self,
        builder: Builder<'a>,
        nest: &Nest<'_, 'a>,
        rank: Value<'a>,
        levels: Vec<Value<'a>>,
    ) {
        let mut transposed = transposed(builder, nest, rank);
        for (column, value) in (0..).zip(transpose(builder, rank, levels)) {
            let (written, place) = (Some(value), self.in_column(column));
            transposed.reference(builder, Reference { written, ..place });
        }
    }

    fn in_column(self, column: i64) -> Reference<'a> {
        Reference::at(self.field, add(self.corner, step(1, column)))
    }
}

/// The nest for transposed accesses: at the group's first column, and `rank` levels further on.
fn transposed<'l, 'a>(builder: Builder<'a>, nest: &Nest<'l, 'a>, rank: Value<'a>) -> Nest<'l, 'a> {
    let [i, j, k] = nest.point;
    let level = builder.compute(arith::ADDI, &[i, rank]);
    let column = builder.compute(arith::SUBI, &[j, rank]);
    Nest::new(nest.layouts, [level, column, k])
}

/// Transposes `values` across a group of threads with a butterfly of shuffles: value `s` of thread
/// `r` becomes value `r` of thread `s`.
pub fn transpose<'a>(
    builder: Builder<'a>,
    rank: Value<'a>,
    mut values: Vec<Value<'a>>,
) -> Vec<Value<'a>> {
    for bit in (0..values.len().ilog2()).map(|round| 1 << round) {
        let own = builder.compute(arith::ANDI, &[rank, builder.index(bit as i64)]);
        let is_upper = builder.compare(Comparison::Ne, own, builder.index(0));
        let lower = (0..values.len()).filter(|number| number & bit == 0);
        for low in lower.collect_vec() {
            let (first, second) = (values[low], values[low | bit]);
            let received = swap(builder, builder.select(is_upper, first, second), bit as i64);
            values[low] = builder.select(is_upper, received, first);
            values[low | bit] = builder.select(is_upper, second, received);
        }
    }
    values
}
