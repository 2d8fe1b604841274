//! Lowerings: passes that lead from one level to the next.

pub(crate) mod bufferize;
pub(crate) mod cpu;
pub mod gpu;
pub mod kernel;
pub(crate) mod llvm;
pub(crate) mod loops;
pub(crate) mod nvvm;
pub mod spirv;
