//! `halocline compile`: prints a program at one level, or makes a library of several.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use halocline_dialects::diagnostic::Diagnostic;
use halocline_passes::{
    manager::Registry,
    pipeline::{Level, Machine},
};

use super::{
    Failure, Outcome,
    arguments::{Compiling, Layout, Reading},
    deliver,
    library::{self, Packaging},
    read_program,
};
use crate::{Source, Target, compile::Form, runtime::Device};

/// Compile a program and print it at one level, or make a library
#[derive(Args)]
pub struct Compile {
    /// The program, in `.stencil` or `.mlir`; `-` is standard input. A library takes several
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The level to print
    #[arg(long)]
    emit: Emit,
    /// Write to this file, not to standard output
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// How the fields lie in memory
    #[arg(
        long,
        default_value = "padded",
        default_value_if("emit", "library", "fortran")
    )]
    layout: Layout,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    compiling: Compiling,
    #[command(flatten)]
    packaging: Packaging,
}

#[derive(Clone, Copy, ValueEnum)]
enum Emit {
    /// The stencil dialect, optimised
    Stencil,
    /// Parallel loops over memrefs
    Loops,
    /// GPU kernels and their launches
    Gpu,
    /// The kernels in LLVM IR
    Llvm,
    /// The kernels in PTX; this needs no GPU
    Ptx,
    /// The PTX with its buffers and launches, in JSON
    Plan,
    /// An archive with its header, Fortran module and CMake package, in the folder that `-o` names
    Library,
}

impl Compile {
    pub fn execute(&self, registry: &Registry) -> Outcome {
        let mut settings = self.compiling.settings(registry)?;
        self.check_usage()?;
        let machine = self.machine()?;
        if machine == Some(Machine::Cuda) && settings.arch.is_none() {
            settings.arch = Device::cuda_arch();
        }
        let form = match self.emit {
            Emit::Stencil => Form::Mlir(Level::Stencil),
            Emit::Loops => Form::Mlir(Level::Loops),
            Emit::Gpu => Form::Mlir(Level::Kernels),
            Emit::Llvm => Form::Llvm,
            Emit::Ptx => Form::Ptx,
            Emit::Plan => Form::Plan,
            Emit::Library => {
                let programs = (&self.files[..], &self.reading.options());
                let folder = self.output.as_deref();
                return self.packaging.write(programs, (machine, &settings), folder);
            }
        };
        let source = Source::read(&self.files[0])?;
        let program = read_program(&source, &self.reading.options())?;
        settings.layouts = self.layout.of(program.signature());
        let text = program
            .text(machine, &settings, form)
            .map_err(Failure::within(&source))?;
        deliver(self.output.as_deref(), &text)
    }

    fn check_usage(&self) -> Outcome {
        let reason = match self.emit {
            Emit::Library if self.layout == Layout::Fortran => return Ok(()),
            Emit::Library => "a library's arrays have the layout `fortran`",
            _ if self.files.len() == 1 && !self.packaging.is_asked_for() => return Ok(()),
            _ => "several files, `--name`, `--halo` and `--cpu-arch` need `--emit library`",
        };
        Err(Failure::usage(Diagnostic::new(reason)))
    }

    /// What to compile for; the interpreter is no machine.
    fn machine(&self) -> Outcome<Option<Machine>> {
        if matches!(self.emit, Emit::Library) {
            return library::machine(self.compiling.target).map(Some);
        }
        let refuse = |reason| Err(Failure::usage(Diagnostic::new(reason)));
        match (self.compiling.target, self.emit) {
            (Target::Cuda, _) | (Target::Auto, Emit::Gpu | Emit::Ptx | Emit::Plan) => {
                Ok(Some(Machine::Cuda))
            }
            (Target::Interp, Emit::Stencil) => Ok(None),
            (Target::Interp, _) => refuse("the target `interp` has only `--emit stencil`"),
            (_, Emit::Gpu | Emit::Ptx) => refuse("`--emit gpu` and `ptx` need the target `cuda`"),
            (_, Emit::Plan) => refuse("`--emit plan` needs the target `cuda`"),
            _ => Ok(self.compiling.device()?.map(|device| device.machine())),
        }
    }
}
