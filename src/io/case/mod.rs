//! The arguments of a run: where they come from, where they go, and whether they are right.

pub mod alignment;
pub mod binding;
pub mod compare;
pub mod encoding;
mod folder;
mod header;
pub mod inputs;
mod npy;
pub(crate) mod number;
pub mod origin;
pub mod outputs;
pub mod random;
pub mod scalars;
pub mod staggering;
#[cfg(test)]
mod tests;
pub mod window;

use std::path::Path;

use halocline_core::{array::Array, diagnostic::Result, signature::Signature};

pub(crate) use self::{origin::Origin, window::Window};
use super::record::{Recorder, Request, Subject};

/// The fields and scalars that a program runs on.
#[derive(Clone)]
pub struct Case {
    pub(crate) signature: Signature,
    pub(crate) arrays: Vec<Array>,
    /// The fields that are written out even if the program stores nothing to them.
    pub(crate) results: Vec<String>,
    /// The fields that are declared `out`.
    pub(crate) outputs: Vec<String>,
    pub(crate) origin: Origin,
    /// The time steps that one run makes.
    pub(crate) steps: u64,
}

impl Case {
    /// Writes `NAME.npy` for every field that is a result of the program, all of them or none. They go
    /// into a folder or, if the path ends in `.npz`, into an archive. A path that ends in `.nc` or
    /// `.nc4` gets a NetCDF file with all fields and scalars, as they are one run after the inputs.
    /// A series of steps that is at the path is refused, unless it is the inputs, which are then extended.
    pub fn write(&self, outputs: impl AsRef<Path>) -> Result<()> {
        let subject = Subject {
            signature: &self.signature,
            results: &self.results,
            outputs: &self.outputs,
            origin: &self.origin,
        };
        let request = Request {
            outputs: Some(outputs.as_ref()),
            ..Request::default()
        };
        let step = self.origin.first_step() + self.steps;
        Recorder::new(subject, &request, false)?
            .finish(step, &mut |number, window| self.fetch(number, window))
    }

    /// A copy of a window of the parameter of this number.
    pub(crate) fn fetch(&self, number: usize, window: &Window) -> Result<Array> {
        window::cut(&self.arrays[number], window)
    }

    /// Refuses these results if all that a run has made of `inputs` is NaN.
    pub(crate) fn require_numbers(&self, inputs: &Self) -> Result<()> {
        compare::require_numbers(&self.signature, &inputs.arrays, &self.arrays)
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
