//! A compiled program, loaded on its device.

use std::sync::Arc;

use halocline_core::{
    array::Array,
    diagnostic::{Diagnostic, Result},
    signature::Signature,
};
use halocline_dialects::ir::Module;
use halocline_runtime::{Device, Loaded, guarded};

use crate::{interpreter, io::case::Case};

/// A program that is ready to run on its target.
pub struct Executable {
    pub(super) signature: Signature,
    pub(crate) engine: Engine,
}

pub(crate) enum Engine {
    Interpreter(Module),
    Compiled(Arc<Device>, Box<Loaded>),
}

impl Executable {
    /// Runs the program once, and updates the fields of `case` that it stores to.
    pub fn run(&self, case: &mut Case) -> Result<()> {
        let arrays = self.arguments(case)?;
        match &self.engine {
            Engine::Interpreter(module) => interpreter::run(module, arrays),
            Engine::Compiled(device, loaded) => halocline_runtime::run(&**device, loaded, arrays),
        }
    }

    /// The ways in which the device's results may differ from the interpreter's. Empty on most
    /// devices.
    pub fn caveats(&self) -> &[String] {
        match &self.engine {
            Engine::Compiled(device, _) => device.caveats(),
            Engine::Interpreter(_) => &[],
        }
    }

    /// Runs the program with guard zones around every buffer, to detect out-of-bounds writes.
    pub(crate) fn run_guarded(&self, case: &mut Case) -> Result<()> {
        match &self.engine {
            Engine::Compiled(device, loaded) => {
                guarded::run(&**device, loaded, self.arguments(case)?)
            }
            Engine::Interpreter(_) => self.run(case),
        }
    }

    /// The arrays of `case`. Fails if the case has another program's signature.
    pub(crate) fn arguments<'c>(&self, case: &'c mut Case) -> Result<&'c mut [Array]> {
        match case.signature == self.signature {
            true => Ok(&mut case.arrays),
            false => Err(Diagnostic::new("the case is that of another program")),
        }
    }
}
