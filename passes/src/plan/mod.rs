//! Passes that decide, and write their decisions into the IR for the others to obey.

mod choices;
mod cost;
pub mod fusion;
pub mod keep;
pub mod keys;
mod model;
pub mod pin;
mod rows;
pub mod schedule;
mod sweeps;
pub(crate) mod tiling;
pub mod trials;

pub use cost::{seconds, work_per_point};
pub use sweeps::resident_fields;

pub use crate::flow::Work;
