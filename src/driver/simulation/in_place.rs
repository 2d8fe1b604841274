//! Many steps as one program, for arrays that are a caller's and must stay where they are.

use halocline_core::diagnostic::Result;
use halocline_passes::pipeline::run_passes;

use super::time_step::TimeStep;
use crate::driver::program::Program;

impl TimeStep<'_> {
    /// The program that makes all steps in one time loop, each trip of which makes `blocking` of them.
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
