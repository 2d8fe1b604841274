//! Lowers what the nested modules hold to the `llvm` and `nvvm` dialects. The host function stays.
//!
//! A kernel takes each buffer as one pointer, since shapes and strides are constants.

use halocline_core::diagnostic::Result;
use halocline_dialects::ir::{Module, Op, Outcome, Pattern, Rewriter, require};

use super::{
    approximations, columns, intrinsics, is_in_kernel_module, parallel::dissolve, registers, teams,
};
use crate::manager::{Options, Pass};

pub const PASS: Pass = Pass::new(
    "convert-kernels-to-llvm",
    "Lower CPU and GPU kernels to the llvm and nvvm dialects, and leave the host function",
    run,
);

const UPSTREAM: &str = "\
    gpu.module(\
        lower-affine, convert-scf-to-cf,\
        convert-gpu-to-nvvm{use-bare-ptr-memref-call-conv=1},\
        reconcile-unrealized-casts),\
    builtin.module(\
        lower-affine, convert-scf-to-cf,\
        convert-func-to-llvm{use-bare-ptr-memref-call-conv=1}, convert-to-llvm,\
        reconcile-unrealized-casts)";

fn run(module: &mut Module, _: &Options) -> Result<()> {
    super::require_loops(module)?;
    teams::require_settled(module.root())?;
    module.edit(columns::place)?;
    module.edit(registers::declare)?;
    module.edit(approximations::flush_subnormals)?;
    let mut patterns = intrinsics::patterns();
    patterns.push(Pattern::new("scf.parallel", serialise));
    module.rewrite(&patterns)?;
    // These would become calls to a library, whose bits differ from one target to the next.
    refuse_in_kernels(module, |name| {
        name.starts_with("math.") || name == "arith.remf"
    })?;
    module.run_upstream(UPSTREAM)?;
    refuse_in_kernels(module, |name| {
        !name.starts_with("llvm.") && !name.starts_with("nvvm.")
    })
}

/// Upstream would make the first dimension the outermost loop, but it is the one of unit stride.
pub(crate) fn serialise<'a>(parallel: Op<'a>, rewriter: &Rewriter<'a>) -> Outcome {
    require(is_in_kernel_module(parallel), "the host is not compiled")?;
    require(parallel.results().is_empty(), "it reduces")?;
    let limits = [0, 1, 2].map(|group| parallel.segment(group));
    let (mut at, mut counters) = (rewriter.before(parallel), parallel.body().arguments());
    for (dimension, counter) in counters.iter_mut().enumerate().rev() {
        (*counter, at) = at.serial_loop(limits.each_ref().map(|group| group[dimension]));
    }
    dissolve(parallel, &counters, at, rewriter);
    Ok(())
}

fn refuse_in_kernels(module: &Module, is_refused: fn(&str) -> bool) -> Result<()> {
    let mut ops = module.root().descendants().into_iter();
    match ops.find(|&op| is_refused(op.name()) && is_in_kernel_module(op)) {
        Some(op) => Err(op.error(format!("a kernel cannot hold `{}`", op.name()))),
        None => Ok(()),
    }
}
