//! Passes that decide, and write their decisions into the IR for the others to obey.

pub mod calls;
mod choices;
mod cost;
pub mod fusion;
pub mod hardware;
pub mod keep;
pub mod keys;
pub mod launches;
pub mod model;
pub mod pin;
pub(crate) mod rows;
mod residence;
pub mod schedule;
mod sketch;
pub mod strips;
mod sweeps;
pub(crate) mod tiling;
pub mod trials;

pub use cost::{Workload, predict, runs, work_per_point};
pub use residence::{Resident, resident_fields, residents};

pub use crate::flow::Work;
