//! Lowers a sweep's reads and writes within one thread's column. Privatised states, which nothing
//! outside the sweep reads, live in thread-private storage instead of main memory.
//!
//! The alternatives gained little or lost on GPUs. A state in thread-local memory or in the output
//! is slower. Thread-local scratch with streaming loads helps slightly on an H100 and not on an
//! H200. Recomputing levels from checkpoints rereads as many bytes as the states would take. Blocks
//! of 16 threads, which fit whole columns on the chip, lose more on some sweeps than they gain on
//! others.

use std::{collections::HashSet, ops::Range, rc::Rc};

use halocline_core::{
    element::Scalar,
    geometry::{Bounds, Point},
};
use halocline_dialects::{
    ir::{
        Builder, Comparison, Value,
        ops::{arith, memref},
    },
    stencil::{Levels, Position, Reference, State, Sweep},
};
use indexmap::IndexMap;
use itertools::{Itertools, chain};

use super::nest::{Intent, Nest, clamp, plus, prefetch, private_buffer};
use crate::{
    analysis::{Lifetime, stored_as},
    autoschedule::{Resident, residents},
    transform::splice::Destination,
};

/// The thread-private buffers that hold a sweep's privatised states.
#[derive(Default)]
pub struct Storage<'a> {
    axis: usize,
    /// Each state's description and buffers, by field. A sliding window has one buffer per level,
    /// so that LLVM can promote them to registers.
    states: IndexMap<Value<'a>, (Resident<'a>, Vec<Value<'a>>)>,
    /// The row of columns, if a thread processes several at once, as on a CPU.
    row: Option<Row<'a>>,
}

/// Adjacent columns that one thread advances together, level by level.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub axis: usize,
    /// The coordinate of the first column along `axis`.
    pub first: Value<'a>,
    pub width: i64,
}

/// The splice destination for one level of a sweep. It sends reads and writes to the thread's
/// storage where that holds them, and otherwise to the fields, relative to `nest.point`.
#[derive(Clone)]
pub struct Column<'l, 'a> {
    pub nest: Nest<'l, 'a>,
    pub storage: Rc<Storage<'a>>,
    /// The levels that code is being emitted for: one of [`Storage::segments`].
    pub segment: Range<i64>,
    /// The offset from `nest.point` of the level that is being copied.
    pub level: i64,
    /// The fields whose writes are also recorded in `nest.loaded`, to forward them to later reads.
    pub mirrored: HashSet<Value<'a>>,
    /// The mirrored fields whose writes emit no store, because the batch stores them transposed at
    /// its end.
    pub deferred: HashSet<Value<'a>>,
    /// How many levels beyond a read at a computed level to prefetch. It is negative in a backward
    /// run, and 0 for no prefetch.
    pub lookahead: i64,
}

fn element(field: Value) -> Scalar {
    field.grid().element.as_scalar().unwrap_or(Scalar::F64)
}

impl<'a> Storage<'a> {
    pub fn of(sweep: Sweep<'a>, bounds: Bounds) -> Self {
        let all = residents(sweep, bounds).into_iter();
        Self {
            axis: sweep.axis(),
            states: all
                .map(|each| (each.state.output, (each, Vec::new())))
                .collect(),
            row: None,
        }
    }

    /// The bytes of private storage per column, over all states.
    pub fn bytes(&self) -> i64 {
        let all = self.states.values();
        all.map(|(each, _)| each.levels() * each.state.element_bytes)
            .sum()
    }

    /// Whether `field` lives in a sliding window.
    pub fn is_window(&self, field: Value<'a>) -> bool {
        self.states
            .get(&field)
            .is_some_and(|(each, _)| each.state.is_window())
    }

    /// Allocates each state's buffers, for one column or for a `row` of columns.
    pub fn allocate(&mut self, builder: Builder<'a>, row: Option<Row<'a>>) {
        for (&field, (resident, buffers)) in &mut self.states {
            let (count, levels) = match resident.state.is_window() {
                true => (resident.levels(), 1),
                false => (1, resident.levels()),
            };
            let (size, element) = (
                levels * row.map_or(1, |row| row.width),
                stored_as(element(field)),
            );
            buffers.extend(
                (0..count).map(|_| private_buffer(builder, &[size], element, row.is_some())),
            );
        }
        self.row = row;
    }

    /// Splits a run of levels into segments, in execution order, where a partly resident state
    /// passes between private storage and main memory. In a segment of several levels, all accesses
    /// to a state fall on the same side.
    pub fn segments(&self, levels: Levels<'a>) -> Vec<Range<i64>> {
        let (range, sweep) = (levels.range(), levels.block().parent());
        let references = levels.descendants().into_iter().filter_map(Reference::of);
        let cuts = references.flat_map(|reference| {
            let resident = self.states.get(&sweep.operand(reference.grid.position()));
            let part =
                resident.and_then(|(each, _)| each.part.clone().zip(each.state.offsets.clone()));
            let whole = reference.grid.grid().bounds.map(|all| all.range(self.axis));
            let border = part.zip(whole).map(|((part, offsets), whole)| {
                let border = if part.start == whole.start {
                    part.end
                } else {
                    part.start
                };
                border - (offsets.end - 1)..=border - offsets.start
            });
            border.into_iter().flatten()
        });
        let cuts = chain(
            [range.start, range.end],
            cuts.filter(|cut| range.contains(cut)),
        );
        let mut segments = cuts
            .sorted()
            .dedup()
            .tuple_windows()
            .map(|(a, b)| a..b)
            .collect_vec();
        if levels.is_backward() {
            segments.reverse();
        }
        segments
    }

    /// For each window that slides in this run: its field, its buffers with the oldest level first,
    /// and the number of levels from the window's previous position to the run's first level.
    fn slides(&self, levels: Levels<'a>) -> impl Iterator<Item = (Value<'a>, Vec<Value<'a>>, i64)> {
        self.states
            .iter()
            .filter_map(move |(&field, (resident, buffers))| {
                let Lifetime::Window { direction, slides } = &resident.state.lifetime else {
                    return None;
                };
                let &(_, distance) = slides.iter().find(|slide| slide.0 == levels)?;
                let mut buffers = buffers.clone();
                if *direction < 0 {
                    buffers.reverse();
                }
                Some((field, buffers, distance))
            })
    }

    /// Whether some window must first slide over skipped levels, between its previous position and
    /// this run.
    pub fn has_gap_before(&self, levels: Levels<'a>) -> bool {
        self.slides(levels)
            .any(|(_, buffers, distance)| (2..=buffers.len() as i64).contains(&distance))
    }
}

impl<'l, 'a> Column<'l, 'a> {
    pub fn new(nest: Nest<'l, 'a>, storage: Storage<'a>) -> Self {
        Self {
            nest,
            storage: Rc::new(storage),
            segment: 0..0,
            level: 0,
            mirrored: HashSet::new(),
            deferred: HashSet::new(),
            lookahead: 0,
        }
    }

    /// Slides the run's windows over any skipped levels, up to the level before the run's first.
    pub fn close_gaps(&self, builder: Builder<'a>, levels: Levels<'a>) {
        for (field, buffers, distance) in self.storage.slides(levels) {
            self.slide(builder, field, &buffers, distance - 1);
        }
    }

    /// Slides the run's windows by one level. The code for every level begins with this.
    pub fn advance(&self, builder: Builder<'a>, levels: Levels<'a>) {
        for (field, buffers, _) in self.storage.slides(levels) {
            self.slide(builder, field, &buffers, 1);
        }
    }

    fn slide(&self, builder: Builder<'a>, field: Value<'a>, buffers: &[Value<'a>], by: i64) {
        let moves = buffers.iter().zip(buffers.iter().skip(by as usize));
        for (&to, &from) in moves.filter(|_| by > 0) {
            let index = self.index(builder, builder.index(0));
            let load = builder.op(memref::LOAD).operands(&[from, index]);
            let value = load.value(builder.ty(stored_as(element(field))));
            builder
                .op(memref::STORE)
                .operands(&[value, to, index])
                .build();
        }
    }

    /// Whether the element of `field` at `offset` is in the thread's storage.
    pub fn keeps(&self, field: Value<'a>, offset: Point) -> bool {
        let (axis, Some((resident, _))) = (self.storage.axis, self.storage.states.get(&field))
        else {
            return false;
        };
        let (Some(part), Some(offsets), Some(whole)) =
            (&resident.part, &resident.state.offsets, field.grid().bounds)
        else {
            return true;
        };
        // In a segment of several levels, all accesses lie on one side of the border, so any offset
        // will do. The clamp is for guarded accesses, which may appear to leave the field.
        let is_single = self.segment.end - self.segment.start == 1;
        let level = self.segment.start
            + if is_single {
                offset[axis]
            } else {
                offsets.start
            };
        part.contains(&level.clamp(whole.lo[axis], whole.hi[axis] - 1))
    }

    /// Loads one element, from private storage or main memory. `clamp_for` is as in
    /// [`Nest::address`].
    pub fn load(
        &self,
        builder: Builder<'a>,
        read: &Reference<'a>,
        clamp_for: Option<Bounds>,
    ) -> Value<'a> {
        let Some(address) = self.address(builder, read, clamp_for.is_some()) else {
            return self.nest.load(builder, read, clamp_for);
        };
        let (element, load) = (
            element(read.grid),
            builder.op(memref::LOAD).operands(&address),
        );
        let value = load.value(builder.ty(stored_as(element)));
        match element {
            Scalar::Bool => builder.compare(
                Comparison::Ne,
                value,
                builder.integer(0, stored_as(element)),
            ),
            _ => value,
        }
    }

    /// After a read at a computed level, prefetches the element `lookahead` levels further on. A
    /// search along a column mostly advances with the sweep.
    fn prefetch_after(&self, builder: Builder<'a>, read: &Reference<'a>) {
        let (axis, grid) = (self.storage.axis, read.grid.grid());
        let moves = match &read.position {
            Position::Computed { reach, .. } => reach.size()[axis] > 1,
            Position::Fixed { .. } => false,
        };
        let is_stream = moves && grid.axes.rank() == 3 && !self.keeps(read.grid, [0; 3]);
        if self.lookahead == 0 || !is_stream {
            return;
        }
        let mut address = self.nest.address(builder, read, None);
        let (place, levels) = (
            address.len() - 1 - axis,
            self.nest.layouts.get(read.grid).bounds.size()[axis],
        );
        let level = plus(builder, address[place], self.lookahead);
        address[place] = clamp(builder, level, builder.index(0), builder.index(levels - 1));
        prefetch(builder, &address, Intent::Read);
    }

    /// The private buffer and index of an element, or `None` if it lives in main memory.
    fn address(
        &self,
        builder: Builder<'a>,
        reference: &Reference<'a>,
        clamps: bool,
    ) -> Option<[Value<'a>; 2]> {
        let (field, axis, offset) = (
            reference.grid,
            self.storage.axis,
            reference.offset().unwrap_or([0; 3]),
        );
        let (resident, buffers) = self
            .storage
            .states
            .get(&field)
            .filter(|_| self.keeps(field, offset))?;
        let grid = field.grid();
        let Some(dimension) = grid.axes.iter().position(|own| own == axis) else {
            return Some([buffers[0], self.index(builder, builder.index(0))]);
        };
        if let Some(offsets) = resident
            .state
            .offsets
            .as_ref()
            .filter(|_| resident.state.is_window())
        {
            // The clamp is for references in dead code, which may lie outside the window.
            let slot = (offset[axis] - self.level - offsets.start).clamp(0, resident.levels() - 1);
            return Some([
                buffers[slot as usize],
                self.index(builder, builder.index(0)),
            ]);
        }
        // `whole` is in memref order, which lists the field's dimensions in reverse.
        let whole = self.nest.address(builder, reference, None);
        let (level, last) = (
            whole[whole.len() - 1 - dimension],
            builder.index(resident.levels() - 1),
        );
        let first = resident.part.as_ref().zip(grid.bounds);
        let level = match resident.state.lifetime {
            Lifetime::Ring => builder.compute(arith::ANDI, &[level, last]),
            _ => plus(
                builder,
                level,
                first.map_or(0, |(part, all)| all.lo[axis] - part.start),
            ),
        };
        let level = if clamps {
            clamp(builder, level, builder.index(0), last)
        } else {
            level
        };
        Some([buffers[0], self.index(builder, level)])
    }

    /// The index of `level` of the current column in a private buffer. A row of columns is stored
    /// level by level.
    fn index(&self, builder: Builder<'a>, level: Value<'a>) -> Value<'a> {
        let Some(Row { axis, first, width }) = self.storage.row else {
            return level;
        };
        let along = builder.compute(arith::SUBI, &[self.nest.point[axis], first]);
        let level = builder.compute(arith::MULI, &[level, builder.index(width)]);
        builder.compute(arith::ADDI, &[level, along])
    }
}

impl<'a> Destination<'a> for Column<'_, 'a> {
    fn scalar(&mut self, input: Value<'a>) -> Value<'a> {
        input
    }

    fn state(&self, state: State<'a>) -> Value<'a> {
        state.output
    }

    fn reference(&mut self, builder: Builder<'a>, reference: Reference<'a>) -> Option<Value<'a>> {
        let offset = reference.offset().filter(|_| reference.data.is_empty());
        let key = offset.map(|offset| (reference.grid, offset));
        let Some(mut value) = reference.written else {
            self.prefetch_after(builder, &reference);
            let loaded = key.and_then(|key| self.nest.loaded.get(&key).copied());
            return Some(loaded.unwrap_or_else(|| self.load(builder, &reference, None)));
        };
        let mirror = key.filter(|_| self.mirrored.contains(&reference.grid));
        self.nest.loaded.extend(mirror.map(|key| (key, value)));
        if self.deferred.contains(&reference.grid) {
            return None;
        }
        let Some(address) = self.address(builder, &reference, false) else {
            return self.nest.reference(builder, reference);
        };
        if element(reference.grid) == Scalar::Bool {
            value = builder.convert(arith::EXTUI, value, stored_as(Scalar::Bool));
        }
        builder
            .op(memref::STORE)
            .operands(&[value])
            .operands(&address)
            .build();
        None
    }

    fn coordinate(&mut self, builder: Builder<'a>, axis: usize, offset: Point) -> Value<'a> {
        self.nest.coordinate(builder, axis, offset)
    }
}
