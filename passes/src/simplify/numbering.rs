//! Value numbering: finds an earlier value, in the same or an enclosing block, that an operation
//! recomputes.
//!
//! Unlike upstream's `cse`, it knows that a sweep's states do not alias, so it can forward a write
//! to a later read:
//!
//! ```text
//! write %x, %t[0]; write %y, %q[0]; %z = access %t[0]   ⇒   %z is %x
//! ```

use std::collections::HashMap;

use halocline_core::geometry::Point;
use halocline_dialects::{
    ir::{Op, Value, ops::stencil},
    stencil::{Reference, Stage, Sweep},
};

use super::{operator::is_arithmetic, scoped::Scoped};

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key<'a> {
    /// An operation's name, attributes and type, and its operands.
    Pure(Vec<usize>, Vec<Value<'a>>),
    /// An element of a state, with the version of the state.
    Element(Value<'a>, Point, usize),
}

/// The values that are available at one place in a stage.
pub struct Numbering<'a> {
    values: Scoped<Key<'a>, Value<'a>>,
    /// A version number for each state that aliases nothing. It increases whenever the state may
    /// change.
    versions: HashMap<Value<'a>, usize>,
    axis: usize,
}

impl<'a> Numbering<'a> {
    pub fn new(stage: Stage<'a>) -> Self {
        let sweep = Sweep::of(*stage).filter(|sweep| !sweep.writes_fields());
        let states = sweep.into_iter().flat_map(Sweep::states);
        Self {
            values: Scoped::default(),
            versions: states.map(|state| (state.parameter, 0)).collect(),
            axis: sweep.map_or(0, Sweep::axis),
        }
    }

    /// Records `op`, the next operation in program order. Returns an earlier value equal to its
    /// result, if there is one.
    pub fn visit(&mut self, op: Op<'a>) -> Option<Value<'a>> {
        let key = match Reference::of(op).filter(|each| each.grid.ty().is_field()) {
            Some(reference) => {
                let version = self.versions.get_mut(&reference.grid)?;
                *version += usize::from(reference.written.is_some());
                let is_own = reference.data.is_empty() && reference.stays_in_column(self.axis);
                let offset = reference.offset().filter(|_| is_own)?;
                let key = Key::Element(reference.grid, offset, *version);
                if let Some(written) = reference.written {
                    self.values.set(key, written);
                    return None;
                }
                key
            }
            None if is_arithmetic(op) || op.is(stencil::ACCESS) || op.is(stencil::INDEX) => {
                Key::Pure(op.likeness(), op.operands())
            }
            None => return None,
        };
        let earlier = self.values.get(&key);
        if earlier.is_none() {
            self.values.set(key, op.result(0));
        }
        earlier
    }

    /// Invalidates the known contents of all states, as is needed around a block that may run
    /// repeatedly.
    pub fn forget_states(&mut self) {
        self.versions.values_mut().for_each(|version| *version += 1);
    }

    pub fn enter(&self) -> usize {
        self.values.enter()
    }

    pub fn leave(&mut self, mark: usize) {
        self.values.leave(mark);
    }
}
