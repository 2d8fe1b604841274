//! Named passes and pipelines of them, in which ours mix with upstream MLIR's.

mod pass;
mod registry;
mod text;

pub use pass::{Options, Pass};
pub use registry::{Observer, Pipeline, Registry};
