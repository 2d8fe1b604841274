//! Takes a loop's `stencil.registers` to its kernel.
//!
//! Upstream's outlining keeps no attribute of a launch, so this one travels on a store inside it.

use halocline_dialects::{
    diagnostic::Result,
    ir::{Op, Rewriter, Scalar},
};

use crate::plan::schedule::{self, MAX_REGISTERS, REGISTERS};

/// The assembler takes no limit below this.
const MIN_REGISTERS: i64 = 24;

fn is_store(op: &Op) -> bool {
    op.is("memref.store") || op.is("vector.store")
}

/// Hands the limit of a parallel loop to a store in it.
pub(super) fn entrust<'a>(parallel: Op<'a>, rewriter: &Rewriter<'a>) {
    if let Some(limit) = parallel.attribute(REGISTERS)
        && let Some(store) = parallel.descendants().into_iter().find(is_store)
    {
        rewriter.set_attribute(store, REGISTERS, limit);
    }
}

/// Hands each such limit on to the kernel around it.
pub(super) fn declare<'a>(root: Op<'a>, rewriter: &Rewriter<'a>) -> Result<()> {
    for store in root.descendants().into_iter().filter(is_store) {
        let limit = schedule::count(store, REGISTERS, MAX_REGISTERS)?.filter(|&limit| limit > 0);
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
