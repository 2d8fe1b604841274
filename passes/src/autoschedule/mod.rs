//! The autoscheduler: passes that make decisions, and write them into the IR as schedule keys for
//! the transformations and lowerings to obey.

pub(crate) mod batches;
mod choices;
pub(crate) mod cold;
mod cost;
pub mod cpu;
mod features;
pub(crate) mod fusion;
mod gpu;
pub(crate) mod launches;
pub(crate) mod lowering;
pub mod model;
mod operations;
pub mod pin;
mod residence;
mod rows;
pub(crate) mod schedule;
pub mod sliding;
mod sweeps;
pub mod trials;

pub use cost::{Workload, predict, runs, work_per_point};
pub use operations::compulsory_operations;
pub use residence::{Resident, resident_fields, residents};
