//! Coalesced accesses for a sweep along the fastest axis, where each thread's column is a stretch of
//! memory. A group of `n` threads moves a square of `n` columns and `n` levels, each thread one level
//! of every column, and transposes it by shuffles.
//!
//! ```text
//! thread r loads (column s, level r) for each s   ⇒ transpose ⇒   it has (column r, level s)
//! ```

use halocline_core::geometry::{Bounds, Point, add, step};
use halocline_dialects::{
    ir::{Builder, Comparison, Value},
    stencil::Reference,
};
use itertools::Itertools;

use super::{nest::Nest, warp::swap};
use crate::transform::splice::Destination;

/// The levels of one field that a batch reads or writes, for a group of columns.
#[derive(Clone, Copy)]
pub struct Square<'a> {
    pub field: Value<'a>,
    /// The offset of its lowest level from the first level of the batch.
    pub corner: Point,
    /// Its levels, and its columns: a power of two.
    pub size: i64,
}

impl<'a> Square<'a> {
    /// The offsets of its levels, rising.
    pub fn offsets(self) -> impl Iterator<Item = Point> {
        (0..self.size).map(move |level| add(self.corner, step(0, level)))
    }

    /// The thread's level of each column. `rank` is its place in the group, and `points` is where
    /// the batch may begin.
    pub fn load(
        self,
        builder: Builder<'a>,
        nest: &Nest<'_, 'a>,
        rank: Value<'a>,
        points: Bounds,
    ) -> Vec<Value<'a>> {
        let turned = turned(builder, nest, rank);
        let levels = points.lo[0]..points.hi[0] + self.size - 1;
        let columns = points.lo[1]..points.hi[1] - self.size + 1;
        let points = points.with_range(0, levels).with_range(1, columns);
        let load = |column| turned.load(builder, &self.in_column(column), Some(points));
        (0..self.size).map(load).collect()
    }

    /// Stores the levels of the thread's own column.
    pub fn store(
        self,
        builder: Builder<'a>,
        nest: &Nest<'_, 'a>,
        rank: Value<'a>,
        levels: Vec<Value<'a>>,
    ) {
        let mut turned = turned(builder, nest, rank);
        for (column, value) in (0..).zip(transpose(builder, rank, levels)) {
            let (written, place) = (Some(value), self.in_column(column));
            turned.reference(builder, Reference { written, ..place });
        }
    }

    fn in_column(self, column: i64) -> Reference<'a> {
        Reference::at(self.field, add(self.corner, step(1, column)))
    }
}

/// The nest at the group's first column, and at the level of the thread's rank.
fn turned<'l, 'a>(builder: Builder<'a>, nest: &Nest<'l, 'a>, rank: Value<'a>) -> Nest<'l, 'a> {
    let [i, j, k] = nest.point;
    let level = builder.compute("arith.addi", &[i, rank]);
    let column = builder.compute("arith.subi", &[j, rank]);
    Nest::new(nest.layouts, [level, column, k])
}

/// Thread `r` gets as its value `s` what thread `s` has as its value `r`, in a butterfly of swaps.
pub fn transpose<'a>(
    builder: Builder<'a>,
    rank: Value<'a>,
    mut values: Vec<Value<'a>>,
) -> Vec<Value<'a>> {
    for bit in (0..values.len().ilog2()).map(|round| 1 << round) {
        let own = builder.compute("arith.andi", &[rank, builder.index(bit as i64)]);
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
