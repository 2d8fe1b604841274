//! Passes that instrument a program, so that the interpreter can tell how far rounding may move its results.

pub mod add_noise;
pub mod take_magnitudes;

/// The roundings that each operation as written may stand for, in the two results that are compared.
const ROUNDINGS: f64 = 256.0;
