//! From parallel loops to kernels, and from kernels to the `llvm` dialect.
//!
//! Kernels live in nested modules. The host function stays above LLVM: it is never compiled, but
//! evaluated into a list of launches.

pub(crate) mod addresses;
mod approximations;
pub(crate) mod branches;
mod capture;
pub(super) mod columns;
pub(crate) mod divisions;
mod extrema;
pub(crate) mod flatten;
mod grid;
pub(super) mod integer;
mod intrinsics;
pub(crate) mod kernels_to_llvm;
pub(crate) mod loops_to_cpu;
pub(crate) mod loops_to_gpu;
pub(crate) mod merge_loops;
pub(super) mod parallel;
mod registers;
mod stray;
mod subroutines;
mod teams;

pub use grid::check_launch;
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
pub(super) fn is_in_kernel_module(op: Op) -> bool {
    let is_module = |outer: &Op| outer.is("gpu.module") || outer.is("builtin.module");
    op.ancestors().filter(is_module).count() > 1
}
