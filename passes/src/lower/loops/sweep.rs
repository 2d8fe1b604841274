//! A sweep becomes loops over its columns and its levels, nested in one of three ways.

use std::rc::Rc;

use halocline_dialects::{
    diagnostic::Result,
    geometry::{Axes, Bounds, Point, add, step},
    ir::{Builder, Op, Rewriter, Value},
    stencil::{Levels, Sweep},
};

use super::{
    column::{Columns, row_axis},
    layout::Layouts,
    levels::{self, body_ops},
    nest::{Nest, parallel, plus},
};
use crate::{
    plan::{
        schedule::{self, PREFETCH, ROWS},
        tiling::MAX_PREFETCH,
    },
    splice::Splicer,
};

/// The most bytes of a CPU's stack, and so of its cache, that the columns of one row take.
/// `embed/stack.rs` and `library/runtime/stack.c` see to it that a thread has more.
const MAX_ROW_BYTES: i64 = 384 << 10;

/// The most columns of a row if each lies along i, and so is a stream of its own through the cache.
const MAX_STREAMS: i64 = 8;

pub fn lower<'a>(rewriter: &Rewriter<'a>, sweep: Sweep<'a>, layouts: &Layouts<'a>) -> Result<()> {
    let builder = rewriter.before(**sweep);
    let bounds = sweep.bounds().expect("the `outs` form has bounds");
    let nest = Nest::new(layouts, [builder.index(0); 3]);
    let has_rows = bounds.size()[row_axis(sweep.axis())] > 1;
    match sweep.attribute(ROWS) {
        _ if sweep.is_coupled() => all_together(builder, sweep, bounds, nest),
        Some(_) if has_rows => row_by_row(builder, sweep, bounds, nest),
        _ => column_by_column(builder, sweep, bounds, nest),
    }
}

/// A parallel loop over tiles of columns. It sets the point of `nest`.
fn across<'a>(
    builder: Builder<'a>,
    sweep: Sweep<'a>,
    bounds: Bounds,
    tile: Point,
    nest: &mut Nest<'_, 'a>,
) -> Result<Builder<'a>> {
    let axes: Axes = (0..3).filter(|&axis| axis != sweep.axis()).collect();
    parallel(builder, axes, bounds, tile, Some(**sweep), &mut nest.point)
}

fn runs(sweep: Sweep<'_>) -> impl Iterator<Item = Levels<'_>> {
    let all = sweep.levels().into_iter();
    all.filter(|levels| !levels.range().is_empty())
}

/// Each phase of each level is a parallel loop over all columns.
fn all_together<'a>(
    builder: Builder<'a>,
    sweep: Sweep<'a>,
    bounds: Bounds,
    mut nest: Nest<'_, 'a>,
) -> Result<()> {
    for levels in runs(sweep) {
        let body;
        (nest.point[sweep.axis()], body) = count(builder, levels);
        for phase in levels.phases() {
            let body = across(body, sweep, bounds, [1; 3], &mut nest)?;
            copy(body, sweep, &body_ops(sweep, [phase]), nest.clone())?;
        }
    }
    Ok(())
}

/// A thread takes a row of columns, or a piece of one, from level to level.
fn row_by_row<'a>(
    builder: Builder<'a>,
    sweep: Sweep<'a>,
    bounds: Bounds,
    mut nest: Nest<'_, 'a>,
) -> Result<()> {
    let mut columns = Columns::of(sweep, bounds)?;
    let along = row_axis(sweep.axis());
    let length = bounds.size()[along];
    let pieces = (length.saturating_mul(columns.bytes()) + MAX_ROW_BYTES - 1) / MAX_ROW_BYTES;
    let width = (length + pieces.max(1) - 1) / pieces.max(1);
    let width = if along == 0 {
        width
    } else {
        width.min(MAX_STREAMS)
    };
    let row = across(
        builder,
        sweep,
        bounds,
        add([1; 3], step(along, width - 1)),
        &mut nest,
    )?;
    let first = nest.point[along];
    let end = row.compute(
        "arith.minsi",
        &[plus(row, first, width), row.index(bounds.hi[along])],
    );
    columns.allocate(row, Some((first, width)));
    nest.columns = Rc::new(columns);
    for levels in runs(sweep) {
        let level;
        (nest.point[sweep.axis()], level) = count(row, levels);
        let body;
        (nest.point[along], body) = level.serial_loop([first, end, level.index(1)]);
        copy(body, sweep, &body_ops(sweep, levels.phases()), nest.clone())?;
    }
    Ok(())
}

/// A thread takes one column through all levels.
fn column_by_column<'a>(
    builder: Builder<'a>,
    sweep: Sweep<'a>,
    bounds: Bounds,
    mut nest: Nest<'_, 'a>,
) -> Result<()> {
    let column = across(builder, sweep, bounds, [1; 3], &mut nest)?;
    let mut columns = Columns::of(sweep, bounds)?;
    columns.allocate(column, None);
    nest.columns = Rc::new(columns);
    let ahead = schedule::count(**sweep, PREFETCH, MAX_PREFETCH)?.unwrap_or(0);
    for levels in runs(sweep) {
        if ahead > 0 {
            levels::lower(column, sweep, levels, ahead, &nest)?;
        } else {
            let body;
            (nest.point[sweep.axis()], body) = count(column, levels);
            copy(body, sweep, &body_ops(sweep, levels.phases()), nest.clone())?;
        }
    }
    Ok(())
}

/// A loop over the levels in their order: the level, and the place of its body.
fn count<'a>(builder: Builder<'a>, levels: Levels) -> (Value<'a>, Builder<'a>) {
    let range = levels.range();
    let (counter, body) = builder.scf_for(range.clone());
    let mirrored = || {
        body.compute(
            "arith.subi",
            &[body.index(range.start + range.end - 1), counter],
        )
    };
    (
        if levels.is_backward() {
            mirrored()
        } else {
            counter
        },
        body,
    )
}

/// Copies the operations of one level.
fn copy<'a>(
    builder: Builder<'a>,
    sweep: Sweep<'a>,
    ops: &[Op<'a>],
    nest: Nest<'_, 'a>,
) -> Result<()> {
    Splicer::new(builder, nest).copy(sweep, ops, [0; 3])
}
