//! The `.stencil` language, from its text to its results on every target.

mod coverage;
mod errors;
mod experiment;
mod numbers;
mod programs;
mod regressions;
mod shapes;
mod sweeps;
