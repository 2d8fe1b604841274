//! Whether a result may leave points without a value.

use std::collections::HashSet;

use halocline_dialects::{ir::Value, stencil::Apply};

/// How often a result has a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fill {
    /// At every point.
    Full,
    /// At some points, perhaps.
    Partial,
    /// At none.
    Empty,
}

impl Fill {
    /// The fill of values in an apply's body, taken together. Plain numbers are full.
    pub fn of(values: &[Value]) -> Self {
        let (mut pending, mut seen) = (values.to_vec(), HashSet::new());
        let (mut full, mut empty) = (false, false);
        while let Some(value) = pending.pop() {
            match value
                .producer()
                .filter(|_| value.ty().result_element().is_some())
            {
                _ if !seen.insert(value) => {}
                Some(op) if op.is("scf.if") => {
                    pending.extend(
                        op.blocks()
                            .iter()
                            .map(|branch| branch.yielded()[value.position()]),
                    );
                }
                Some(op) if op.is("arith.select") => pending.extend(&op.operands()[1..]),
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

    /// The fill of a result of a load or a stage.
    pub fn of_temp(temp: Value) -> Self {
        Apply::defining(temp).map_or(Self::Full, |apply| {
            Self::of(&apply.returned()[temp.position()])
        })
    }
}
