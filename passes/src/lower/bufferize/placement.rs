//! The memory of each temp, and the copies that remain, as plain data.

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

/// What is written of a result that may be empty.
#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    /// Its values, and nothing where it is empty.
    Stored,
    /// Its values, and zero where it is empty.
    Filled,
    /// Whether it has a value.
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

/// A kernel that only moves values.
#[derive(Clone, Copy)]
pub struct FieldCopy<'a> {
    /// The field to read; without one, zeros are written.
    pub from: Option<Value<'a>>,
    pub to: Value<'a>,
    pub window: Bounds,
    /// A field that tells which points to copy.
    pub mask: Option<Value<'a>>,
}

/// Where each temp of a function lives.
#[derive(Default)]
pub struct Placement<'a> {
    pub(super) homes: HashMap<Value<'a>, Value<'a>>,
    pub(super) sinks: HashMap<Value<'a>, Vec<Sink<'a>>>,
    pub(super) copies: HashMap<Op<'a>, Vec<FieldCopy<'a>>>,
}

impl<'a> Placement<'a> {
    /// The field that stages read `temp` from; none if no point reads it.
    pub fn home(&self, temp: Value<'a>) -> Option<Value<'a>> {
        self.homes.get(&temp).copied()
    }

    /// The fields that an apply writes its result `temp` to.
    pub fn sinks(&self, temp: Value<'a>) -> Vec<Sink<'a>> {
        self.sinks.get(&temp).cloned().unwrap_or_default()
    }

    /// The copies that must run before `op` would have.
    pub fn copies_before(&self, op: Op<'a>) -> Vec<FieldCopy<'a>> {
        self.copies.get(&op).cloned().unwrap_or_default()
    }
}
