//! Halocline's stencil dialect, on a safe face of melior.
//!
//! This crate knows what the ops are and mean, and nothing of passes or targets. Only what the
//! `halocline` crate re-exports from it is stable.

pub mod ir;
pub mod math;
pub mod schedule;
pub mod stencil;
