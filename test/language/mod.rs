//! The `.stencil` language, from its text to its results on every target.

// An array of one range is the shape of a field on one axis.
#![allow(clippy::single_range_in_vec_init)]

mod calls;
mod coverage;
mod errors;
mod experiment;
mod numbers;
mod programs;
mod regressions;
mod shapes;
mod sweeps;
mod temporaries;
