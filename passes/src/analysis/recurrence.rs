//! Dependences along a sweep's axis: the order in which its reads and writes access the elements of
//! a column.

use std::{collections::HashMap, ops::Range, rc::Rc};

use halocline_core::geometry::{Bounds, Region};
use halocline_dialects::{
    ir::{
        Op, Value,
        ops::{scf, stencil},
    },
    stencil::{Apply, Levels, Load, Reference, Store, Sweep},
};
use itertools::Itertools;

use super::{Guards, Memory};

/// Whether two ranges of levels have one in common.
pub fn overlap(a: &Range<i64>, b: &Range<i64>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// Whether `read` stays in its column, and reads each element before the sweep writes the same
/// element of `state`. If so, the input and the state may share a field, which is updated in place.
pub fn reads_before_writes<'a>(sweep: Sweep<'a>, read: Op<'a>, state: Value<'a>) -> bool {
    let axis = sweep.axis();
    let is_own = |read: &Reference| {
        read.stays_in_column(axis) && (read.offset().is_some() || read.is_computed())
    };
    let Some((reference, run)) = Reference::of(read).filter(is_own).zip(run_of(sweep, read)) else {
        return false;
    };
    let mut guards = Guards::default();
    let Some(reading) = reach(read, run, axis, &mut guards) else {
        return true;
    };
    let comes_later = |write: Op<'a>| {
        let Some(target) = Reference::of(write).filter(|target| target.written.is_some()) else {
            return true;
        };
        let Some(other) = run_of(sweep, write) else {
            return false;
        };
        let Some(writing) = reach(write, other, axis, &mut guards) else {
            return true;
        };
        let elements = |reference: &Reference, points| reference.footprint(points).range(axis);
        if run.is_before(*other)
            || !overlap(&elements(&reference, reading), &elements(&target, writing))
        {
            return true;
        }
        // The fewest levels that pass between the read of an element and its write.
        let lead = match reference.offset().zip(target.offset()) {
            Some((from, to)) if state.grid().axes.contains(axis) => {
                run.direction() * (from[axis] - to[axis])
            }
            _ if run.is_backward() => reading.lo[axis] - (writing.hi[axis] - 1),
            _ => writing.lo[axis] - (reading.hi[axis] - 1),
        };
        run == other && (lead > 0 || lead == 0 && precedes_at_level(read, write))
    };
    state.users().into_iter().all(comes_later) && !sweep.is_coupled()
}

/// Whether no level of a sweep reads or writes an element that another level writes, so that all
/// levels may run at once.
pub fn has_independent_levels(sweep: Sweep) -> bool {
    let (axis, grids) = (sweep.axis(), [sweep.inputs(), sweep.outputs()].concat());
    let level = |reference: &Reference| {
        let has_levels = reference.grid.grid().axes.contains(axis);
        Some(reference.offset().filter(|_| has_levels)?[axis])
    };
    let references = sweep.references().into_iter().map(|(_, each)| each);
    let accesses =
        references.map(|each| (each.grid.position(), level(&each), each.written.is_some()));
    let accesses = accesses.unique().collect_vec();
    let may_be_one = |a: usize, b: usize| {
        let are_fields = grids[a].ty().is_field() && grids[b].ty().is_field();
        a == b || are_fields && Memory::of(grids[a]).may_alias(&Memory::of(grids[b]))
    };
    let mut writes = accesses.iter().filter(|access| access.2);
    !sweep.is_coupled()
        && writes.all(|&(state, own, _)| {
            let mut others = accesses.iter().filter(|other| may_be_one(state, other.0));
            own.is_some() && others.all(|other| other.1 == own)
        })
}

fn run_of<'a>(sweep: Sweep<'a>, op: Op<'a>) -> Option<Levels<'a>> {
    op.ancestor_in(sweep.body()).and_then(Levels::of)
}

/// The bounding box of the points of `run` that may pass the guards around `op`; `None` if none do.
fn reach<'a>(op: Op<'a>, run: Levels<'a>, axis: usize, guards: &mut Guards<'a>) -> Option<Bounds> {
    let mut points = Region::from(Bounds::EVERYWHERE.with_range(axis, run.range()));
    for inner in [op].into_iter().chain(op.ancestors()) {
        let outer = inner.block().parent();
        if outer == *run {
            break;
        }
        if outer.is(scf::IF) {
            let split = guards.split(outer.operand(0));
            let is_then = outer.region(0) == Some(inner.block());
            points = points.intersection(if is_then { &split.holds } else { &split.fails });
        }
    }
    points.hull()
}

/// Whether, within one level, `first` never runs after `second`.
fn precedes_at_level<'a>(first: Op<'a>, second: Op<'a>) -> bool {
    let outwards = [first].into_iter().chain(first.ancestors());
    let mut inside = outwards.take_while(|&op| Levels::of(op).is_none());
    let siblings = inside.find_map(|own| Some((own, second.ancestor_in(own.block())?)));
    siblings.is_some_and(|(own, other)| {
        let around = own.ancestors().take_while(|&op| Levels::of(op).is_none());
        own.is_before(other) && { around }.all(|op| op.is(scf::IF))
    })
}

/// The fields that `temp` is stored to, through any combines.
pub fn stored_to(temp: Value<'_>) -> Vec<Memory<'_>> {
    let (mut pending, mut found) = (vec![temp], Vec::new());
    let mut seen = Vec::new();
    while let Some(temp) = pending.pop() {
        for user in temp.users() {
            if let Some(store) = Store::of(user) {
                found.push(Memory::of(store.field()));
            } else if user.is(stencil::COMBINE) && !seen.contains(&user) {
                seen.push(user);
                pending.extend(user.results());
            }
        }
    }
    found
}

/// A field that a temp is computed from, and the offsets along a sweep's axis at which it is read.
pub type Origin<'a> = (Value<'a>, Range<i64>);

/// Finds the fields that a sweep would read if the applies behind its inputs were inlined.
pub struct Origins<'a> {
    axis: usize,
    known: HashMap<Value<'a>, Rc<[Origin<'a>]>>,
}

impl<'a> Origins<'a> {
    /// Creates the analysis for sweeps along `axis`.
    pub fn along(axis: usize) -> Self {
        let known = HashMap::new();
        Self { axis, known }
    }

    /// The fields that a read of `temp` depends on, each with its range of offsets from the
    /// reader's level.
    pub fn of_read(&mut self, temp: Value<'a>, read: &Reference<'a>) -> Vec<Origin<'a>> {
        let Some(offset) = read.offset().map(|offset| offset[self.axis]) else {
            return Vec::new();
        };
        let shifted = |(field, at): &Origin<'a>| (*field, at.start + offset..at.end + offset);
        self.of(temp).iter().map(shifted).collect()
    }

    fn of(&mut self, temp: Value<'a>) -> Rc<[Origin<'a>]> {
        // Producers first, without recursion: a chain of applies may be thousands long.
        let mut pending = vec![temp];
        while let Some(&next) = pending.last() {
            let apply = Apply::defining(next).filter(|_| !self.known.contains_key(&next));
            let inputs = apply.map_or(Vec::new(), |apply| apply.inputs());
            let is_open = |input: &&Value| input.ty().is_temp() && !self.known.contains_key(input);
            if let Some(&open) = inputs.iter().find(is_open) {
                pending.push(open);
                continue;
            }
            let mut all = Vec::from_iter(Load::defining(next).map(|load| (load.field(), 0..1)));
            for (_, read) in apply.into_iter().flat_map(|apply| apply.references()) {
                let input = inputs[read.grid.position()];
                if input.ty().is_temp() {
                    all.extend(self.of_read(input, &read));
                }
            }
            let hulls = all.into_iter().into_grouping_map();
            let hulls = hulls.reduce(|a, _, b| a.start.min(b.start)..a.end.max(b.end));
            self.known
                .entry(next)
                .or_insert(hulls.into_iter().collect());
            pending.pop();
        }
        self.known[&temp].clone()
    }
}
