//! Makes one argument stand for another, for a caller who passes the same array for both.
//!
//! ```text
//! load %a; store to %b   ⇒   load %a; store to %a      alias=1,0
//! ```
//!
//! Bufferisation then sees the hazards between the two.

use halocline_core::diagnostic::{Diagnostic, Result};
use halocline_dialects::ir::Module;

use crate::{
    analysis::{Memory, is_carried},
    manager::{Options, Pass},
};

pub const PASS: Pass = Pass::new("stencil-alias-arguments", "Replaces the uses of one argument by another, which is the same array", run).with_options(&[("alias", "the position of the argument that falls out of use, and of the one that stays, as in 1,0; may be repeated"),]);

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let pairs: Vec<String> = options.repeated("alias")?;
    module.edit_functions(|function, rewriter| {
        let arguments = function.body().arguments();
        let argument = |position: &str| arguments.get(position.parse::<usize>().ok()?).copied();
        for pair in &pairs {
            let found = pair
                .split_once(',')
                .and_then(|(a, b)| argument(a).zip(argument(b)));
            let refusal = || options.refuse_value("alias", pair, "the positions of two arguments");
            let (alias, field) = found.ok_or_else(refusal)?;
            if is_carried(alias) || is_carried(field) {
                let [a, b] = [alias, field].map(|each| Memory::of(each).name());
                return Err(Diagnostic::new(format!(
                    "`{a}` and `{b}` are the same array, but a time loop needs them apart"
                )));
            }
            rewriter.replace_uses(alias, field);
        }
        Ok(())
    })
}
