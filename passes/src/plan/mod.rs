//! Passes that decide, and write their decisions into the IR for the others to obey.

pub mod choices;
mod cost;
pub mod fusion;
pub mod keep;
pub mod keys;
mod model;
pub mod pin;
pub mod schedule;
pub mod tiling;

pub use cost::Cost;

pub use crate::flow::Work;
