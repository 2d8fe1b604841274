//! The Open Earth Compiler's own passes, with its names and options.

pub(crate) mod combine_to_ifelse;
pub mod domain_split;
pub(crate) mod inlining;
pub(crate) mod peeling;
pub(crate) mod shape_overlap;
pub(crate) mod storage_materialization;
pub(crate) mod unrolling;
