//! Passes that build a time block: several steps of a simulation as one function.

pub mod double_buffer;
pub mod drop_stores;
pub mod repeat;
pub mod set_steps;
pub mod speculate_reads;
