//! Halocline's stencil dialect, built on a safe wrapper around melior.
//!
//! This crate defines the operations and their semantics, and knows nothing of passes or targets.
//! Only what the `halocline` crate re-exports from it is stable.

pub mod ir;
pub mod math;
pub mod schedule;
pub mod stencil;
