//! Analyses: plain functions from IR to plain data.

mod signature;

pub use signature::{FieldParameter, Parameter, Signature};
