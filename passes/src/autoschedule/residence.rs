//! Which levels of a sweep's private states stay on chip instead of going to main memory. A state
//! is private if nothing outside the sweep uses it.

use std::ops::Range;

use halocline_core::geometry::Bounds;
use halocline_dialects::{
    ir::{Value, ops::stencil},
    schedule::RESIDENT,
    stencil::Sweep,
};

use crate::analysis::{Lifetime, Private, private_states};

/// A private state that is on the chip, at least in part.
#[derive(Clone)]
pub struct Resident<'a> {
    /// The private state.
    pub state: Private<'a>,
    /// The range of levels that are on chip, or `None` if all are.
    pub part: Option<Range<i64>>,
}

impl Resident<'_> {
    /// The number of levels per column that are on chip.
    pub fn levels(&self) -> i64 {
        self.part
            .as_ref()
            .map_or(self.state.levels, |part| part.end - part.start)
    }
}

/// Whether a state's output, a result or a field, is used by nothing but its own sweep.
fn is_unseen(output: Value) -> bool {
    match output.ty().is_field() {
        true => {
            output.producer().is_some_and(|op| op.is(stencil::ALLOC)) && output.uses().len() == 1
        }
        false => !output.is_used(),
    }
}

/// The private states of a sweep, the smallest first.
pub fn private(sweep: Sweep<'_>, bounds: Bounds) -> Vec<Private<'_>> {
    private_states(sweep, bounds, is_unseen)
}

/// The bytes per column of each private state, except those that fit a sliding window of registers.
pub fn private_bytes(sweep: Sweep, bounds: Bounds) -> Vec<i64> {
    let columns = private(sweep, bounds)
        .into_iter()
        .filter(|state| !state.is_window());
    columns.map(|state| state.bytes()).collect()
}

/// The fields that a sweep in the `outs` form keeps wholly on chip, and so never writes to memory.
pub fn resident_fields(sweep: Sweep<'_>, bounds: Bounds) -> Vec<Value<'_>> {
    let whole = residents(sweep, bounds)
        .into_iter()
        .filter(|each| each.part.is_none());
    whole.map(|each| each.state.output).collect()
}

/// The private states that a sweep in the `outs` form keeps on chip: all sliding windows, and as
/// much of the others as fits in its `stencil.resident` bytes per column.
///
/// A column that does not fit keeps its longest-lived levels. The other levels are written just
/// before the sweep reverses and read just after, so they may still be in the cache.
pub fn residents(sweep: Sweep<'_>, bounds: Bounds) -> Vec<Resident<'_>> {
    let mut room = sweep.schedule().get(RESIDENT).unwrap_or(0);
    let all = private(sweep, bounds).into_iter();
    let (mut divisible, others): (Vec<_>, Vec<_>) = all.partition(|state| {
        matches!(state.lifetime, Lifetime::Column { .. }) && state.offsets.is_some()
    });
    let mut kept = Vec::new();
    for state in others {
        let bytes = if state.is_window() { 0 } else { state.bytes() };
        if bytes <= room {
            room -= bytes;
            kept.push(Resident { state, part: None });
        }
    }
    divisible.sort_by_key(|state| state.levels);
    let mut level_bytes: i64 = divisible.iter().map(|state| state.element_bytes).sum();
    let mut most = None;
    for state in divisible {
        let levels = most.unwrap_or(room / level_bytes).min(state.levels);
        (room, level_bytes) = (
            room - levels * state.element_bytes,
            level_bytes - state.element_bytes,
        );
        let whole = state
            .output
            .grid()
            .bounds
            .unwrap_or(bounds)
            .range(sweep.axis());
        let part = (levels < state.levels).then(|| match state.lifetime {
            Lifetime::Column { is_backward: true } => whole.end - levels..whole.end,
            _ => whole.start..whole.start + levels,
        });
        most = most.or(part.is_some().then_some(levels));
        kept.extend((levels > 0).then_some(Resident { state, part }));
    }
    kept
}
