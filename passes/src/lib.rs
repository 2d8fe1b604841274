//! Halocline's analyses, rewrites and lowerings. [`pipeline`] puts them in order.
//!
//! This crate maps IR to IR: it reads no files and runs no code. Only what the `halocline` crate
//! re-exports from it is stable.

pub mod analysis;
pub mod autoschedule;
pub mod decisions;
pub mod lower;
pub mod manager;
pub mod pipeline;
mod simplify;
pub mod transform;
