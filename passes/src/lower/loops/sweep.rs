//! A sweep becomes loops over its columns and its levels, nested in one of three ways.

use halocline_dialects::{
    diagnostic::Result,
    geometry::{Axes, Bounds},
    ir::{Block, Builder, Op, Rewriter, Value},
    stencil::{Levels, Sweep},
};

use super::{
    layout::Layouts,
    nest::{Nest, parallel},
};
use crate::{plan::schedule::ROWS, splice::Splicer};

pub fn lower<'a>(rewriter: &Rewriter<'a>, sweep: Sweep<'a>, layouts: &Layouts<'a>) -> Result<()> {
    let (builder, bounds) = (
        rewriter.before(**sweep),
        sweep.bounds().expect("the `outs` form has bounds"),
    );
    let across = (0..3).filter(|&axis| axis != sweep.axis());
    // The columns along the first `inner` axes run inside the levels, and the others around them.
    let inner = match sweep.attribute(ROWS) {
        _ if sweep.is_coupled() => 2,
        Some(_) => usize::from(sweep.axis() != 0 && bounds.size()[3 - sweep.axis()] > 1),
        None => 0,
    };
    let (inside, around): (Axes, Axes) = (
        across.clone().take(inner).collect(),
        across.skip(inner).collect(),
    );
    let mut point = [builder.index(0); 3];
    let outer = columns(builder, around, bounds, Some(**sweep), &mut point)?;
    for levels in sweep
        .levels()
        .into_iter()
        .filter(|levels| !levels.range().is_empty())
    {
        let (level, body) = count(outer, levels);
        point[sweep.axis()] = level;
        for phase in levels.phases() {
            let schedule = (around.rank() == 0).then_some(**sweep);
            let body = columns(body, inside, bounds, schedule, &mut point)?;
            copy_phase(body, sweep, phase, Nest::new(layouts, point))?;
        }
    }
    Ok(())
}

/// The place inside a loop over the columns along `axes`; if there are none, no loop is made.
fn columns<'a>(
    builder: Builder<'a>,
    axes: Axes,
    bounds: Bounds,
    schedule: Option<Op<'a>>,
    point: &mut [Value<'a>; 3],
) -> Result<Builder<'a>> {
    match axes.rank() {
        0 => Ok(builder),
        _ => parallel(builder, axes, bounds, [1; 3], schedule, point),
    }
}

/// A loop over the levels in their order: the level, and the place of its body.
fn count<'a>(builder: Builder<'a>, levels: Levels) -> (Value<'a>, Builder<'a>) {
    let range = levels.range();
    let (counter, body) = builder.scf_for(range.clone());
    match levels.is_backward() {
        true => (
            body.compute(
                "arith.subi",
                &[body.index(range.start + range.end - 1), counter],
            ),
            body,
        ),
        false => (counter, body),
    }
}

fn copy_phase<'a>(
    builder: Builder<'a>,
    sweep: Sweep<'a>,
    phase: Block<'a>,
    nest: Nest<'_, 'a>,
) -> Result<()> {
    // Constants, and whatever else is the same at all levels, stand beside the levels.
    let mut ops = sweep.body().ops();
    ops.retain(|&op| Levels::of(op).is_none());
    ops.extend(phase.ops());
    Splicer::new(builder, nest).copy(sweep, &ops)
}
