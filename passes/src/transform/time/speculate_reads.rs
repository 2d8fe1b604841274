//! Hoists reads out of all guards, so that the fused stages of a time block can share their values.
//!
//! ```text
//! if i > 0 { %t[-1] } else { 0 }   ⇒   %v = %t[-1]; if i > 0 { %v } else { 0 }
//! ```
//!
//! Unlike `stencil-hoist-reads`, this enlarges the required regions of temps, so the fields need
//! wider halos. The extra points are computed from whatever those halos hold, but the guards never
//! select them.

use halocline_core::diagnostic::Result;
use halocline_dialects::{
    ir::{Function, Module, Op, Rewriter, ops::Property},
    stencil::{Apply, Load, Stage},
};

use crate::manager::{Options, Pass};

pub const PASS: Pass = Pass::new(
    "stencil-speculate-reads",
    "Takes reads out of all guards, even where temps and halos grow by it",
    run,
);

fn run(module: &mut Module, _: &Options) -> Result<()> {
    module.edit_functions(|function, rewriter| {
        speculate(function, rewriter);
        Ok(())
    })
}

fn speculate<'a>(function: Function<'a>, rewriter: &Rewriter<'a>) {
    let stages = Stage::all_in(*function);
    // The extra points hold arbitrary values, on which a loop might not terminate. Growing an
    // unrolled apply could move points to other lanes. Sweeps are not handled.
    let cannot_grow = |stage: &Stage| {
        let is_loop = |op: Op| op.has(Property::SerialLoop);
        Apply::of(**stage).is_none_or(Apply::is_unrolled)
            || stage.descendants().into_iter().any(is_loop)
    };
    if stages.iter().any(cannot_grow) {
        return;
    }
    for stage in stages {
        let inputs = stage.inputs();
        for (op, read) in stage.references() {
            // A field with a single read has no load to share, and hoisting would fetch it at
            // points that skip the branch.
            let input = inputs[read.grid.position()];
            let is_rare = Load::defining(input).is_some()
                && input.uses().len() == 1
                && read.grid.uses().len() == 1;
            let top = op.ancestor_in(stage.body()).filter(|&top| top != op);
            if let Some(top) = top.filter(|_| !is_rare && op.operands().len() == 1) {
                rewriter.move_to(op, rewriter.before(top));
            }
        }
    }
}
