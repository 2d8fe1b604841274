//! Passes that decide, and write their decisions into the IR for the others to obey.

pub mod fusion;
pub mod keep;
pub mod keys;
pub mod pin;
pub mod schedule;
