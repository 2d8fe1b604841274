//! Halocline, a compiler for the stencils of weather and climate models.
//!
//! A [`Program`] is read from a [`Source`], compiled for a [`Target`], and run on a [`Case`]:
//!
//! ```no_run
//! use halocline::{Program, ReadOptions, Source, Target};
//!
//! let mut options = ReadOptions::default();
//! options.domain = Some([512, 512, 80]);
//! let program = Program::read(&Source::read("diffuse.stencil")?, &options)?;
//! let mut case = program.case()?;
//! program.compile(Target::Auto)?.run(&mut case)?;
//! case.write("results")?;
//! # Ok::<(), halocline::Diagnostic>(())
//! ```
//!
//! To add a pass, write a [`Pass`] with [`ir`] and [`stencil`], put it in a [`Registry`], and hand
//! that to [`cli::main_with`].

mod accuracy;
mod array;
mod bench;
mod cache;
mod case;
pub mod cli;
mod compile;
#[doc(hidden)]
pub mod embed;
mod emit;
mod explain;
mod fit;
mod fuzz;
mod hardware;
mod interpreter;
mod language;
mod library;
mod mpi;
#[cfg(test)]
mod mutation;
mod netcdf;
mod output;
mod plan;
mod program;
mod read;
mod record;
mod recording;
mod runtime;
mod schedule;
mod simulation;
mod source;
mod tune;

pub use halocline_dialects::{
    diagnostic::{Diagnostic, Place},
    geometry, ir, stencil,
};
pub use halocline_passes::manager::{Options, Pass, Registry};

pub use self::{
    case::{
        Case,
        binding::{Binding, Origins, Role},
    },
    program::{Executable, Program, Target},
    read::ReadOptions,
    source::Source,
};
