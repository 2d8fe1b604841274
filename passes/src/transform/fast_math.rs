//! Lets the simplifier and LLVM fuse, reorder and invert floating-point arithmetic, as
//! `--math fast` asks.
//!
//! On a square root or a maths routine, the fast-math flags ask the lowering for an approximation.
//! The operations that a routine expands to do not get the flags, because its algorithm depends on
//! their exact rounding.

use halocline_core::diagnostic::Result;
use halocline_dialects::ir::{
    Attribute, Context, Module, Op,
    ops::{arith, math, stencil},
};

use crate::manager::Pass;

pub const PASS: Pass = Pass::new(
    "stencil-fast-math",
    "Allows fused multiply-add, reassociation, reciprocals and approximate maths functions",
    |module, _| allow(module),
);

/// The fast-math flags. They omit `nnan` and `ninf`, with which a single NaN or infinity would make
/// a whole result undefined.
const FLAGS: &str = "#arith.fastmath<reassoc, nsz, arcp, contract>";

/// The name of the attribute that holds an operation's fast-math flags.
pub const ATTRIBUTE: &str = "fastmath";

/// The operations that get fast-math flags.
pub const RELAXED: [&str; 7] = [
    arith::ADDF,
    arith::SUBF,
    arith::MULF,
    arith::DIVF,
    arith::NEGF,
    math::SQRT,
    stencil::MATH,
];

/// The fast-math flags that `--math fast` sets, as an attribute.
pub fn flags(context: Context) -> Attribute {
    context.parse_attribute(FLAGS)
}

/// Whether `op` has the fast-math flags that `--math fast` sets.
pub fn is_relaxed(op: Op) -> bool {
    op.attribute(ATTRIBUTE)
        .is_some_and(|own| own == flags(op.context()))
}

/// Sets the fast-math flags on every operation in the module that is listed in [`RELAXED`].
pub fn allow(module: &mut Module) -> Result<()> {
    module.edit(|root, rewriter| {
        let flags = flags(root.context());
        for op in root
            .descendants()
            .into_iter()
            .filter(|op| RELAXED.contains(&op.name()))
        {
            rewriter.set_attribute(op, ATTRIBUTE, flags);
        }
        Ok(())
    })
}

/// Whether any operation inside `op` has the fast-math `flags`. The front ends strip the flags in
/// the source, so only [`allow`] sets any.
pub fn is_allowed_in<'a>(op: Op<'a>, flags: Attribute<'a>) -> bool {
    op.descendants()
        .iter()
        .any(|inner| inner.attribute(ATTRIBUTE) == Some(flags))
}
