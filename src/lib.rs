//! Halocline, a compiler for the stencils of weather and climate models.

mod array;
mod bench;
pub mod cli;
mod compile;
mod emit;
mod language;
mod output;
mod plan;
mod read;
mod runtime;
mod source;

pub use halocline_dialects::{
    diagnostic::{Diagnostic, Place},
    geometry, ir, stencil,
};
pub use halocline_passes::manager::{Options, Pass, Registry};

pub use self::{read::ReadOptions, source::Source};
