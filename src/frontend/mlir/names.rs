//! Checks that a program's argument names are unique and usable as file names in a case folder.

use std::collections::HashSet;

use halocline_core::diagnostic::Result;
use halocline_dialects::ir::Function;
use halocline_passes::analysis::Memory;

pub fn check(function: Function) -> Result<()> {
    let mut seen = HashSet::new();
    for argument in function.body().arguments() {
        let name = Memory::of(argument).name();
        if name.is_empty() || name.contains(['/', '\\', '\0']) {
            let error = function.error(format!("`{name}` cannot name a file"));
            return Err(error.note("an argument's name is not empty, and holds no `/` or `\\`"));
        }
        if let Some(name) = seen.replace(name) {
            let error = function.error(format!("two arguments are named `{name}`"));
            return Err(error.note("without a `stencil.name`, argument N is named `argN`"));
        }
    }
    Ok(())
}
