//! The importer for the Open Earth Compiler's syntax, which is MLIR's of 2020.

mod importer;
mod lexer;
mod parser;
mod standard;
mod stencil;
mod syntax;

use halocline_core::diagnostic::{Diagnostic, Result};
use halocline_dialects::ir::Module;
use itertools::Itertools;

use self::{importer::Importer, lexer::TokenKind};

/// Whether the text defines a function as 2020's MLIR did: with `func`, not `func.func`.
pub fn recognises(text: &str) -> bool {
    lexer::tokens(text).tuple_windows().any(|(first, second)| {
        let names_it =
            second.kind == TokenKind::Symbol || ["private", "public"].contains(&second.text);
        first.text == "func" && names_it || first.text == "\"func\"" && second.text == "("
    })
}

/// Imports a file in OEC's syntax, and verifies the module.
pub fn module(text: &str) -> Result<Module> {
    let operations = parser::parse(text)?;
    let mut module = Module::empty();
    module.edit(|root, rewriter| {
        Importer::new(rewriter).operations(rewriter.at_end(root.body()), &operations)
    })?;
    module.verify()?;
    Ok(module)
}

fn unknown(op: &syntax::Operation) -> Diagnostic {
    op.error("is no operation that Halocline knows")
        .note("the file is read in the Open Earth Compiler's syntax, as it has a plain `func`")
}
