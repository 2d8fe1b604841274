//! Fits a program's fields to arrays of which nothing is known but that they hold what it touches.

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    geometry::Bounds,
    signature::UNUSED_FIELD,
};
use halocline_dialects::ir::{Function, Value};
use halocline_passes::{
    analysis,
    analysis::{InferredBounds, is_carried},
    pipeline::prepare,
};
use itertools::Itertools;

use super::Program;
use crate::frontend::resize_fields;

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
        let (touched, carried) = (self.touched().into_iter(), self.carried());
        let mut bounds = touched.map(|b| b.unwrap_or(UNUSED_FIELD)).collect_vec();
        for &(alias, field) in aliases {
            if carried[alias] || carried[field] {
                let [a, b] = [alias, field].map(|n| &self.signature.parameters[n].name);
                return Err(Diagnostic::new(format!(
                    "`{a}` and `{b}` are the same array, but a time loop needs them apart"
                )));
            }
            bounds[field] = bounds[field].hull(bounds[alias]);
        }
        self.module.edit(|root, rewriter| {
            let arguments = Function::all_in(root)[0].body().arguments();
            for &(alias, field) in aliases {
                rewriter.replace_uses(arguments[alias], arguments[field]);
            }
            Ok(())
        })?;
        resize_fields(&mut self.module, &bounds)?;
        self.module.verify()?;
        prepare(&mut self.module)?;
        self.signature = analysis::signature(self.module.functions()[0])?;
        Ok(self)
    }
}
