//! Takes a loop's `stencil.registers` to its kernel.
//!
//! Upstream's outlining keeps no attribute of a launch, so this one travels on a store inside it.

use halocline_core::{diagnostic::Result, element::Scalar};
use halocline_dialects::{
    ir::{Op, Rewriter},
    schedule::REGISTERS,
};

use crate::lower::kernel::parallel::ceil_div;

/// The assembler takes no limit below this.
const MIN_REGISTERS: i64 = 24;

/// A multiprocessor deals warps out to its four quarters in rounds. Each lane of a quarter has so
/// many registers for all rounds, and gives them out in steps.
const ROUND_THREADS: i64 = 128;
const ROUND_REGISTERS: i64 = 512;
const REGISTER_STEP: i64 = 8;

fn is_store(op: &Op) -> bool {
    op.is("memref.store") || op.is("vector.store")
}

/// The most registers of a thread with which a block of `threads` can still be launched.
fn room(threads: i64) -> i64 {
    let rounds = ceil_div(threads, ROUND_THREADS);
    ROUND_REGISTERS / rounds / REGISTER_STEP * REGISTER_STEP
}

/// Hands the limit of a parallel loop to a store in it. The assembler would take a limit that is
/// too high for the block at its word.
pub(crate) fn entrust<'a>(parallel: Op<'a>, threads: i64, rewriter: &Rewriter<'a>) {
    if let Some(limit) = parallel.schedule().get(REGISTERS)
        && let Some(store) = parallel.descendants().into_iter().find(is_store)
    {
        store
            .schedule()
            .set(rewriter, REGISTERS, limit.min(room(threads)));
    }
}

/// Hands each such limit on to the kernel around it.
pub(crate) fn declare<'a>(root: Op<'a>, rewriter: &Rewriter<'a>) -> Result<()> {
    for store in root.descendants().into_iter().filter(is_store) {
        let limit = store.schedule().get(REGISTERS).filter(|&limit| limit > 0);
        if let Some(limit) = limit
            && let Some(kernel) = store.ancestors().find(|outer| outer.is("gpu.func"))
        {
            let limit = root
                .context()
                .integer(limit.max(MIN_REGISTERS), Scalar::I32);
            rewriter.set_attribute(kernel, "nvvm.maxnreg", limit);
        }
    }
    Ok(())
}
