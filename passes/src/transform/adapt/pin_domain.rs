//! States the domain of a function, so that it stays the same when passes cut or drop its stores.
//!
//! ```text
//! func.func @f(..)   ⇒   func.func @f(..) attributes {stencil.domain = array<i64: 64, 64, 32>}
//! ```

use halocline_core::diagnostic::Result;
use halocline_dialects::{ir::Module, stencil::DOMAIN_ATTRIBUTE};

use crate::manager::{Options, Pass};

pub const PASS: Pass = Pass::new(
    "stencil-pin-domain",
    "States the domain of each function, which its stores then no longer tell",
    run,
)
.with_options(&[("size", "the points along i, j and k, as in 64,64,32")]);

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let size = options.domain("size")?;
    module.edit_functions(|function, rewriter| {
        let size = function.context().integers(&size);
        rewriter.set_attribute(*function, DOMAIN_ATTRIBUTE, size);
        Ok(())
    })
}
