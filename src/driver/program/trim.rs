//! Fits a program's fields to arrays of which nothing is known but that they hold what it touches.

use halocline_core::{diagnostic::Result, geometry::Bounds, signature::UNUSED_FIELD};
use halocline_dialects::ir::Value;
use halocline_passes::{
    analysis,
    analysis::{InferredBounds, is_carried},
    pipeline::{prepare, run_pass},
};
use itertools::Itertools;

use super::Program;

impl Program {
    /// For each parameter that is a field in use, the box around all that is read or written of it.
    pub(crate) fn touched(&self) -> Vec<Option<Bounds>> {
        let function = self.module.functions()[0];
        let inferred = InferredBounds::of(function);
        let touched = |argument: Value| match is_carried(argument) {
            // Those that a time loop swaps must stay alike.
            true => argument.grid().bounds,
            false => inferred.field_extent(argument),
        };
        let arguments = function.body().arguments();
        arguments.into_iter().map(touched).collect()
    }

    /// For each parameter, whether a time loop carries it.
    pub(crate) fn carried(&self) -> Vec<bool> {
        let arguments = self.module.functions()[0].body().arguments();
        arguments.into_iter().map(is_carried).collect()
    }

    /// The same with each field cut down to what is touched. The first parameter of each pair in
    /// `aliases` falls out of use, and the second stands for both.
    pub(crate) fn trimmed(mut self, aliases: &[(usize, usize)]) -> Result<Self> {
        let touched = self.touched().into_iter();
        let mut bounds = touched.map(|b| b.unwrap_or(UNUSED_FIELD)).collect_vec();
        for &(alias, field) in aliases {
            bounds[field] = bounds[field].hull(bounds[alias]);
        }
        let pairs = aliases
            .iter()
            .map(|(alias, field)| ("alias", format!("{alias},{field}")));
        run_pass(&mut self.module, "stencil-alias-arguments", pairs)?;
        let bounds = bounds.iter().map(|each| ("bounds", each));
        run_pass(&mut self.module, "stencil-resize-fields", bounds)?;
        self.module.verify()?;
        prepare(&mut self.module)?;
        self.signature = analysis::signature(self.module.functions()[0])?;
        Ok(self)
    }
}
