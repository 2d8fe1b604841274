//! Dependence analysis between the runs (`stencil.levels` loops) of a sweep: how many iterations a
//! run must lag behind an earlier one when the two are fused.

use std::{collections::HashMap, ops::Range};

use halocline_core::geometry::{Bounds, FAR};
use halocline_dialects::{
    ir::Value,
    stencil::{Levels, Sweep},
};
use itertools::{Itertools, iproduct};

use crate::analysis::{Memory, Origins, access_footprints, overlap, stored_to};

/// A dependence through at most this many levels is treated as a boundary case, and is ignored when
/// choosing the steady-state lag.
const BOUNDARY_ELEMENTS: i64 = 2;

/// One `stencil.levels` of a sweep, with its accesses to each state.
pub struct Run<'a> {
    pub levels: Levels<'a>,
    /// The accesses, keyed by the body's argument for the state.
    accesses: HashMap<Value<'a>, Vec<Access>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Access {
    kind: AccessKind,
    place: Place,
    /// The levels at which the access runs.
    levels: Range<i64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum AccessKind {
    Read,
    Write,
    /// A read of the field that the state will be stored to. If all such reads come before the
    /// state's writes, the field can be updated in place.
    ReadOld,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    /// A constant offset from the current level.
    Offset(i64),
    /// The one element that a state without the sweep's axis has in each column.
    Flat,
    Computed,
}

/// The number of iterations by which a later run must lag behind an earlier one. `least` is the
/// smallest lag that satisfies every dependence.
#[derive(Clone, Copy)]
pub struct Lag {
    pub least: i64,
    /// The lag that the steady-state dependences require, ignoring those at the boundaries; `None`
    /// if there are no others.
    pub steady: Option<i64>,
}

impl Access {
    fn elements(&self) -> Range<i64> {
        match self.place {
            Place::Offset(offset) => self.levels.start + offset..self.levels.end + offset,
            Place::Flat | Place::Computed => -FAR..FAR,
        }
    }

    fn conflicts_with(&self, later: &Self) -> bool {
        let is_ordered = match (self.kind, later.kind) {
            (AccessKind::Write, AccessKind::ReadOld) => false,
            (first, second) => first == AccessKind::Write || second == AccessKind::Write,
        };
        is_ordered && overlap(&self.elements(), &later.elements())
    }

    fn lag(&self, later: &Self, direction: i64) -> Lag {
        let (least, is_steady) = match (self.place, later.place) {
            (Place::Offset(first), Place::Offset(second)) => {
                let (a, b) = (self.elements(), later.elements());
                let common = a.end.min(b.end) - a.start.max(b.start);
                (direction * (second - first), common > BOUNDARY_ELEMENTS)
            }
            (Place::Flat, Place::Flat) if direction > 0 => {
                (self.levels.end - 1 - later.levels.start, false)
            }
            (Place::Flat, Place::Flat) => (later.levels.end - 1 - self.levels.start, false),
            _ => (FAR, false),
        };
        let steady = is_steady.then_some(least);
        Lag { least, steady }
    }
}

impl<'a> Run<'a> {
    /// The non-empty runs of a sweep, in program order.
    pub fn all_of(sweep: Sweep<'a>) -> Vec<Self> {
        let (axis, inputs, states) = (sweep.axis(), sweep.inputs(), sweep.states());
        let targets = states.iter().flat_map(|state| {
            let fields = stored_to(state.output).into_iter();
            fields.map(|field| (field, state.parameter))
        });
        let (targets, mut origins) = (targets.collect_vec(), Origins::along(axis));
        let mut accesses = HashMap::<Levels, HashMap<Value, Vec<Access>>>::new();
        for access in access_footprints(*sweep, Bounds::EVERYWHERE) {
            let run = access.op.ancestor_in(sweep.body()).and_then(Levels::of);
            let Some((run, points)) = run.zip(access.points.hull()) else {
                continue;
            };
            let mut note = |state: Value<'a>, kind, offset: Option<i64>| {
                let place = match state.grid().axes.contains(axis) {
                    true => offset.map_or(Place::Computed, Place::Offset),
                    false => Place::Flat,
                };
                let levels = points.range(axis);
                let access = Access {
                    kind,
                    place,
                    levels,
                };
                let known = accesses.entry(run).or_default().entry(state).or_default();
                if !known.contains(&access) {
                    known.push(access);
                }
            };
            let reference = &access.reference;
            let Some(&input) = inputs.get(reference.grid.position()) else {
                let kind = reference
                    .written
                    .map_or(AccessKind::Read, |_| AccessKind::Write);
                note(
                    reference.grid,
                    kind,
                    reference.offset().map(|offset| offset[axis]),
                );
                continue;
            };
            for (field, offsets) in origins.of_read(input, reference) {
                let field = Memory::of(field);
                for (_, state) in targets.iter().filter(|target| target.0 == field) {
                    note(*state, AccessKind::ReadOld, Some(offsets.start));
                    note(*state, AccessKind::ReadOld, Some(offsets.end - 1));
                }
            }
        }
        let runs = sweep.levels().into_iter();
        runs.filter(|levels| !levels.range().is_empty())
            .map(|levels| Self {
                levels,
                accesses: accesses.remove(&levels).unwrap_or_default(),
            })
            .collect()
    }

    /// The number of levels in the run.
    pub fn depth(&self) -> i64 {
        self.levels.range().end - self.levels.range().start
    }

    /// Whether the run is *flat*: it has one level and accesses only states without the sweep's
    /// axis, so it is not tied to any iteration of a fused loop.
    pub fn is_flat(&self) -> bool {
        let mut all = self.accesses.values().flatten();
        self.depth() == 1 && all.all(|access| access.place == Place::Flat)
    }

    /// Whether the run has no loop-carried dependence, so that it may go in either direction.
    pub fn is_parallel(&self) -> bool {
        let is_carried = |(a, b): (&Access, &Access)| {
            a.conflicts_with(b) && !(a.place == b.place && matches!(a.place, Place::Offset(_)))
        };
        let mut pairs = self.accesses.values().flat_map(|own| iproduct!(own, own));
        self.depth() == 1 || !pairs.any(is_carried)
    }

    /// How far `later` must lag behind this run in a loop that goes in `direction` (1 or -1);
    /// `None` if the two are independent.
    pub fn lag(&self, later: &Self, direction: i64) -> Option<Lag> {
        let common = later.accesses.iter();
        let common = common.filter_map(|(state, second)| Some((self.accesses.get(state)?, second)));
        let pairs = common.flat_map(|(first, second)| iproduct!(first, second));
        let conflicts = pairs.filter(|(first, second)| first.conflicts_with(second));
        let lags = conflicts.map(|(first, second)| first.lag(second, direction));
        lags.reduce(|a, b| Lag {
            least: a.least.max(b.least),
            steady: a.steady.max(b.steady),
        })
    }
}
