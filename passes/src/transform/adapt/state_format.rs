//! Records the lowest version of the IR's text format that can represent a module.
//!
//! ```text
//! module   ⇒   module attributes {stencil.format = 1}
//! ```

use halocline_core::{diagnostic::Result, element::Scalar};
use halocline_dialects::{
    ir::Module,
    stencil::{Boundary, FORMAT_ATTRIBUTE},
};

use crate::manager::{Options, Pass};

pub const PASS: Pass = Pass::new(
    "stencil-state-format",
    "States the earliest version of the IR's text form that can say what the module holds",
    run,
)
.with_options(&[(
    "if-needed",
    "add no attribute for version 1, which is the default",
)]);

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let if_needed = options.flag("if-needed")?;
    module.edit(|root, rewriter| {
        let version = if Boundary::all_in(root).is_empty() {
            1
        } else {
            2
        };
        if !if_needed || version > 1 || root.attribute(FORMAT_ATTRIBUTE).is_some() {
            let version = root.context().integer(version, Scalar::I64);
            rewriter.set_attribute(root, FORMAT_ATTRIBUTE, version);
        }
        Ok(())
    })
}
