//! Sees to it that the iterations which pass values to one another become the threads of one warp.
//!
//! Their shuffles bear `stencil.share` until that is certain, as other passes may deal them out otherwise.

use halocline_core::diagnostic::Result;
use halocline_dialects::{
    ir::{Op, Rewriter},
    schedule::{BLOCK, SHARE},
};

use super::grid::Grid;
use crate::analysis::flow::WarpTile;

fn unconfirmed(outer: Op<'_>) -> impl Iterator<Item = Op<'_>> {
    let ops = outer.descendants().into_iter();
    ops.filter(|op| op.is("gpu.shuffle") && op.schedule().has(SHARE))
}

/// Confirms the shuffles of a loop that is launched on `grid`, if it still is as it was scheduled.
pub(crate) fn confirm<'a>(parallel: Op<'a>, grid: &Grid, rewriter: &Rewriter<'a>) {
    if parallel.schedule().has(BLOCK) && grid.threads[0] % WarpTile::THREADS == 0 {
        let innermost = |op: &Op<'a>| op.ancestors().find(|outer| outer.is("scf.parallel"));
        for shuffle in unconfirmed(parallel).filter(|op| innermost(op) == Some(parallel)) {
            shuffle.schedule().remove(rewriter, SHARE);
        }
    }
}

/// Refuses any shuffle that is not confirmed.
pub(crate) fn require_confirmed(root: Op) -> Result<()> {
    unconfirmed(root).next().map_or(Ok(()), |shuffle| {
        let error =
            shuffle.error("these loops pass values within a warp, but no longer run on one");
        Err(error.note("lower them with `convert-loops-to-gpu`, or pin `share` to `thread`"))
    })
}
