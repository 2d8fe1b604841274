//! `halocline explain`: reports the compiler's decisions for a program, and their reasons.

use std::path::{Path, PathBuf};

use clap::Args;
use halocline_core::diagnostic::Diagnostic;
use halocline_passes::manager::Registry;

use super::{
    Failure, Outcome,
    arguments::{CompileFlags, ReadFlags},
    deliver, read_program,
    stepping::StepFlags,
};
use crate::{Source, tools::explain::picture};

/// Show a program's halos and kernels, what they cost, and why the compiler chose them
#[derive(Args)]
pub struct Explain {
    /// The program, in `.stencil` or `.mlir`; `-` is standard input
    file: PathBuf,
    /// Print a JSON object, not text
    #[arg(long)]
    json: bool,
    /// Also draw the stages and their kernels; `-` prints only the picture
    #[arg(long, value_name = "PATH")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    stepping: StepFlags,
    #[command(flatten)]
    reading: ReadFlags,
    #[command(flatten)]
    compiling: CompileFlags,
}

impl Explain {
    pub fn execute(&self, registry: &Registry) -> Outcome {
        let refuse = |reason| Failure::usage(Diagnostic::new(reason));
        let only_picture = self.svg.as_deref() == Some(Path::new("-"));
        if only_picture && self.json {
            return Err(refuse(
                "`--json` and `--svg -` cannot share standard output",
            ));
        }
        let settings = self.stepping.pinning(self.compiling.settings(registry)?)?;
        let machine = self.compiling.machine(self.compiling.target)?;
        let machine =
            machine.ok_or_else(|| refuse("the target `interp` has no kernels to explain"))?;
        let source = Source::read(&self.file)?;
        let program = read_program(&source, &self.reading.options())?;
        let explanation = match self.stepping.steps {
            Some(_) => {
                (self.stepping.step(&program)).and_then(|step| step.explain(machine, &settings))
            }
            None => program.explain(machine, &settings),
        };
        let explanation = explanation.map_err(Failure::within(&source))?;
        if let Some(path) = &self.svg {
            deliver(Some(path), &picture::svg(&explanation)?)?;
        }
        let text = match self.json {
            _ if only_picture => return Ok(()),
            true => serde_json::to_string_pretty(&explanation).expect("it is plain data") + "\n",
            false => explanation.to_string(),
        };
        deliver(None, &text)
    }
}
