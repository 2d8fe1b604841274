//! Clears `fastmath` and overflow flags, so that `--math` alone says what may be reordered.
//!
//! ```text
//! arith.addf %a, %b fastmath<fast>   ⇒   arith.addf %a, %b
//! ```

use halocline_core::diagnostic::Result;
use halocline_dialects::ir::Module;

use crate::manager::{Options, Pass};

pub const PASS: Pass = Pass::new(
    "stencil-strip-flags",
    "Clears the fast-math, overflow and exactness flags of arithmetic",
    run,
);

fn run(module: &mut Module, _: &Options) -> Result<()> {
    module.edit(|root, rewriter| {
        let context = root.context();
        let defaults = [
            ("fastmath", Some("#arith.fastmath<none>")),
            ("overflowFlags", Some("#arith.overflow<none>")),
            ("isExact", None),
        ];
        let defaults =
            defaults.map(|(name, text)| (name, text.map(|t| context.parse_attribute(t))));
        for op in root.descendants() {
            for (name, default) in defaults {
                if op
                    .attribute(name)
                    .is_some_and(|flags| Some(flags) != default)
                {
                    rewriter.set_attribute(op, name, default);
                }
            }
        }
        Ok(())
    })
}
