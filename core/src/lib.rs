//! The plain data that all of Halocline shares. This crate knows nothing of MLIR.
//!
//! Only what the `halocline` crate re-exports from it is stable.

pub mod array;
pub mod diagnostic;
pub mod element;
pub mod fitting;
pub mod geometry;
pub mod layout;
pub mod os;
pub mod plan;
pub mod signature;
pub mod source;
pub mod subdomain;
pub mod target;
