//! Erases every function but the one that is to be compiled.

use halocline_core::diagnostic::{Diagnostic, Result};
use halocline_dialects::ir::{Function, Module, ops::func};

use crate::manager::{Options, Pass};

pub const PASS: Pass = Pass::new(
    "stencil-select-entry",
    "Erases every function but one, which may call no other",
    run,
)
.with_options(&[("name", "the function to keep")]);

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let name: String = options.required("name")?;
    module.edit(|root, rewriter| {
        let functions = Function::all_in(root).into_iter();
        let (entry, others): (Vec<_>, _) = functions.partition(|each| each.symbol() == name);
        let missing = || Diagnostic::new(format!("there is no function `{name}`"));
        let ops = entry.first().ok_or_else(missing)?.descendants();
        if let Some(call) = ops.iter().find(|op| op.is(func::CALL)) {
            return Err(call.error("a program may not call functions"));
        }
        others.into_iter().for_each(|other| rewriter.erase(*other));
        Ok(())
    })
}
