//! Lowers a sweep to loops over its columns and levels. They nest in one of four ways: level by
//! level for coupled columns, or with a point, a row of columns or a single column per thread.
//!
//! No barriers keep a block's warps in step so that they share the instruction cache: that gained
//! only a few per cent, on a very large kernel.

use std::ops::Range;

use halocline_core::{
    diagnostic::Result,
    geometry::{Axes, Bounds, Point, add, step},
};
use halocline_dialects::{
    ir::{Builder, Comparison, Value, ops::arith},
    schedule::{BATCH_OPS, BLOCK, LOOKAHEAD, PREFETCH, ROWS, THREAD, TRANSPOSE, ThreadWork},
    stencil::{Levels, Sweep},
};
use itertools::Itertools;

use super::{
    GpuFeatures,
    column::{Column, Row, Storage},
    layout::KernelLayouts,
    levels::Run,
    lookahead::Streams,
    nest::{Nest, parallel, plus},
};
use crate::{
    analysis::{flow::BlockFrequencies, has_independent_levels},
    autoschedule::{
        batches::{Batches, RunFeatures},
        cpu,
    },
    transform::splice::Splicer,
};

pub fn lower<'a>(
    builder: Builder<'a>,
    sweep: Sweep<'a>,
    layouts: &KernelLayouts<'a>,
    gpu: GpuFeatures,
) -> Result<()> {
    let bounds = sweep.bounds().expect("the `outs` form has bounds");
    let references = sweep.references().into_iter().map(|(_, each)| each);
    let read = references.filter(|each| each.written.is_none());
    let read = read
        .map(|each| sweep.operand(each.grid.position()))
        .unique();
    let layouts = layouts.within(&[*sweep], &read.collect_vec());
    let nest = Nest::new(&layouts, [builder.index(0); 3]);
    match sweep
        .schedule()
        .get(ROWS)
        .and(cpu::lane_axis(*sweep, bounds))
    {
        _ if sweep.is_coupled() => level_by_level(builder, sweep, bounds, nest),
        Some(along) => row_by_row(builder, sweep, bounds, nest, along),
        _ if sweep.schedule().get(THREAD) == Some(ThreadWork::Point)
            && has_independent_levels(sweep) =>
        {
            point_by_point(builder, sweep, bounds, nest)
        }
        _ => column_by_column(builder, sweep, bounds, nest, gpu),
    }
}

/// Builds a parallel loop over tiles of columns, and sets the point of `nest` to the tile's origin.
fn parallel_columns<'a>(
    builder: Builder<'a>,
    sweep: Sweep<'a>,
    bounds: Bounds,
    tile: Point,
    nest: &mut Nest<'_, 'a>,
) -> Builder<'a> {
    let axes: Axes = (0..3).filter(|&axis| axis != sweep.axis()).collect();
    parallel(builder, axes, bounds, tile, Some(**sweep), &mut nest.point)
}

fn runs(sweep: Sweep<'_>) -> impl Iterator<Item = Levels<'_>> {
    let all = sweep.levels().into_iter();
    all.filter(|levels| !levels.range().is_empty())
}

/// Lowers a sweep whose columns are coupled: each phase of each level is a parallel loop over all
/// columns.
fn level_by_level<'a>(
    builder: Builder<'a>,
    sweep: Sweep<'a>,
    bounds: Bounds,
    mut nest: Nest<'_, 'a>,
) -> Result<()> {
    for levels in runs(sweep) {
        let body;
        (nest.point[sweep.axis()], body) = level_loop(builder, levels, levels.range());
        for phase in levels.phases() {
            let body = parallel_columns(body, sweep, bounds, [1; 3], &mut nest);
            let ops = sweep.level_ops([phase]);
            Splicer::new(body, nest.clone()).copy(sweep, &ops, [0; 3])?;
        }
    }
    Ok(())
}

/// Lowers a sweep with independent levels: each thread computes one point, in every run that
/// includes its level.
fn point_by_point<'a>(
    builder: Builder<'a>,
    sweep: Sweep<'a>,
    bounds: Bounds,
    mut nest: Nest<'_, 'a>,
) -> Result<()> {
    let points = |levels| bounds.with_range(sweep.axis(), levels);
    let all = runs(sweep).map(|levels| points(levels.range()));
    let Some(all) = all.reduce(Bounds::hull) else {
        return Ok(());
    };
    let thread = parallel(
        builder,
        Axes::ALL,
        all,
        [1; 3],
        Some(**sweep),
        &mut nest.point,
    );
    let mut storage = Storage::of(sweep, bounds);
    storage.allocate(thread, None);
    let mut column = Column::new(nest, storage);
    let level = column.nest.point[sweep.axis()];
    for levels in runs(sweep) {
        for segment in column.storage.segments(levels) {
            let own = points(segment.clone()).range(sweep.axis());
            let limits = [(Comparison::Ge, own.start), (Comparison::Lt, own.end)];
            let tests = limits.map(|(test, end)| thread.compare(test, level, thread.index(end)));
            let is_inside = thread.all(tests).filter(|_| own != all.range(sweep.axis()));
            column.segment = segment;
            let body = is_inside.map_or(thread, |is_inside| thread.when(is_inside));
            copy(body, sweep, levels, column.clone())?;
        }
    }
    Ok(())
}

/// Lowers a sweep for CPU vectorisation: each task advances a row of columns, or a chunk of one,
/// level by level.
fn row_by_row<'a>(
    builder: Builder<'a>,
    sweep: Sweep<'a>,
    bounds: Bounds,
    mut nest: Nest<'_, 'a>,
    along: usize,
) -> Result<()> {
    let mut storage = Storage::of(sweep, bounds);
    let (length, width) = (
        bounds.size()[along],
        cpu::row_width(sweep, bounds, along, storage.bytes()),
    );
    let task = parallel_columns(
        builder,
        sweep,
        bounds,
        add([1; 3], step(along, width - 1)),
        &mut nest,
    );
    // The last chunk is shifted back to overlap the previous one, so that all have the same width.
    // A guard skips the columns in the overlap.
    let (nominal, is_ragged) = (nest.point[along], length % width != 0);
    let last = task.index(bounds.hi[along] - width);
    let first = if is_ragged {
        task.compute(arith::MINSI, &[nominal, last])
    } else {
        nominal
    };
    let each_column = |at: Builder<'a>, column: &mut Column<'_, 'a>| {
        let (chunk, mut lane) = (Bounds::new([0; 3], [width, 1, 1]), [first; 3]);
        let body = parallel(
            at,
            Axes::leading(1),
            chunk,
            [1; 3],
            Some(**sweep),
            &mut lane,
        );
        let own = body.compute(arith::ADDI, &[first, lane[0]]);
        column.nest.point[along] = own;
        match is_ragged {
            true => body.when(body.compare(Comparison::Ge, own, nominal)),
            false => body,
        }
    };
    storage.allocate(
        task,
        Some(Row {
            axis: along,
            first,
            width,
        }),
    );
    let mut column = Column::new(nest, storage);
    let frequencies = BlockFrequencies::of(*sweep, bounds);
    let distance = sweep.schedule().get(LOOKAHEAD).unwrap_or(0);
    for levels in runs(sweep) {
        if column.storage.has_gap_before(levels) {
            let body = each_column(task, &mut column);
            column.close_gaps(body, levels);
        }
        let streams = Streams::of(sweep, levels, &frequencies, distance);
        let streams = streams.with_outputs(sweep, levels, &column.nest.layouts.streamed);
        for segment in column.storage.segments(levels) {
            let level;
            (column.nest.point[sweep.axis()], level) = level_loop(task, levels, segment.clone());
            let body = each_column(level, &mut column);
            column.segment = segment;
            streams.request(body, &column, 1);
            copy(body, sweep, levels, column.clone())?;
        }
    }
    Ok(())
}

/// Lowers a sweep so that each thread takes one column through all levels.
fn column_by_column<'a>(
    builder: Builder<'a>,
    sweep: Sweep<'a>,
    bounds: Bounds,
    mut nest: Nest<'_, 'a>,
    gpu: GpuFeatures,
) -> Result<()> {
    let thread = parallel_columns(builder, sweep, bounds, [1; 3], &mut nest);
    let mut storage = Storage::of(sweep, bounds);
    storage.allocate(thread, None);
    let column = Column::new(nest, storage);
    let schedule = sweep.schedule();
    let mut column_loop = ColumnLoop {
        sweep,
        frequencies: BlockFrequencies::of(*sweep, bounds),
        batches: Batches {
            levels: schedule.get(PREFETCH).unwrap_or(0),
            most_ops: schedule.get(BATCH_OPS),
        },
        distance: schedule.get(LOOKAHEAD).unwrap_or(0),
    };

    // Transposing needs full warps. The columns left over at the end of a row use plain accesses.
    let width = sweep.schedule().get(BLOCK).map_or(1, |block| block[1]);
    let warp_size = gpu.warp_size.filter(|size| width % size == 0);
    let whole = warp_size.map_or(0, |size| bounds.size()[1] / size * size);
    let batch = column_loop.batches.levels;
    let transposes = schedule.get(TRANSPOSE) == Some(true)
        && sweep.axis() == 0
        && whole > 0
        && batch > 1
        && batch.count_ones() == 1;
    if !transposes {
        return column_loop.lower(thread, column, None);
    }
    column_loop.batches = Batches::uniform(batch);
    let along = plus(thread, column.nest.point[1], -bounds.lo[1]);
    let rank = thread.compute(arith::ANDI, &[along, thread.index(batch - 1)]);
    if whole == bounds.size()[1] {
        return column_loop.lower(thread, column, Some(rank));
    }
    let is_in_warp = thread.compare(Comparison::Lt, along, thread.index(whole));
    let (_, [together, alone]) = thread.scf_if(is_in_warp, &[]);
    column_loop.lower(together, column.clone(), Some(rank))?;
    column_loop.lower(alone, column, None)?;
    together.scf_yield(&[]);
    alone.scf_yield(&[]);
    Ok(())
}

/// The schedule of the loop that takes one thread through the levels of its column.
struct ColumnLoop<'a> {
    sweep: Sweep<'a>,
    frequencies: BlockFrequencies<'a>,
    batches: Batches,
    /// The prefetch distance, in levels.
    distance: i64,
}

impl<'a> ColumnLoop<'a> {
    /// Emits the loops over the column's levels. `rank` is the thread's index in its group, if
    /// groups of threads transpose their accesses.
    fn lower(
        &self,
        thread: Builder<'a>,
        mut column: Column<'_, 'a>,
        rank: Option<Value<'a>>,
    ) -> Result<()> {
        let (sweep, mut before) = (self.sweep, None);
        for levels in runs(sweep) {
            column.close_gaps(thread, levels);
            let streams = Streams::of(sweep, levels, &self.frequencies, self.distance);
            let segments = column.storage.segments(levels);
            column.nest.point[sweep.axis()] = thread.index(levels.first());
            column.segment = segments[0].clone();
            column.lookahead = self.distance * levels.direction();
            streams.begin(thread, &column, before.as_ref());
            let batch = (self.batches).of(&RunFeatures::of(sweep, levels, &self.frequencies));
            for segment in segments {
                column.segment = segment.clone();
                if batch > 0 {
                    Run::of(sweep, levels, &self.frequencies, &column, &streams, rank)
                        .lower(thread, batch)?;
                    continue;
                }
                let body;
                (column.nest.point[sweep.axis()], body) = level_loop(thread, levels, segment);
                streams.request(body, &column, 1);
                copy(body, sweep, levels, column.clone())?;
            }
            before = Some(streams);
        }
        Ok(())
    }
}

/// Builds a loop over `range` in the direction of `levels`. Returns the current level and a builder
/// for the body.
fn level_loop<'a>(
    builder: Builder<'a>,
    levels: Levels,
    range: Range<i64>,
) -> (Value<'a>, Builder<'a>) {
    let (counter, body) = builder.scf_for(range.clone());
    if !levels.is_backward() {
        return (counter, body);
    }
    let last = body.index(range.start + range.end - 1);
    (body.compute(arith::SUBI, &[last, counter]), body)
}

/// Emits one level: slides the windows, and copies the operations of all phases.
fn copy<'a>(
    builder: Builder<'a>,
    sweep: Sweep<'a>,
    levels: Levels<'a>,
    column: Column<'_, 'a>,
) -> Result<()> {
    column.advance(builder, levels);
    Splicer::new(builder, column).copy(sweep, &sweep.level_ops(levels.phases()), [0; 3])
}
