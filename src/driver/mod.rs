//! From a source and a request to a plan, and from a plan to a run.

pub mod cache;
pub mod embed;
pub mod hardware;
pub mod program;
pub mod read;
pub mod schedule;
pub mod simulation;
