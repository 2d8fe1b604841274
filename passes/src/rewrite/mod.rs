//! Rewrites within the stencil level, one pass a file.

pub mod pin_fields;
pub mod shape_inference;
