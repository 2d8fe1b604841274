//! The arguments of a run: where they come from, where they go, and whether they are right.

pub mod compare;
pub mod folder;
mod npy;
pub(crate) mod number;
pub mod random;

use std::path::Path;

use halocline_dialects::diagnostic::Result;
use halocline_passes::analysis::Signature;

use crate::array::Array;

/// The fields and scalars that a program runs on.
#[derive(Clone)]
pub struct Case {
    pub(crate) signature: Signature,
    pub(crate) arrays: Vec<Array>,
}

impl Case {
    /// Writes `NAME.npy` for every field that the program stores to, all of them or none.
    pub fn write(&self, outputs: impl AsRef<Path>) -> Result<()> {
        folder::write(outputs.as_ref(), &self.signature, &self.arrays)
    }
}
