//! Marks the maths routines that a large CUDA kernel should call, and not hold a copy of at each use.
//!
//! A warp runs through a long kernel without repeating an instruction, so once the code outgrows the
//! instruction cache it waits for each line. One `pow` is 170 instructions, and a call is about 8.
//!
//! ```text
//! stencil.math "pow"(%a, %b)   ⇒   stencil.math "pow"(%a, %b) {stencil.call}
//! ```

use halocline_dialects::{
    diagnostic::Result,
    ir::{Module, Op, Scalar},
    stencil::{Routine, Stage},
};
use itertools::Itertools;

use crate::{
    flow::Work,
    manager::{Options, Pass},
    rewrite::fast_math::is_relaxed,
};

pub const PASS: Pass = Pass::new(
    "stencil-plan-calls",
    "For cuda alone: makes calls of the maths routines that a large stage uses several times",
    run,
);

/// On a `stencil.math`: it stays one operation until `convert-kernels-to-llvm` makes it a call.
pub const CALL: &str = "stencil.call";

/// A stage with no more operations than this fits the instruction cache, whatever it inlines.
const MAX_INLINE_CODE: f64 = 2000.0;

fn run(module: &mut Module, _: &Options) -> Result<()> {
    let experiment = std::env::var("ARITH").unwrap_or("r".into()); // EXPERIMENT
    module.edit(|root, rewriter| {
        for stage in Stage::all_in(root) {
            let ops = stage.descendants();
            if ops.iter().map(|&op| Work::of_op(op).code).sum::<f64>() <= MAX_INLINE_CODE {
                continue;
            }
            for &op in ops.iter().filter(|op| op.is("arith.divf") && experiment.contains('d')) { rewriter.set_attribute(op, CALL, root.context().unit()); } // EXPERIMENT
            if !experiment.contains('r') { continue; } // EXPERIMENT
            let routines = ops.into_iter().filter(|&op| !is_short(op));
            let uses = routines.filter_map(|op| Some((name(op)?, op)));
            for same in uses.into_group_map().into_values() {
                for &op in same.iter().filter(|_| same.len() > 1) {
                    rewriter.set_attribute(op, CALL, root.context().unit());
                }
            }
        }
        Ok(())
    })
}

/// The name of the function that would compute `op`, if it is a maths routine.
pub fn name(op: Op) -> Option<String> {
    let function = Routine::of(op)?.function().name();
    let mode = if is_relaxed(op) { "fast" } else { "strict" };
    Some(format!("halocline_{function}_{}_{mode}", op.result(0).ty()))
}

/// Whether `op` is a routine that may become a few of the hardware's estimates.
fn is_short(op: Op) -> bool {
    is_relaxed(op) && op.result(0).ty().as_scalar() == Some(Scalar::F32)
}
