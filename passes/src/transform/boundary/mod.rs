//! The passes on `stencil.boundary`.
//!
//! The operation stands from the front end until `stencil-lower-boundaries` makes it an apply. Before
//! that, the other passes here remove those that they can, since a boundary needs its operand in memory.

pub mod fold;
pub mod hoist_wraps;
pub mod lower;
pub mod raise;
pub mod read_halos;
mod wrap;
