//! Which levels of a sweep's private states stay on the chip.

use std::ops::Range;

use halocline_core::geometry::Bounds;
use halocline_dialects::{ir::Value, schedule::RESIDENT, stencil::Sweep};

use crate::analysis::{Lifetime, Private, private_states};

/// A private state that is on the chip, at least in part.
#[derive(Clone)]
pub struct Resident<'a> {
    /// The state.
    pub state: Private<'a>,
    /// If only some of its levels are, which.
    pub part: Option<Range<i64>>,
}

impl Resident<'_> {
    /// The levels of one column that are on the chip.
    pub fn levels(&self) -> i64 {
        self.part
            .as_ref()
            .map_or(self.state.levels, |part| part.end - part.start)
    }
}

/// Whether nothing but its sweep sees a state, be it a result or a field.
fn is_unseen(output: Value) -> bool {
    match output.ty().is_field() {
        true => {
            output.producer().is_some_and(|op| op.is("stencil.alloc")) && output.uses().len() == 1
        }
        false => !output.is_used(),
    }
}

/// The states that nothing else sees.
pub fn private(sweep: Sweep<'_>, bounds: Bounds) -> Vec<Private<'_>> {
    private_states(sweep, bounds, is_unseen)
}

/// For each state that nothing else sees and that registers cannot hold, the bytes of a column.
pub fn private_bytes(sweep: Sweep, bounds: Bounds) -> Vec<i64> {
    let columns = private(sweep, bounds)
        .into_iter()
        .filter(|state| !state.is_window());
    columns.map(|state| state.bytes()).collect()
}

/// The fields of which a sweep in the `outs` form keeps nothing in main memory.
pub fn resident_fields(sweep: Sweep<'_>, bounds: Bounds) -> Vec<Value<'_>> {
    let whole = residents(sweep, bounds)
        .into_iter()
        .filter(|each| each.part.is_none());
    whole.map(|each| each.state.output).collect()
}

/// What a sweep in the `outs` form keeps on the chip: all windows, and as much of the other private
/// states as its `stencil.resident` has room for.
///
/// Columns that do not fit keep the levels that live longest. The others are written just before
/// the sweep turns and read just after, so that the cache may still have them.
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
