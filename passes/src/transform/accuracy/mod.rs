//! Passes that instrument a program, so that the interpreter can measure how far rounding may move
//! its results.

pub mod add_noise;
pub mod take_magnitudes;

/// The error allowed for each source operation, in unit roundoffs. It covers the roundings of both
/// results that are compared.
const ROUNDINGS: f64 = 256.0;
