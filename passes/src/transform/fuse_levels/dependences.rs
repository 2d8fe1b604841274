//! How far one run of levels must stay behind another.

use std::{collections::HashMap, ops::Range};

use halocline_core::geometry::{Bounds, FAR};
use halocline_dialects::{
    ir::Value,
    stencil::{Levels, Sweep},
};
use itertools::{Itertools, iproduct};

use crate::analysis::{Memory, Origins, access_footprints, overlap, stored_to};

/// A dependence through so few elements is at a boundary, and says nothing of the steady state.
const BOUNDARY_ELEMENTS: i64 = 2;

/// A run of levels, and what it does to each state.
pub struct Run<'a> {
    pub levels: Levels<'a>,
    /// By the argument that stands for the state.
    accesses: HashMap<Value<'a>, Vec<Access>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Access {
    kind: AccessKind,
    place: Place,
    /// The levels at which it happens.
    levels: Range<i64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum AccessKind {
    Read,
    Write,
    /// A read of the field that the state will be stored to. If all those come before the state's
    /// writes, the field can be updated in place.
    ReadOld,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    /// So many levels from the point.
    Offset(i64),
    /// The one element that a state without the sweep's axis has in each column.
    Flat,
    Computed,
}

/// The iterations by which a later run must be delayed against an earlier one.
#[derive(Clone, Copy)]
pub struct Lag {
    pub least: i64,
    /// The same for the dependences that hold at most levels, if there are any.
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
    /// The runs of a sweep that have levels, in order.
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

    /// The number of its levels.
    pub fn depth(&self) -> i64 {
        self.levels.range().end - self.levels.range().start
    }

    /// Whether it has one level and touches only states that have none, so that it may run any time.
    pub fn is_flat(&self) -> bool {
        let mut all = self.accesses.values().flatten();
        self.depth() == 1 && all.all(|access| access.place == Place::Flat)
    }

    /// Whether no level depends on another, so that it may run in either direction.
    pub fn is_parallel(&self) -> bool {
        let is_carried = |(a, b): (&Access, &Access)| {
            a.conflicts_with(b) && !(a.place == b.place && matches!(a.place, Place::Offset(_)))
        };
        let mut pairs = self.accesses.values().flat_map(|own| iproduct!(own, own));
        self.depth() == 1 || !pairs.any(is_carried)
    }

    /// How far `later` must stay behind it in a loop of this direction; none if they are independent.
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
