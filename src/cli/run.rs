//! `halocline run`: compiles a program and runs it once.

use std::path::PathBuf;

use clap::Args;
use halocline_dialects::geometry::AXIS_NAMES;
use halocline_passes::{analysis::Signature, manager::Registry};
use itertools::Itertools;

use super::{
    Failure, Outcome,
    arguments::{Compiling, Reading},
    deliver, read_program, remark,
};
use crate::{ReadOptions, Source, language};

/// Compile a program and run it once
#[derive(Args)]
pub struct Run {
    /// The program, in `.stencil` or `.mlir`; `-` is standard input
    file: PathBuf,
    /// A folder with NAME.npy for each field, and scalars.json; or an .npz file [default: random inputs]
    #[arg(long, value_name = "PATH")]
    inputs: Option<PathBuf>,
    /// A folder, or an .npz file, to get NAME.npy for each field that the program stores to
    #[arg(long, value_name = "PATH")]
    outputs: Option<PathBuf>,
    /// Compare the results with the interpreter's
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    compiling: Compiling,
}

impl Run {
    pub fn execute(&self, registry: &Registry) -> Outcome {
        let settings = self.compiling.settings(registry)?;
        let source = Source::read(&self.file)?;
        let failure = Failure::within(&source);
        let options = ReadOptions {
            inputs: self.inputs.clone(),
            ..self.reading.options()
        };
        let program = read_program(&source, &options)?;
        if language::recognises(&source) && options.inputs.is_some() && options.domain.is_none() {
            announce_halos(program.signature());
        }
        let device = self.compiling.device()?;
        program.require_memory(device.as_deref(), self.check)?;
        let mut case = program.case()?;
        let (executable, tuned) = program.compile_tuned(device, &settings).map_err(failure)?;
        if let Some(path) = tuned {
            remark(format!("tuned schedule: {}", path.display()));
        }
        let inputs = self.check.then(|| case.clone());
        executable.run(&mut case).map_err(failure)?;

        let (name, domain) = (&program.signature().name, program.domain());
        let mut summary = format!("ran {name} on {}\n", domain.iter().format("x"));
        if let Some(inputs) = inputs {
            let verdict = program.check(inputs, &case, settings.fast_math);
            verdict.map_err(failure)?;
            summary += match settings.fast_math {
                true => "check passed: within the tolerance of the interpreter's results\n",
                false => "check passed: the same bits as the interpreter\n",
            };
        }
        if let Some(outputs) = &self.outputs {
            case.write(outputs)?;
        }
        deliver(None, &summary)
    }
}

/// Halos come off the arrays' shapes, so one that was not meant shrinks the domain.
fn announce_halos(signature: &Signature) {
    for parameter in &signature.parameters {
        let Some(field) = &parameter.field else {
            continue;
        };
        let along = |axis: usize| {
            let below = -field.bounds.lo[axis];
            let above = field.bounds.hi[axis] - signature.domain[axis];
            ((below, above) != (0, 0))
                .then(|| format!("{below} below and {above} above along {}", AXIS_NAMES[axis]))
        };
        let halo = field.axes.iter().filter_map(along).join(", ");
        if !halo.is_empty() {
            remark(format!("halo of `{}`: {halo}", parameter.name));
        }
    }
}
