//! How much of a sweep's state a column needs at one time, if nothing else sees it.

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

/// A state that only its sweep sees, and that it writes before it reads.
#[derive(Clone, Debug)]
pub struct Private<'a> {
    /// The result that it ends as, or the field that it is.
    pub output: Value<'a>,
    /// How long its elements live.
    pub lifetime: Lifetime<'a>,
    /// The levels that one column holds.
    pub levels: i64,
    /// The bytes of one level.
    pub element_bytes: i64,
    /// The offsets along the sweep at which it is read and written, if all are fixed.
    pub offsets: Option<Range<i64>>,
}

/// How long the elements of a private state live.
#[derive(Clone, Debug, PartialEq)]
pub enum Lifetime<'a> {
    /// For a few levels: a sliding window of variables, one for each offset, holds them.
    Window {
        /// 1 if it slides forward, and -1 if backward.
        direction: i64,
        /// The runs in which it slides, each with the levels from the window's last position to
        /// the run's first level.
        slides: Vec<(Levels<'a>, i64)>,
    },
    /// For more: later levels take the places of earlier ones. Their number is a power of two.
    Ring,
    /// Until the sweep comes back.
    Column {
        /// Whether its first run is backward, so that its highest levels live longest.
        is_backward: bool,
    },
}

impl Private<'_> {
    /// The bytes of one column.
    pub fn bytes(&self) -> i64 {
        self.levels.saturating_mul(self.element_bytes)
    }

    /// Whether it lives in a sliding window.
    pub fn is_window(&self) -> bool {
        matches!(self.lifetime, Lifetime::Window { .. })
    }
}

/// The private states among those that are `unseen` outside the sweep, the smallest first.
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

/// The window that follows `runs`, if they never turn against `direction`.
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
