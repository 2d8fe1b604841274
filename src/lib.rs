//! Halocline, a compiler for the stencils of weather and climate models.

mod array;
pub mod cli;
mod output;
mod read;
mod source;

pub use halocline_dialects::{
    diagnostic::{Diagnostic, Place},
    geometry, ir, stencil,
};
pub use halocline_passes::manager::{Options, Pass, Registry};

pub use self::{read::ReadOptions, source::Source};
