//! Lowering for CPUs: parallel loops are vectorised, and then outlined into functions whose tasks
//! the runtime divides among threads.

pub(crate) mod outline;
pub(crate) mod vector;
