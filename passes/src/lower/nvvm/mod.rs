//! Rewrites of kernels that count on NVIDIA's instructions and on its assembler.

pub(crate) mod addresses;
pub(super) mod approximations;
pub(crate) mod divisions;
mod subroutines;
