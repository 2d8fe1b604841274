//! A program's initial argument values: read from the input files, or generated at random.

use halocline_core::{
    array::Array, diagnostic::Result, os::host::require_host_memory, signature::Parameter,
};
use halocline_dialects::ir::{
    Op,
    ops::{arith, math, scf, stencil},
};
use itertools::Itertools;

use super::Program;
use crate::io::{
    case::{
        Case, Window,
        inputs::{Inputs, MissingValues},
        random, window,
    },
    netcdf,
    record::Subject,
};

impl Program {
    /// The program's arguments, read from [`crate::ReadOptions::inputs`]. Without inputs they are
    /// random, with a fixed seed.
    pub fn case(&self) -> Result<Case> {
        Ok(self.case_with_gaps()?.0)
    }

    /// Like [`Self::case`], but also returns the missing values found in each argument.
    pub(crate) fn case_with_gaps(&self) -> Result<(Case, Vec<MissingValues>)> {
        require_host_memory(self.case_bytes())?;
        let (arrays, gaps) = self.inputs(&window::all(&self.signature))?;
        let case = Case {
            signature: self.signature.clone(),
            arrays,
            results: self.results.clone(),
            outputs: self.outputs.clone(),
            origin: self.origin.clone(),
            steps: self.loop_steps().unwrap_or(1),
        };
        Ok((case, gaps))
    }

    /// Reads one window of each argument, and counts the missing values in it. The rest of a file
    /// is never in memory as a whole, so a rank can read its subdomain of a large input.
    pub(crate) fn inputs(&self, windows: &[Window]) -> Result<(Vec<Array>, Vec<MissingValues>)> {
        let parameters = &self.signature.parameters;
        let Some(path) = &self.origin.inputs else {
            let mut arrays = self.random_inputs(windows)?;
            for (number, parameter) in self.subject().results() {
                if self.origin.marks_missing && !self.needs_input(number) {
                    arrays[number] = self.blank(parameter, &windows[number])?;
                }
            }
            return Ok((arrays, vec![MissingValues::default(); windows.len()]));
        };
        let mut inputs = Inputs::open(path, &self.origin.binding)?;
        let may_round = self.origin.precision.is_some();
        let read = |(number, (parameter, window))| match inputs.read(
            parameter,
            window,
            !self.needs_input(number),
            may_round,
        )? {
            Some(found) => Ok(found),
            None => Ok((self.blank(parameter, window)?, MissingValues::default())),
        };
        parameters
            .iter()
            .zip_eq(windows)
            .enumerate()
            .map(read)
            .collect()
    }

    /// Random values for one window of each parameter. Float fields take both signs, so that upwind
    /// branches go both ways, unless the program has an operation such as `sqrt` that is safer on
    /// positive numbers.
    pub(crate) fn random_inputs(&self, windows: &[Window]) -> Result<Vec<Array>> {
        let mut ops = self.module.root().descendants().into_iter();
        random::arrays(&self.signature, windows, !ops.any(prefers_positives))
    }

    /// Whether the program needs an initial value for parameter `number`: it is a scalar, or a
    /// field that is read and not declared `out`.
    pub(crate) fn needs_input(&self, number: usize) -> bool {
        let Parameter { name, field, .. } = &self.signature.parameters[number];
        field.as_ref().is_none_or(|field| field.read) && !self.outputs.contains(name)
    }

    /// The initial contents of an output's window: NetCDF's fill value if the run marks missing
    /// values, otherwise zeros.
    fn blank(&self, parameter: &Parameter, window: &Window) -> Result<Array> {
        let mut array = Array::zeros(parameter.element, &window::sizes(window))?;
        if self.origin.marks_missing {
            let missing = netcdf::missing_value(parameter.element);
            let elements = array.bytes_mut().chunks_exact_mut(missing.len());
            elements.for_each(|element| element.copy_from_slice(&missing));
        }
        Ok(array)
    }

    /// The number of time steps already made, if the inputs are a restart file; otherwise 0.
    pub(crate) fn first_step(&self) -> u64 {
        self.origin.first_step()
    }

    /// Remarks for the user on how the inputs are interpreted, or on which of them are random.
    pub(crate) fn input_remarks(&self) -> Result<Vec<String>> {
        if let Some(reader) = self.origin.netcdf()? {
            return reader.remarks(&self.signature, &self.origin);
        }
        let drawn = (0..self.signature.parameters.len()).filter(|&number| self.needs_input(number));
        let names = drawn
            .map(|number| &self.signature.parameters[number].name)
            .join("`, `");
        let is_random = self.origin.inputs.is_none() && !names.is_empty();
        let remark =
            || format!("inputs: random values for `{names}` (`--inputs PATH` gives others)");
        Ok(is_random.then(remark).into_iter().collect())
    }

    /// A warning for each parameter that has missing values.
    pub(crate) fn gap_warnings(&self, gaps: &[MissingValues]) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        if gaps.iter().any(|each| each.count > 0)
            && let Some(reader) = self.origin.netcdf()?
        {
            for (parameter, &gaps) in self.signature.parameters.iter().zip(gaps) {
                warnings.extend(reader.gap_warning(parameter, gaps)?);
            }
        }
        Ok(warnings)
    }

    pub(crate) fn subject(&self) -> Subject<'_> {
        Subject {
            signature: &self.signature,
            results: &self.results,
            outputs: &self.outputs,
            origin: &self.origin,
        }
    }
}

fn prefers_positives(op: Op) -> bool {
    match op.name() {
        math::SQRT | stencil::MATH | scf::WHILE => true,
        arith::DIVF => op.operand(1).constant().is_none(),
        _ => false,
    }
}
