//! What measures, searches, explains and tests the compiler's work.

pub mod bench;
pub mod explain;
pub mod fit;
pub mod fuzz;
#[cfg(test)]
mod mutation;
pub mod profile;
pub mod recording;
pub mod tune;
