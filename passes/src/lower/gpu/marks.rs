//! Takes a loop's `stencil.select` and `stencil.divisions` to the operations that they are about.
//!
//! Upstream's outlining keeps no attribute of a launch, and merged loops may differ in these keys.

use halocline_dialects::{
    ir::{Op, Rewriter},
    schedule::{DIVISIONS, SELECT},
};

use crate::autoschedule::lowering::{DEFAULT_DIVISIONS, DEFAULT_SELECT};

/// Puts the keys of a parallel loop on its branches and divisions. One without a key has the default.
pub(super) fn hand_down<'a>(parallel: Op<'a>, rewriter: &Rewriter<'a>) {
    for (key, default, name) in [
        (SELECT, DEFAULT_SELECT, "scf.if"),
        (DIVISIONS, DEFAULT_DIVISIONS, "arith.divf"),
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
