//! The values that a program starts from.

use halocline_dialects::diagnostic::Result;

use super::Program;
use crate::{
    ReadOptions, Source,
    array::Array,
    case::{Case, Origin, Window, inputs::Inputs, random, window},
    record::Subject,
    runtime::require_host_memory,
};

impl Program {
    /// Its arguments: those in [`ReadOptions::inputs`], or else random ones, the same every time.
    pub fn case(&self) -> Result<Case> {
        require_host_memory(self.case_bytes())?;
        Ok(Case {
            signature: self.signature.clone(),
            arrays: self.inputs(&window::all(&self.signature))?,
            results: self.results.clone(),
            origin: self.origin.clone(),
            steps: self.loop_steps().unwrap_or(1),
        })
    }

    /// One window of each of its arguments. Beyond those, only a piece at a time is in memory.
    pub(crate) fn inputs(&self, windows: &[Window]) -> Result<Vec<Array>> {
        let may_round = self.origin.precision.is_some();
        match &self.origin.inputs {
            Some(path) => {
                Inputs::open(path)?.read(&self.signature, windows, &self.outputs, may_round)
            }
            None => random::arrays(&self.module, &self.signature, windows),
        }
    }

    /// The steps that were made before its inputs were written.
    pub(crate) fn first_step(&self) -> Result<u64> {
        self.origin.first_step()
    }

    /// What a user should know of how the inputs are taken. It goes through all their values.
    pub(crate) fn input_remarks(&self) -> Result<Vec<String>> {
        match self.origin.netcdf()? {
            Some(reader) => reader.remarks(&self.signature, self.origin.precision),
            None => Ok(Vec::new()),
        }
    }

    pub(crate) fn subject(&self) -> Subject<'_> {
        Subject {
            signature: &self.signature,
            results: &self.results,
            origin: &self.origin,
        }
    }

    /// The program as it was when it wrote these inputs, if it did. Whatever stands in the way of
    /// that is left for the ordinary reading to report.
    pub(super) fn continued(source: &Source, options: &ReadOptions) -> Option<Self> {
        let origin = Origin {
            inputs: options.inputs.clone(),
            precision: options.precision,
        };
        let reader = origin.netcdf().ok()??;
        let earlier = reader.provenance()?;
        let options = ReadOptions {
            domain: options.domain.or(Some(earlier.domain)),
            precision: options.precision.or(earlier.precision),
            ..options.clone()
        };
        let program = Self::read_as_told(source, &options).ok()?;
        reader
            .is_continued_by(&program.signature)
            .then_some(program)
    }
}
