//! Kernel rewrites that rely on NVIDIA's instructions and on the behaviour of its assembler.

pub(crate) mod addresses;
pub(super) mod approximations;
pub(crate) mod cold;
pub(crate) mod divisions;
mod subroutines;
