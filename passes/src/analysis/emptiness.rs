//! Whether a result may have empty points: those to which `stencil.store_result` gives no value.

use std::collections::HashSet;

use halocline_dialects::{
    ir::{
        Value,
        ops::{arith, scf},
    },
    stencil::Apply,
};

/// At how many of its points a result has a value, as opposed to being empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fill {
    /// Every point has a value.
    Full,
    /// Some points may have a value, and others may be empty.
    Partial,
    /// Every point is empty.
    Empty,
}

impl Fill {
    /// The joint fill of `values` in an apply's body. A value of a scalar type, as opposed to
    /// `!stencil.result`, is always full.
    pub fn of(values: &[Value]) -> Self {
        let (mut pending, mut seen) = (values.to_vec(), HashSet::new());
        let (mut full, mut empty) = (false, false);
        while let Some(value) = pending.pop() {
            match value
                .producer()
                .filter(|_| value.ty().result_element().is_some())
            {
                _ if !seen.insert(value) => {}
                Some(op) if op.is(scf::IF) => {
                    pending.extend(
                        op.blocks()
                            .iter()
                            .map(|branch| branch.yielded()[value.position()]),
                    );
                }
                Some(op) if op.is(arith::SELECT) => pending.extend(&op.operands()[1..]),
                Some(op) if op.operands().is_empty() => empty = true,
                _ => full = true,
            }
        }
        match (full, empty) {
            (_, false) => Self::Full,
            (true, true) => Self::Partial,
            (false, true) => Self::Empty,
        }
    }

    /// The fill of a temp that a load or a stage defines. Only an apply can leave points empty.
    pub fn of_temp(temp: Value) -> Self {
        Apply::defining(temp).map_or(Self::Full, |apply| {
            Self::of(&apply.returned()[temp.position()])
        })
    }
}
