//! Lowerings: passes that lead from one level to the next.

pub(crate) mod bufferize;
pub mod kernel;
pub(crate) mod loops;
pub mod spirv;
pub(crate) mod vector;
