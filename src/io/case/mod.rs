//! A case, the arrays that a program runs on: reading or generating them, writing the results, and
//! comparing those with the interpreter's.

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
    /// The number of time steps that one call of the program advances.
    pub(crate) steps: u64,
}

impl Case {
    /// Writes the results, atomically. A folder, or an archive if the path ends in `.npz`, gets
    /// `NAME.npy` for every field that is a result of the program.
    ///
    /// A path that ends in `.nc` or `.nc4` gets a NetCDF file with all fields and scalars, labelled
    /// as the state one run after the inputs. An existing time series at the path is an error,
    /// unless it is also the input, in which case a record is appended.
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

    /// Copies a window out of the array of the parameter at index `number`.
    pub(crate) fn fetch(&self, number: usize, window: &Window) -> Result<Array> {
        window::cut(&self.arrays[number], window)
    }

    /// Fails if the run from `inputs` to these results computed only NaN.
    pub(crate) fn require_numbers(&self, inputs: &Self) -> Result<()> {
        compare::require_numbers(&self.signature, &inputs.arrays, &self.arrays)
    }

    /// Fails unless these results match `expected`, the interpreter's.
    pub(crate) fn check(&self, expected: &Self, fast_math: bool) -> Result<()> {
        compare::check(&self.signature, &self.arrays, &expected.arrays, fast_math)
    }
}

/// The file name for the array `name`. The front ends reject parameter names that could lead
/// outside the folder.
fn file_name(name: &str) -> String {
    format!("{name}.npy")
}
