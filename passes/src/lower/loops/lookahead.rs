//! Prefetches the levels that a sweep will read later. Unlike batching, this needs no registers, so
//! it suits large bodies, and kernels whose private columns leave the occupancy low.

use halocline_core::geometry::{Bounds, Point, add, step};
use halocline_dialects::{
    ir::{Builder, Value},
    stencil::{Levels, Reference, Sweep},
};
use indexmap::IndexMap;

use super::{
    column::Column,
    nest::{Intent, prefetch},
};
use crate::{
    analysis::flow::{BlockFrequencies, element_bytes},
    autoschedule::lowering::SECTOR_BYTES,
};

/// The streams of a run of levels: the columns of fields that it reads level by level.
pub struct Streams<'a> {
    /// For each stream, keyed by field and horizontal offset, the furthest offset that a level
    /// reads in the direction of the run.
    heads: IndexMap<(Value<'a>, Point), i64>,
    points: Bounds,
    axis: usize,
    direction: i64,
    /// The prefetch distance, in levels.
    distance: i64,
}

impl<'a> Streams<'a> {
    pub fn of(
        sweep: Sweep<'a>,
        levels: Levels<'a>,
        frequencies: &BlockFrequencies<'a>,
        distance: i64,
    ) -> Self {
        let (axis, direction) = (sweep.axis(), levels.direction());
        let usual = BlockFrequencies::MOST * frequencies.of_block(levels.phases()[0]);
        let ops = levels.descendants().into_iter().filter(|_| distance > 0);
        let (mut heads, mut written) = (IndexMap::new(), Vec::new());
        for (op, reference) in ops.filter_map(|op| Some((op, Reference::of(op)?))) {
            let is_stream = reference.grid.grid().axes.rank() == 3 && reference.data.is_empty();
            let Some(mut offset) = reference.offset().filter(|_| is_stream) else {
                continue;
            };
            let (field, level) = (
                sweep.operand(reference.grid.position()),
                offset[axis] * direction,
            );
            offset[axis] = 0;
            if reference.written.is_some() {
                written.push((field, level));
            } else if frequencies.of_op(op) >= usual {
                let head = heads.entry((field, offset)).or_insert(level);
                *head = level.max(*head);
            }
        }
        // Do not prefetch what an earlier level of this run has just written.
        heads.retain(|&(field, _), head| {
            !written
                .iter()
                .any(|&(own, level)| own == field && level > *head)
        });
        let bounds = sweep.bounds().expect("the `outs` form has bounds");
        Self {
            heads,
            points: bounds.with_range(axis, levels.range()),
            axis,
            direction,
            distance,
        }
    }

    /// Adds streams for the fields that the run writes, except `streamed` ones, since a CPU fetches
    /// a cache line before it stores to it.
    pub fn with_outputs(
        mut self,
        sweep: Sweep<'a>,
        levels: Levels<'a>,
        streamed: &[Value<'a>],
    ) -> Self {
        let references = levels.descendants().into_iter().filter_map(Reference::of);
        for write in references.filter(|each| self.distance > 0 && each.written.is_some()) {
            let (field, grid) = (sweep.operand(write.grid.position()), write.grid.grid());
            if grid.axes.rank() == 3 && write.data.is_empty() && !streamed.contains(&field) {
                self.heads.entry((field, [0; 3])).or_insert(0);
            }
        }
        self
    }

    /// Prefetches for `count` levels from the column's current one, each `distance` levels ahead.
    pub fn request(&self, builder: Builder<'a>, column: &Column<'_, 'a>, count: i64) {
        for (&(field, across), &head) in &self.heads {
            // Along i, levels are contiguous, so one prefetch per sector is enough.
            let stride = match self.axis {
                0 => (SECTOR_BYTES as usize / element_bytes(field)).max(1),
                _ => 1,
            };
            for level in (0..count).step_by(stride) {
                self.prefetch_level(builder, column, field, across, head + level + self.distance);
            }
        }
    }

    /// Primes the streams at the start of a run, by prefetching its first `distance` levels.
    /// Streams that continue from the previous run, `before`, are skipped.
    pub fn begin(&self, builder: Builder<'a>, column: &Column<'_, 'a>, before: Option<&Self>) {
        let before = before.filter(|before| before.direction == self.direction);
        let is_new = |key| before.is_none_or(|before| !before.heads.contains_key(key));
        for (&(field, across), &head) in self.heads.iter().filter(|(key, _)| is_new(*key)) {
            for level in 1..self.distance {
                self.prefetch_level(builder, column, field, across, head + level);
            }
        }
    }

    fn prefetch_level(
        &self,
        builder: Builder<'a>,
        column: &Column<'_, 'a>,
        field: Value<'a>,
        across: Point,
        ahead: i64,
    ) {
        let offset = add(across, step(self.axis, ahead * self.direction));
        if !column.keeps(field, across) {
            let address =
                column
                    .nest
                    .address(builder, &Reference::at(field, offset), Some(self.points));
            prefetch(builder, &address, Intent::Read);
        }
    }
}
