//! Lowerings: passes that lead from one level to the next.

pub mod kernel;
