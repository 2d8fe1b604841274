//! A safe, typed face of melior.
//!
//! melior lets safe code keep an operation past its erasure. Here every handle borrows from a
//! [`Module`] or lives for one call of a pattern, and erasing waits until that call has returned.

mod attribute;
mod builder;
pub(crate) mod ffi;
mod handle;
mod module;
mod parsable;
mod rewrite;
mod types;
mod upstream;

pub use attribute::Attribute;
pub use builder::{Builder, OpBuilder};
pub use halocline_core::{element::Scalar, layout::Memref};
pub use handle::{Block, Location, Op, Use, Value};
pub use module::{Module, is_upstream_pass};
pub(crate) use rewrite::catch_panic;
pub use rewrite::{OrDecline, Outcome, Pattern, Refusal, Rewriter, require};
pub use types::{Context, Type};
pub use upstream::{Comparison, Function};

/// melior's conversion of `value`, if it `fits`. A failing one prints the value, which is slow.
fn narrow<T: TryFrom<U>, U>(fits: bool, value: U) -> Option<T> {
    fits.then(|| T::try_from(value).ok())?
}
