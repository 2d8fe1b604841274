//! Sends the stores to some fields to new arguments, so that the old values stay readable.
//!
//! ```text
//! func(%u) { load %u; store to %u }   ⇒   func(%u, %new_u) { load %u; store to %new_u }      argument=0
//! ```
//!
//! The caller swaps the two arrays after each run. Subdomains can then run in any order.

use halocline_core::diagnostic::Result;
use halocline_dialects::{ir::Module, stencil::NAME_ATTRIBUTE};

use crate::{
    analysis::{Memory, stored_argument, stores},
    manager::{Options, Pass},
};

pub const PASS: Pass = Pass::new(
    "stencil-double-buffer",
    "Sends the stores to some fields to further arguments; needs `stencil-forward-stores`",
    run,
)
.with_options(&[(
    "argument",
    "the position of a field; may be repeated, and each adds an argument",
)]);

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let doubled: Vec<usize> = options.repeated("argument")?;
    module.edit_functions(|function, rewriter| {
        let (body, context, stores) = (function.body(), function.context(), stores(function));
        let arguments = body.arguments();
        let stated = function
            .attribute("arg_attrs")
            .and_then(|list| list.as_list());
        let mut attributes =
            stated.unwrap_or_else(|| vec![context.dictionary(&[]); arguments.len()]);
        for &position in &doubled {
            let field = arguments.get(position).filter(|each| each.ty().is_field());
            let &field =
                field.ok_or_else(|| function.error(format!("argument {position} is no field")))?;
            let second =
                rewriter
                    .at_start(body)
                    .insert_argument(body, attributes.len(), field.ty());
            for store in stores
                .iter()
                .filter(|&&store| stored_argument(store) == Some(position))
            {
                let component = Memory::of(store.field()).component;
                let view = rewriter.before(**store).component(second, &component);
                rewriter.set_operands(**store, &[store.temp(), view]);
            }
            let name = context.string(&format!("new {}", Memory::of(field).name()));
            attributes.push(context.dictionary(&[(NAME_ATTRIBUTE, name)]));
        }
        rewriter.set_attribute(*function, "arg_attrs", context.list(&attributes));
        function.refresh_type(rewriter);
        Ok(())
    })
}
