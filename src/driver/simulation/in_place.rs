//! Runs many time steps as one program, on a caller's arrays, which the runtime cannot reallocate.

use halocline_core::diagnostic::{Diagnostic, Result};
use halocline_passes::pipeline::run_passes;

use super::time_step::TimeStep;
use crate::driver::{
    program::Program,
    request::{Request, Settings},
};

impl TimeStep<'_> {
    /// The steps of one time block: those that the schedule pins, or else those that a simulation of
    /// the same program would choose.
    pub(crate) fn steps_per_block_in_place(&self, request: &Request) -> Result<u64> {
        // A simulation's blocks run on its own buffers, which are more than the caller's arrays.
        let settings = Settings {
            layouts: Vec::new(),
            ..request.settings.clone()
        };
        match self.planned_steps(request.machine, &settings)? {
            steps if steps <= self.count => Ok(steps),
            steps => Err(Diagnostic::new(format!(
                "the schedule is for time blocks of {steps} steps, but a call makes {}",
                self.count
            ))),
        }
    }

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
