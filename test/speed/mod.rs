//! What makes kernels fast changes no result. Nothing here is timed.

mod branches;
mod divisions;
mod registers;
mod rows;
mod sectors;
mod sweeps;
mod teams;
mod tuning;

const AS_ON_A_GPU: &str = "--pass-pipeline=stencil-optimize{target=cuda}";
