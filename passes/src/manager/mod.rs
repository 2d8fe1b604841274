//! Named passes and pipelines of them, in which ours mix with upstream MLIR's.

mod pass;
mod registry;
mod text;

pub use pass::{Options, Pass};
pub(crate) use registry::Verify;
pub use registry::{Observer, Pipeline, Registry};
