//! How much of a sweep's state a column needs at one time, if nothing else sees it.

use halocline_dialects::{
    geometry::Bounds,
    ir::Value,
    stencil::{Levels, State, Sweep},
};
use itertools::Itertools;

use super::{Touch, exposed, touches};

/// The part of a state that one column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Depth {
    /// The number of levels.
    pub levels: i64,
    /// Whether later levels take the places of earlier ones. Their number is then a power of two.
    pub wraps: bool,
    /// Their bytes.
    pub bytes: i64,
}

/// The outputs that are `unseen` outside the sweep and that it writes before it reads them, each
/// with its depth, the smallest first.
pub fn private_depths<'a>(
    sweep: Sweep<'a>,
    bounds: Bounds,
    unseen: impl Fn(Value<'a>) -> bool,
) -> Vec<(Value<'a>, Depth)> {
    let mut states = sweep.states();
    states.retain(|state| unseen(state.output));
    if states.is_empty() || sweep.is_coupled() {
        return Vec::new();
    }
    let mut by_state = touches(*sweep, bounds)
        .into_iter()
        .into_group_map_by(|touch| touch.reference.grid);
    let private = states.into_iter().filter_map(|state| {
        let own = by_state.remove(&state.parameter)?;
        let is_fresh = exposed(sweep, &own, state.parameter, None).is_empty();
        Some((
            state.output,
            depth(sweep, state, &own).filter(|_| is_fresh)?,
        ))
    });
    private.sorted_by_key(|(_, depth)| depth.bytes).collect()
}

fn depth<'a>(sweep: Sweep<'a>, state: State<'a>, touches: &[Touch<'a>]) -> Option<Depth> {
    let (grid, axis) = (state.output.grid(), sweep.axis());
    let is_own = (0..3).all(|other| other == axis || grid.axes.contains(other));
    let whole = grid
        .bounds
        .filter(|_| is_own && grid.data.is_empty())?
        .size()[axis];
    let ring = ring(sweep, touches).filter(|&levels| levels < whole);
    let levels = ring.unwrap_or(whole);
    Some(Depth {
        levels,
        wraps: ring.is_some(),
        bytes: levels.saturating_mul(grid.element.as_scalar()?.bytes() as i64),
    })
}

/// The size of a ring that holds every level near the current one, if the sweep never comes back.
fn ring<'a>(sweep: Sweep<'a>, touches: &[Touch<'a>]) -> Option<i64> {
    let run = |touch: &Touch<'a>| Levels::of(touch.op.ancestor_in(sweep.body())?);
    let runs: Vec<Levels> = touches.iter().map(run).dedup().collect::<Option<_>>()?;
    let goes = |backward: bool| {
        let keeps = |run: &Levels| run.is_backward() == backward || run.range().count() == 1;
        let follows = |(a, b): (&Levels, &Levels)| match backward {
            true => b.range().end <= a.range().start,
            false => a.range().end <= b.range().start,
        };
        runs.iter().all(keeps) && runs.iter().tuple_windows().all(follows)
    };
    let offsets = touches
        .iter()
        .map(|touch| Some(touch.reference.offset()?[sweep.axis()]));
    let (least, most) = offsets
        .collect::<Option<Vec<_>>>()?
        .into_iter()
        .minmax()
        .into_option()?;
    (goes(false) || goes(true)).then(|| ((most - least + 1) as u64).next_power_of_two() as i64)
}
