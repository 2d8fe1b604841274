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

pub mod cli;
mod codegen;
mod driver;
mod frontend;
mod interpreter;
mod io;
mod mpi;
mod runtime;
mod tools;

pub use halocline_core::{
    diagnostic::{Diagnostic, Place},
    geometry,
    source::Source,
};
pub use halocline_dialects::{ir, stencil};
pub use halocline_passes::manager::{Options, Pass, Registry};

#[doc(hidden)]
pub use self::driver::embed;
pub use crate::{
    driver::{
        program::{Executable, Program, Target},
        read::ReadOptions,
    },
    io::case::{
        Case,
        binding::{Binding, Origins, Role},
    },
};
