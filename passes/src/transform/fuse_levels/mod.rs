//! Loop fusion with skewing: consecutive `stencil.levels` loops (*runs*) of a sweep that go in the
//! same direction become one loop.
//!
//! ```text
//! forward 0 to 9 { s = s[-1] + a }        forward 0 to 9 {
//! forward 0 to 8 { r = s[1] - s }    ⇒      s = s[-1] + a
//!                                           if k >= 1 { r[-1] = s - s[-1] }
//!                                         }
//! ```
//!
//! `stencil-split-levels` turns the guards back into ranges.

mod dependences;
mod loops;
mod retiming;

use halocline_core::{
    diagnostic::Result,
    geometry::{Bounds, step},
};
use halocline_dialects::{
    ir::{Module, Rewriter},
    stencil::{Stage, Sweep},
};

use self::loops::Loop;
use super::{
    forward,
    splice::{Presence, StageBody, sweep_like},
};
use crate::manager::{Options, Pass};

pub const PASS: Pass = Pass::new(
    "stencil-fuse-levels",
    "Fuses the runs of levels of a sweep that go in one direction, skewed where they must be",
    run,
);

fn run(module: &mut Module, _: &Options) -> Result<()> {
    module.edit(|root, rewriter| {
        let stages = Stage::all_in(root).into_iter();
        let sweeps = stages.filter_map(|stage| Sweep::of(*stage));
        for sweep in sweeps.filter(|&sweep| is_fusible(sweep)) {
            let loops = loops::group_runs(sweep);
            if loops.iter().any(|each| each.parts.len() > 1) {
                fuse(rewriter, sweep, &loops)?;
            }
        }
        Ok(())
    })
}

/// Whether a sweep's columns are independent, and its states cannot alias each other or its inputs.
fn is_fusible(sweep: Sweep) -> bool {
    !sweep.writes_fields() && !sweep.is_coupled()
}

fn fuse<'a>(rewriter: &Rewriter<'a>, sweep: Sweep<'a>, loops: &[Loop<'a>]) -> Result<()> {
    let (fused, axis) = (sweep_like(rewriter, sweep), sweep.axis());
    let mut splicer = StageBody::splicer(rewriter, *fused, **sweep);
    let slab = |levels| Bounds::EVERYWHERE.with_range(axis, levels);
    for each in loops {
        let body = splicer.builder().levels(each.range(), each.is_backward, 1)[0];
        for part in &each.parts {
            let at = match Presence::inside(body, slab(part.range()), slab(each.range()), [0; 3]) {
                Presence::When(inside) => body.when(inside),
                _ => body,
            };
            let (ops, offset) = (
                sweep.level_ops(part.levels.phases()),
                step(axis, -part.shift),
            );
            splicer.within(at, |splicer| splicer.copy(sweep, &ops, offset))?;
        }
    }
    for (old, new) in sweep.results().into_iter().zip(fused.results()) {
        forward(rewriter, old, new);
    }
    rewriter.erase(**sweep);
    Ok(())
}
