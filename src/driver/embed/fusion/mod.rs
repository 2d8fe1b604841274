//! Fuses a caller's calls across stencils: a [`Queue`] defers them, and plans them together.
//!
//! The deferred calls form a `sequence`, whose `arrays` are found from the caller's views. `liveness`
//! finds the stores that nothing reads. `partition` cuts the sequence into `group`s, each of which
//! is compiled as one program, and `linked` joins their plans, to launch them together. A long
//! sequence does all that in `windows`.

mod arrays;
pub(crate) mod callee;
pub(crate) mod draft;
pub(crate) mod group;
mod issue;
pub(crate) mod linked;
mod liveness;
pub(crate) mod partition;
mod queue;
pub(crate) mod sequence;
pub(crate) mod windows;

pub(super) use self::windows::forget_sequences;
pub use self::{
    issue::Issue,
    queue::{Accepted, Amount, Deferral, Queue},
};
