//! What the lowerings from parallel loops to kernels share, whatever the target.
//!
//! Kernels live in nested modules. The host function stays above LLVM: it is never compiled, but
//! evaluated into a list of launches.

pub(super) mod calls;
pub(super) mod capture;
pub(super) mod columns;
pub(crate) mod flatten;
pub(super) mod integer;
pub(super) mod parallel;
pub(super) mod stray;

use halocline_core::diagnostic::Result;
use halocline_dialects::ir::{Module, Op};
pub use integer::fold_integer;

/// Refuses a module that is still at the stencil level, on which a pass here would do nothing.
pub(crate) fn require_loops(module: &Module) -> Result<()> {
    let mut functions = module.functions().into_iter();
    match functions.find(|&function| super::loops::is_stencil(function)) {
        Some(function) => {
            Err(function
                .error("this function has no loops yet; run `convert-stencil-to-std` first"))
        }
        None => Ok(()),
    }
}

/// Whether `op` lies in a module that is nested in the program's.
pub(crate) fn is_in_kernel_module(op: Op) -> bool {
    let is_module = |outer: &Op| outer.is("gpu.module") || outer.is("builtin.module");
    op.ancestors().filter(is_module).count() > 1
}
