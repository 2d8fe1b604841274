//! Privatisation of a sweep's states. A state that nothing outside the sweep uses needs no full
//! array: each column needs storage only for the levels that are live at once.

use std::ops::Range;

use halocline_core::geometry::Bounds;
use halocline_dialects::{
    ir::Value,
    stencil::{Levels, State, Sweep},
};
use itertools::Itertools;

use super::{AccessFootprint, access_footprints, upward_exposed};

/// The most levels of a state that are kept in registers.
const MAX_WINDOW: i64 = 8;

/// A state that can be privatised: only its sweep uses it, and it has no upward-exposed reads.
#[derive(Clone, Debug)]
pub struct Private<'a> {
    /// The sweep's result for this state, or the state's field in the `outs` form.
    pub output: Value<'a>,
    /// How long its elements stay live, which decides how they are stored.
    pub lifetime: Lifetime<'a>,
    /// The number of levels that each column must hold at once.
    pub levels: i64,
    /// The size of one element in bytes.
    pub element_bytes: i64,
    /// The range of offsets along the sweep's axis at which it is accessed; `None` if any is
    /// computed.
    pub offsets: Option<Range<i64>>,
}

/// How long the elements of a private state live.
#[derive(Clone, Debug, PartialEq)]
pub enum Lifetime<'a> {
    /// At most `MAX_WINDOW` levels are live, in a sliding window with one variable for each offset.
    Window {
        /// 1 if the window slides forward, and -1 if backward.
        direction: i64,
        /// Each `stencil.levels` in which the window slides, with the distance in levels from the
        /// window's previous position to its first level.
        slides: Vec<(Levels<'a>, i64)>,
    },
    /// Too many levels are live for a window, so a ring buffer holds them. Its size is a power of
    /// two.
    Ring,
    /// The whole column is kept, as when a backward pass reads what a forward pass wrote.
    Column {
        /// Whether the first loop over the state runs backward, so that the highest levels live
        /// longest.
        is_backward: bool,
    },
}

impl Private<'_> {
    /// The storage that one column needs, in bytes.
    pub fn bytes(&self) -> i64 {
        self.levels.saturating_mul(self.element_bytes)
    }

    /// Whether the state is held in a sliding window.
    pub fn is_window(&self) -> bool {
        matches!(self.lifetime, Lifetime::Window { .. })
    }
}

/// The states of a sweep that can be privatised, the smallest first. `unseen` says whether a
/// state's output is unused outside the sweep.
pub fn private_states<'a>(
    sweep: Sweep<'a>,
    bounds: Bounds,
    unseen: impl Fn(Value<'a>) -> bool,
) -> Vec<Private<'a>> {
    let mut states = sweep.states();
    states.retain(|state| unseen(state.output));
    if states.is_empty() || sweep.is_coupled() {
        return Vec::new();
    }
    let mut by_state = access_footprints(*sweep, bounds)
        .into_iter()
        .into_group_map_by(|access| access.reference.grid);
    let private = states.into_iter().filter_map(|state| {
        let own = by_state.remove(&state.parameter)?;
        let is_fresh = upward_exposed(sweep, &own, state.parameter, None).is_empty();
        classify(sweep, state, &own).filter(|_| is_fresh)
    });
    private.sorted_by_key(Private::bytes).collect()
}

fn classify<'a>(
    sweep: Sweep<'a>,
    state: State<'a>,
    footprints: &[AccessFootprint<'a>],
) -> Option<Private<'a>> {
    let (grid, axis) = (state.output.grid(), sweep.axis());
    let is_own = (0..3).all(|other| other == axis || grid.axes.contains(other));
    let whole = grid
        .bounds
        .filter(|_| is_own && grid.data.is_empty())?
        .size()[axis];
    let run = |access: &AccessFootprint<'a>| Levels::of(access.op.ancestor_in(sweep.body())?);
    let runs: Vec<Levels> = footprints.iter().map(run).dedup().collect::<Option<_>>()?;
    let offset = |access: &AccessFootprint| Some(access.reference.offset()?[axis]);
    let offsets: Option<Vec<i64>> = footprints.iter().map(offset).collect();
    let offsets = offsets.and_then(|all| all.into_iter().minmax().into_option());
    let offsets = offsets.map(|(least, most)| least..most + 1);

    let span = offsets.as_ref().map(|offsets| offsets.end - offsets.start);
    let sliding = match grid.axes.contains(axis) {
        true => [1, -1]
            .into_iter()
            .find_map(|direction| slide(&runs, direction)),
        false => slide(&[], 1),
    };
    let ring = |span: i64| (span as u64).next_power_of_two() as i64;
    let (lifetime, levels) = match span.zip(sliding) {
        Some((span, window)) if span <= MAX_WINDOW => (window, span),
        Some((span, _)) if ring(span) < whole => (Lifetime::Ring, ring(span)),
        _ => {
            let first = runs.iter().find(|run| run.range().count() > 1);
            let is_backward = first.is_some_and(|run| run.is_backward());
            (Lifetime::Column { is_backward }, whole)
        }
    };
    Some(Private {
        output: state.output,
        lifetime,
        levels,
        element_bytes: grid.element.as_scalar()?.bytes() as i64,
        offsets,
    })
}

/// The sliding window for a state that `runs` access, or `None` if they do not visit the levels
/// monotonically in `direction`.
fn slide<'a>(runs: &[Levels<'a>], direction: i64) -> Option<Lifetime<'a>> {
    let (mut slides, mut position) = (Vec::new(), None);
    for &run in runs {
        let Range { start, end } = run.range();
        let (first, last) = if direction > 0 {
            (start, end - 1)
        } else {
            (end - 1, start)
        };
        let distance = position.map_or(1, |position| direction * (first - position));
        match (first == last, distance) {
            (true, 0) => {}
            (true, 1..) => slides.push((run, distance)),
            (false, 1..) if run.direction() == direction => slides.push((run, distance)),
            _ => return None,
        }
        position = Some(last);
    }
    Some(Lifetime::Window { direction, slides })
}
