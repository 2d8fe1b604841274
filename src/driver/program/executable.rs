//! A program that is ready to run.

use std::{rc::Rc, time::Instant};

use halocline_core::{
    array::Array,
    diagnostic::{Diagnostic, Result},
    plan::Plan,
    signature::Signature,
};
use halocline_dialects::ir::Module;

use crate::{
    interpreter,
    io::case::Case,
    runtime::Device,
    tools::{bench, bench::Times},
};

/// A program that is ready to run on its target.
pub struct Executable {
    pub(super) signature: Signature,
    pub(super) engine: Engine,
}

pub(super) enum Engine {
    Interpreter(Module),
    Compiled(Rc<Device>, Box<Plan>),
}

impl Executable {
    /// Runs the program once, and updates the fields of `case` that it stores to.
    pub fn run(&self, case: &mut Case) -> Result<()> {
        let arrays = self.arguments(case)?;
        match &self.engine {
            Engine::Interpreter(module) => interpreter::run(module, arrays),
            Engine::Compiled(device, plan) => device.run(plan, arrays),
        }
    }

    /// Where its device may give other bits than the interpreter; on most devices, nowhere.
    pub fn caveats(&self) -> &[String] {
        match &self.engine {
            Engine::Compiled(device, _) => device.caveats(),
            Engine::Interpreter(_) => &[],
        }
    }

    /// Runs it with guard zones around every buffer.
    pub(crate) fn run_guarded(&self, case: &mut Case) -> Result<()> {
        match &self.engine {
            Engine::Compiled(device, plan) => device.run_guarded(plan, self.arguments(case)?),
            Engine::Interpreter(_) => self.run(case),
        }
    }

    /// The median seconds of a run. `case` ends as one of the runs that were timed left it.
    #[doc(hidden)]
    pub fn time(&self, case: &mut Case) -> Result<f64> {
        self.times(case).map(|times| times.median)
    }

    /// The same, with the spread of the timings.
    pub(crate) fn times(&self, case: &mut Case) -> Result<Times> {
        match &self.engine {
            Engine::Compiled(device, plan) => bench::time(device, plan, self.arguments(case)?),
            Engine::Interpreter(_) => {
                let start = Instant::now();
                self.run(case)?;
                Ok(Times::of(vec![start.elapsed().as_secs_f64()]))
            }
        }
    }

    fn arguments<'c>(&self, case: &'c mut Case) -> Result<&'c mut [Array]> {
        match case.signature == self.signature {
            true => Ok(&mut case.arrays),
            false => Err(Diagnostic::new("the case is that of another program")),
        }
    }
}
