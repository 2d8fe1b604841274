//! State renaming for a merged sweep: plans its `stencil.levels` loops, and which state holds each
//! version of a variable, before any IR is built.

use std::{collections::HashMap, ops::Range};

use halocline_core::geometry::{Bounds, Region};
use halocline_dialects::{
    ir::Value,
    stencil::{Apply, Grid, Levels, Reference, Sweep},
};
use indexmap::IndexMap;
use itertools::Itertools;

use super::group::{FEW_LEVELS, Group};
use crate::analysis::{
    AccessFootprint, InferredBounds, Memory, Origins, access_footprints, overlap, upward_exposed,
    written,
};

/// Where the current values of some points of a variable are held.
#[derive(Clone, Copy, PartialEq)]
pub enum Source<'a> {
    Zeros,
    /// A temp from outside the group.
    Temp(Value<'a>),
    /// A state of the merged sweep.
    State(usize),
}

/// Pairs of a member's state or input and the source that replaces it.
pub type Sources<'a> = Vec<(Value<'a>, Source<'a>)>;

/// A field, and the levels at which it is read.
type FieldRead<'a> = (Value<'a>, Range<i64>);

/// The body of one `stencil.levels` of the merged sweep.
pub enum Action<'a> {
    Copy {
        from: Source<'a>,
        to: usize,
    },
    /// A `stencil.levels` of a member sweep.
    Levels(Sweep<'a>, Levels<'a>, Sources<'a>),
    /// A member that is an apply, with the state that takes each of its results.
    Apply(Apply<'a>, Vec<usize>, Sources<'a>),
}

/// One `stencil.levels` of the merged sweep.
pub struct Run<'a> {
    pub action: Action<'a>,
    pub points: Bounds,
    pub is_backward: bool,
    /// The points of each state that the run may write.
    writes: Vec<(usize, Region)>,
    /// The levels of each field that the run may read.
    fields: Vec<FieldRead<'a>>,
    /// The copies to output states that follow the run, as (source, destination state, points).
    pub copies_out: Vec<(Source<'a>, usize, Bounds)>,
}

/// Where the values of a member's state or result are held, after the runs planned so far.
#[derive(Clone, Default)]
struct Variable<'a> {
    /// Disjoint regions of the variable, each with the source that holds it.
    regions: Vec<(Region, Source<'a>)>,
    /// The state that currently receives the variable's writes, and whether backward runs write it.
    current: Option<(usize, bool)>,
    /// The points of the current state that read-only runs have used. Overwriting them would create
    /// an anti-dependence.
    read_only: Region,
}

/// The plan of a merged sweep: its states, and its runs in order.
pub struct Program<'a> {
    pub states: Vec<Grid<'a>>,
    pub runs: Vec<Run<'a>>,
    /// The variables, keyed by the member's result that holds their final value.
    variables: HashMap<Value<'a>, Variable<'a>>,
    origins: Origins<'a>,
    axis: usize,
}

impl<'a> Variable<'a> {
    fn of(regions: Vec<(Region, Source<'a>)>) -> Self {
        Self {
            regions,
            ..Self::default()
        }
    }

    fn sources(&self, wanted: &Region) -> Vec<(Region, Source<'a>)> {
        let parts = self.regions.iter();
        let parts = parts.map(|(region, source)| (region.intersection(wanted), *source));
        parts.filter(|(region, _)| !region.is_empty()).collect()
    }

    fn assign(&mut self, points: &Region, source: Source<'a>) {
        let mut own = points.clone();
        for (region, _) in self.regions.extract_if(.., |entry| entry.1 == source) {
            own = own.union(&region);
        }
        for (region, _) in &mut self.regions {
            *region = region.without(points);
        }
        self.regions.push((own, source));
    }
}

impl<'a> Program<'a> {
    /// Plans the runs of all members in order, each preceded by the copies that it needs.
    pub fn of(group: &Group<'a>, inferred: &InferredBounds<'a>) -> Self {
        let mut program = Self {
            states: Vec::new(),
            runs: Vec::new(),
            variables: HashMap::new(),
            origins: Origins::along(group.axis),
            axis: group.axis,
        };
        for (number, &member) in group.members.iter().enumerate() {
            let bounds = inferred.stage(member).expect("members are needed");
            if let Some(sweep) = Sweep::of(*member) {
                program.add_sweep(sweep, bounds, inferred);
            } else if let Some(apply) = Apply::of(*member) {
                let later = group.members[number..].iter();
                let mut runs = later.filter_map(|m| Sweep::of(**m)).flat_map(Sweep::levels);
                program.add_apply(apply, bounds, runs.next().map(Levels::is_backward));
            }
        }
        program
    }

    /// Adds a state with the axes and element type of `temp`, and returns its index.
    pub fn add_state(&mut self, temp: Value<'a>) -> usize {
        self.states.push(temp.grid().with_bounds(None));
        self.states.len() - 1
    }

    /// Copies `points` of a member's `result` to `state`, as soon as they are final and the old
    /// values of the `fields` that they will replace have been read.
    pub fn copy_out(&mut self, result: Value<'a>, points: Bounds, state: usize, fields: &[Memory]) {
        let axis = self.axis;
        for (mut open, source) in self.variables[&result].sources(&points.into()) {
            let mut parts = Vec::new();
            for (number, run) in self.runs.iter().enumerate().rev() {
                let own = run.writes.iter().filter(|w| Source::State(w.0) == source);
                for (_, region) in own {
                    parts.extend(open.intersection(region).boxes().map(|part| (number, part)));
                    open = open.without(region);
                }
            }
            parts.extend(open.boxes().map(|part| (0, part)));
            for (writer, part) in parts {
                let reads_old = |run: &Run| {
                    run.fields.iter().any(|(field, levels)| {
                        overlap(levels, &part.range(axis))
                            && fields.iter().any(|own| own.may_alias(&Memory::of(*field)))
                    })
                };
                let last = self
                    .runs
                    .iter()
                    .rposition(reads_old)
                    .unwrap_or(0)
                    .max(writer);
                self.runs[last].copies_out.push((source, state, part));
            }
        }
    }

    fn add_sweep(&mut self, sweep: Sweep<'a>, bounds: Bounds, inferred: &InferredBounds<'a>) {
        let (all, states) = (access_footprints(*sweep, bounds), sweep.states());
        for state in &states {
            let seen = upward_exposed(sweep, &all, state.parameter, inferred.needed(state.output));
            let regions = match state.init.map(|init| (init, self.variables.get(&init))) {
                Some((_, Some(earlier))) => earlier.sources(&seen),
                Some((init, None)) => vec![(seen, Source::Temp(init))],
                None => vec![(seen, Source::Zeros)],
            };
            self.variables.insert(state.output, Variable::of(regions));
        }
        let inputs = sweep.inputs();
        // Operations outside any `stencil.levels` are recomputed in each run, so their reads count
        // for every run.
        let mut by_run = all
            .into_iter()
            .into_group_map_by(|access| access.op.ancestor_in(sweep.body()).and_then(Levels::of));
        let beside = by_run.remove(&None).unwrap_or_default();
        for levels in sweep.levels() {
            let (points, is_backward) = (
                bounds.with_range(self.axis, levels.range()),
                levels.is_backward(),
            );
            let own = by_run.remove(&Some(levels)).unwrap_or_default();
            let (of_inputs, of_states): (Vec<_>, Vec<_>) = own
                .into_iter()
                .partition(|access| access.reference.grid.position() < inputs.len());
            let reads = beside.iter().chain(&of_inputs).collect_vec();
            let (mut sources, mut fields) = self.read_inputs(&inputs, &reads, is_backward);
            let mut by_state = IndexMap::<_, Vec<AccessFootprint>>::new();
            for access in of_states {
                by_state
                    .entry(access.reference.grid)
                    .or_default()
                    .push(access);
            }
            let mut writes = Vec::new();
            for (parameter, own) in by_state {
                let result = states[parameter.position() - inputs.len()].output;
                let (read, changed) = (
                    upward_exposed(sweep, &own, parameter, None),
                    written(&own, parameter),
                );
                if changed.is_empty() {
                    let source = self.read(result, &read, is_backward);
                    if let Source::Temp(temp) = source {
                        fields.extend(own.iter().flat_map(|access| {
                            self.fields_behind(temp, &access.reference, &access.points)
                        }));
                    }
                    self.variable(result).read_only.extend(read.boxes());
                    sources.push((parameter, source));
                    continue;
                }
                // Start a new state, to avoid an anti-dependence on the runs that read the old one.
                let variable = self.variable(result);
                if !variable.read_only.intersection(&changed).is_empty() {
                    (variable.current, variable.read_only) = (None, Region::default());
                }
                let overwrites = own
                    .iter()
                    .filter(|access| access.reference.written.is_some());
                let certain = overwrites.fold(Region::default(), |all, write| {
                    all.union(
                        &write
                            .certain
                            .map(|points| write.reference.footprint(points)),
                    )
                });
                let kept = read.union(&changed.without(&certain));
                let state = self.gather(result, &kept, is_backward);
                self.variable(result).assign(&certain, Source::State(state));
                sources.push((parameter, Source::State(state)));
                writes.push((state, changed));
            }
            let action = Action::Levels(sweep, levels, sources);
            self.push(action, points, is_backward, writes, fields);
        }
    }

    /// Adds a run for an apply. It takes the direction of the previous run if it reads many levels
    /// of a member's result, and otherwise that of the following sweep. `next` says whether that
    /// sweep starts backward.
    fn add_apply(&mut self, apply: Apply<'a>, points: Bounds, next: Option<bool>) {
        let (reads, inputs) = (access_footprints(*apply, points), apply.inputs());
        let is_deep_state = |read: &AccessFootprint<'a>| {
            let levels = read.points.hull().map_or(0, |hull| hull.size()[self.axis]);
            let input = inputs[read.reference.grid.position()];
            levels > FEW_LEVELS
                && self.variables.contains_key(&input)
                && input.grid().axes.contains(self.axis)
        };
        let previous = self.runs.last().map(|run| run.is_backward);
        let is_backward = match reads.iter().any(is_deep_state) {
            true => previous.or(next),
            false => next.or(previous),
        };
        let is_backward = is_backward.unwrap_or(false);
        let (sources, fields) = self.read_inputs(&inputs, &reads.iter().collect_vec(), is_backward);
        let mut writes = Vec::new();
        for result in apply.results() {
            let state = self.add_state(result);
            let regions = vec![(points.into(), Source::State(state))];
            self.variables.insert(result, Variable::of(regions));
            writes.push((state, points.into()));
        }
        let states = writes.iter().map(|write| write.0).collect();
        self.push(
            Action::Apply(apply, states, sources),
            points,
            is_backward,
            writes,
            fields,
        );
    }

    /// Returns the source of each input that a member computes, and the field reads that the other
    /// inputs depend on.
    fn read_inputs(
        &mut self,
        inputs: &[Value<'a>],
        reads: &[&AccessFootprint<'a>],
        is_backward: bool,
    ) -> (Sources<'a>, Vec<FieldRead<'a>>) {
        let (mut wanted, mut fields) = (IndexMap::<_, Region>::new(), Vec::new());
        for read in reads {
            let input = inputs[read.reference.grid.position()];
            match self.variables.contains_key(&input) {
                true => wanted
                    .entry(input)
                    .or_default()
                    .extend(read.footprint().boxes()),
                false => fields.extend(self.fields_behind(input, &read.reference, &read.points)),
            }
        }
        let source = |(input, points)| (input, self.read(input, &points, is_backward));
        (wanted.into_iter().map(source).collect(), fields)
    }

    /// The levels of fields that a read of `temp` depends on.
    fn fields_behind(
        &mut self,
        temp: Value<'a>,
        read: &Reference<'a>,
        points: &Region,
    ) -> Vec<FieldRead<'a>> {
        let axis = self.axis;
        let levels = points.hull().map_or(0..0, |hull| hull.range(axis));
        let origins = self.origins.of_read(temp, read).into_iter();
        let covered = |(field, at): (Value<'a>, Range<i64>)| match field.grid().axes.contains(axis)
        {
            true => (field, levels.start + at.start..levels.end + at.end - 1),
            false => (field, 0..1),
        };
        origins.map(covered).collect()
    }

    fn variable(&mut self, result: Value<'a>) -> &mut Variable<'a> {
        self.variables
            .get_mut(&result)
            .expect("members come in order")
    }

    /// Returns a single source for all `points` of a variable, first copying them into one state if
    /// they are spread over several sources.
    fn read(&mut self, result: Value<'a>, points: &Region, is_backward: bool) -> Source<'a> {
        match self.variables[&result].sources(points)[..] {
            [] => Source::Zeros,
            [(_, only)] => only,
            _ => Source::State(self.gather(result, points, is_backward)),
        }
    }

    /// Returns the variable's state for runs in the given direction, after adding copies of any
    /// `points` that are held elsewhere.
    fn gather(&mut self, result: Value<'a>, points: &Region, is_backward: bool) -> usize {
        let is_flat = !result.grid().axes.contains(self.axis);
        let current = self.variables[&result].current;
        let state = match current.filter(|&(_, own)| own == is_backward || is_flat) {
            Some((state, _)) => state,
            None => self.add_state(result),
        };
        self.variable(result).current = Some((state, is_backward));
        for (region, from) in self.variables[&result].sources(points) {
            for part in region.boxes().filter(|_| from != Source::State(state)) {
                let fields = match from {
                    Source::Temp(temp) => {
                        self.fields_behind(temp, &Reference::at(temp, [0; 3]), &part.into())
                    }
                    _ => Vec::new(),
                };
                let (action, writes) =
                    (Action::Copy { from, to: state }, vec![(state, part.into())]);
                self.push(action, part, is_backward, writes, fields);
            }
            self.variable(result).assign(&region, Source::State(state));
        }
        state
    }

    fn push(
        &mut self,
        action: Action<'a>,
        points: Bounds,
        is_backward: bool,
        writes: Vec<(usize, Region)>,
        fields: Vec<FieldRead<'a>>,
    ) {
        self.runs.push(Run {
            action,
            points,
            is_backward,
            writes,
            fields,
            copies_out: Vec::new(),
        });
    }
}
