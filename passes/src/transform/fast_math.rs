//! Lets the simplifier and LLVM fuse, reorder and invert floating-point arithmetic, as `--math fast` asks.
//!
//! On a square root or a maths routine the flags ask the lowering for an approximation. What a
//! routine expands to does not get them, since it relies on rounding errors.

use halocline_core::diagnostic::Result;
use halocline_dialects::ir::{Attribute, Context, Module, Op};

use crate::manager::Pass;

pub const PASS: Pass = Pass::new(
    "stencil-fast-math",
    "Allows fused multiply-add, reassociation, reciprocals and approximate maths functions",
    |module, _| allow(module),
);

/// Not `nnan` or `ninf`: with those, one special value would make a whole result undefined.
const FLAGS: &str = "#arith.fastmath<reassoc, nsz, arcp, contract>";

/// The attribute that holds them.
pub const ATTRIBUTE: &str = "fastmath";

/// The operations that get them.
pub const RELAXED: [&str; 7] = [
    "arith.addf",
    "arith.subf",
    "arith.mulf",
    "arith.divf",
    "arith.negf",
    "math.sqrt",
    "stencil.math",
];

/// The flags of fast mode.
pub fn flags(context: Context) -> Attribute {
    context.parse_attribute(FLAGS)
}

/// Whether `op` has the flags of fast mode.
pub fn is_relaxed(op: Op) -> bool {
    op.attribute(ATTRIBUTE)
        .is_some_and(|own| own == flags(op.context()))
}

/// Puts the module in fast mode.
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

/// Whether what `op` holds is in fast mode. Readers drop the flags of a source, so only [`allow`] sets any.
pub fn is_allowed_in<'a>(op: Op<'a>, flags: Attribute<'a>) -> bool {
    op.descendants()
        .iter()
        .any(|inner| inner.attribute(ATTRIBUTE) == Some(flags))
}
