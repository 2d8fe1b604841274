//! Lets LLVM fuse, reorder and invert floating-point arithmetic, as `--math fast` asks.
//!
//! The maths routines are expanded later, and so stay exact: they rely on rounding errors.

use halocline_dialects::{
    diagnostic::Result,
    ir::{Module, Op, Outcome, Pattern, Rewriter, require},
};

use crate::manager::{Options, Pass};

pub const PASS: Pass = Pass::new(
    "stencil-fast-math",
    "Allows fused multiply-add, reassociation and reciprocals",
    run,
);

/// Not `nnan` or `ninf`: with those, one special value would make a whole result undefined.
const FLAGS: &str = "#arith.fastmath<reassoc, nsz, arcp, contract>";

fn run(module: &mut Module, _: &Options) -> Result<()> {
    let roots = [
        "arith.addf",
        "arith.subf",
        "arith.mulf",
        "arith.divf",
        "arith.negf",
    ];
    module.rewrite(&roots.map(|root| Pattern::new(root, relax)))
}

fn relax<'a>(op: Op<'a>, rewriter: &Rewriter<'a>) -> Outcome {
    let flags = op.context().parse_attribute(FLAGS);
    require(op.attribute("fastmath") != Some(flags), "it has the flags")?;
    rewriter.set_attribute(op, "fastmath", flags);
    Ok(())
}
