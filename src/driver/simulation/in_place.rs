//! Runs many time steps as one program, on a caller's arrays, which the runtime cannot reallocate.

use halocline_core::diagnostic::Result;
use halocline_passes::pipeline::run_passes;

use super::time_step::TimeStep;
use crate::driver::program::Program;

impl TimeStep<'_> {
    /// The program that makes all steps in one time loop, with `blocking` steps in each iteration.
    pub(crate) fn in_place(&self, blocking: u64) -> Result<Program> {
        let mut module = self.repeated(self.count)?;
        if blocking > 1 && self.count > 1 {
            run_passes(
                &mut module,
                &format!("stencil-temporal-blocking{{steps={blocking}}}"),
            )?;
        }
        self.program.with_module(module)
    }
}
