//! The arguments of a run: where they come from, where they go, and whether they are right.

pub mod compare;
mod header;
pub mod inputs;
mod npy;
pub(crate) mod number;
mod outputs;
pub mod random;
mod scalars;

use std::path::Path;

use halocline_dialects::diagnostic::Result;
use halocline_passes::analysis::Signature;

use crate::array::Array;

/// The fields and scalars that a program runs on.
#[derive(Clone)]
pub struct Case {
    pub(crate) signature: Signature,
    pub(crate) arrays: Vec<Array>,
    /// The fields that are written out even if the program stores nothing to them.
    pub(crate) results: Vec<String>,
}

impl Case {
    /// Writes `NAME.npy` for every field that is a result of the program, all of them or none. They go
    /// into a folder or, if the path ends in `.npz`, into an archive.
    pub fn write(&self, outputs: impl AsRef<Path>) -> Result<()> {
        outputs::write(outputs.as_ref(), self)
    }

    /// Refuses these results unless they agree with the interpreter's.
    pub(crate) fn check(&self, expected: &Self, fast_math: bool) -> Result<()> {
        compare::check(&self.signature, &self.arrays, &expected.arrays, fast_math)
    }
}

/// The name of an array's file. The readers refuse a name that could point outside a folder.
fn file_name(name: &str) -> String {
    format!("{name}.npy")
}
