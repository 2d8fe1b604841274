//! From a source and a request to a plan, and from a plan to a run.

pub mod cache;
pub mod device;
pub mod embed;
pub mod hardware;
mod library;
pub mod program;
pub mod read;
pub mod request;
pub mod schedule;
pub mod simulation;
pub mod tunings;
