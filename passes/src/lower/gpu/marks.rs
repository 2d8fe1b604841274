//! Copies a loop's `stencil.select` and `stencil.divisions` to the branches and divisions that they
//! control.
//!
//! MLIR's kernel outlining drops the attributes of a launch, and merged loops may have different
//! values for these keys.

use halocline_dialects::{
    ir::{
        Op, Rewriter,
        ops::{arith, scf},
    },
    schedule::{DIVISIONS, SELECT},
};

use crate::autoschedule::lowering::{DEFAULT_DIVISIONS, DEFAULT_SELECT};

/// Copies the keys of `parallel` to its branches and divisions. Default values are left implicit.
pub(super) fn copy_keys_to_ops<'a>(parallel: Op<'a>, rewriter: &Rewriter<'a>) {
    for (key, default, name) in [
        (SELECT, DEFAULT_SELECT, scf::IF),
        (DIVISIONS, DEFAULT_DIVISIONS, arith::DIVF),
    ] {
        if let Some(value) = parallel
            .schedule()
            .get(key)
            .filter(|&value| value != default)
        {
            for op in parallel.descendants().into_iter().filter(|op| op.is(name)) {
                op.schedule().set(rewriter, key, value);
            }
        }
    }
}
