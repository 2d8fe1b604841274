//! The result of buffer assignment, as plain data: each temp's field, and the copies to insert.

use std::collections::HashMap;

use halocline_core::geometry::Bounds;
use halocline_dialects::ir::{Builder, Op, Value};

use crate::transform::splice::Produced;

/// A field that an apply writes one of its results to.
#[derive(Clone, Copy)]
pub struct Sink<'a> {
    pub temp: Value<'a>,
    pub field: Value<'a>,
    pub window: Bounds,
    pub content: Content,
}

/// What a sink receives from a result that may be empty (not stored) at some points.
#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    /// The result's values. Empty points are not written.
    Stored,
    /// The result's values, with zero at empty points.
    Filled,
    /// A boolean that is true where the result has a value.
    Mask,
}

impl Content {
    pub fn of<'a>(self, builder: Builder<'a>, result: Produced<'a>) -> Produced<'a> {
        match self {
            Self::Stored => result,
            Self::Filled => result.value.into(),
            Self::Mask => result.presence.flag(builder).into(),
        }
    }
}

/// A copy of `window` from one field to another, or a fill with zeros. It becomes a kernel.
#[derive(Clone, Copy)]
pub struct FieldCopy<'a> {
    /// The field to read; without one, zeros are written.
    pub from: Option<Value<'a>>,
    pub to: Value<'a>,
    pub window: Bounds,
    /// A boolean field that is true at the points to copy. Without one, all are copied.
    pub mask: Option<Value<'a>>,
}

/// The fields assigned to the temps of a function, and the copies between them.
#[derive(Default)]
pub struct Placement<'a> {
    pub(super) buffers: HashMap<Value<'a>, Value<'a>>,
    pub(super) sinks: HashMap<Value<'a>, Vec<Sink<'a>>>,
    pub(super) copies: HashMap<Op<'a>, Vec<FieldCopy<'a>>>,
}

impl<'a> Placement<'a> {
    /// The field that stages read `temp` from; none if no point reads it.
    pub fn buffer(&self, temp: Value<'a>) -> Option<Value<'a>> {
        self.buffers.get(&temp).copied()
    }

    /// The fields that an apply writes its result `temp` to.
    pub fn sinks(&self, temp: Value<'a>) -> Vec<Sink<'a>> {
        self.sinks.get(&temp).cloned().unwrap_or_default()
    }

    /// The copies to insert before `op`.
    pub fn copies_before(&self, op: Op<'a>) -> Vec<FieldCopy<'a>> {
        self.copies.get(&op).cloned().unwrap_or_default()
    }
}
