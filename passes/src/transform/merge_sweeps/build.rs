//! Writes a merged sweep into the IR.

use halocline_core::{diagnostic::Result, geometry::Bounds};
use halocline_dialects::{
    ir::{Builder, Rewriter, Value, ops::stencil},
    stencil::{Reference, Stage, Sweep},
};
use itertools::Itertools;

use super::{
    group::Group,
    versions::{Action, Program, Source, Sources},
};
use crate::transform::splice::{Presence, Splicer, StageBody, zero};

struct Writer<'r, 'g, 'a> {
    group: &'g Group<'a>,
    splicer: Splicer<'a, StageBody<'r, 'a>>,
    /// The argument of the body for each state.
    states: Vec<Value<'a>>,
}

/// Builds the merged sweep before the group's last member. It inherits the schedule attributes of
/// all member sweeps, and the name of the last.
pub fn sweep<'a>(
    rewriter: &Rewriter<'a>,
    group: &Group<'a>,
    program: &Program<'a>,
) -> Result<Sweep<'a>> {
    let sweeps = group
        .members
        .iter()
        .filter(|member| member.is(stencil::SWEEP));
    let sweeps = sweeps.collect_vec();
    let at = rewriter.before(*group.members[group.members.len() - 1]);
    let seeds = program.states.iter().map(|grid| (grid.clone(), None));
    let at = at.at(sweeps[sweeps.len() - 1].location());
    let (merged, _) = at.sweep(group.axis, &seeds.collect_vec(), None);
    for (name, value) in sweeps.iter().flat_map(|sweep| sweep.annotations()) {
        rewriter.set_attribute(**merged, &name, value);
    }
    let mut writer = Writer {
        group,
        states: merged.body().arguments(),
        splicer: StageBody::splicer(rewriter, *merged, **merged),
    };
    for run in program.runs.iter() {
        if !run.points.is_empty() {
            let at = writer.levels(run.points, run.is_backward);
            writer.act(at, &run.action)?;
        }
        for &(from, to, points) in &run.copies_out {
            let at = writer.levels(points, run.is_backward);
            writer.act(at, &Action::Copy { from, to })?;
        }
    }
    Ok(merged)
}

impl<'a> Writer<'_, '_, 'a> {
    /// Emits a `stencil.levels` for the levels of `points`, and returns a builder inside it, under
    /// a guard if `points` has fewer columns than the group.
    fn levels(&self, points: Bounds, is_backward: bool) -> Builder<'a> {
        let (axis, whole) = (self.group.axis, self.group.bounds);
        let at = self
            .splicer
            .builder()
            .levels(points.range(axis), is_backward, 1)[0];
        match Presence::inside(
            at,
            points.with_range(axis, whole.range(axis)),
            whole,
            [0; 3],
        ) {
            Presence::When(inside) => at.when(inside),
            _ => at,
        }
    }

    fn act(&mut self, at: Builder<'a>, action: &Action<'a>) -> Result<()> {
        match action {
            &Action::Copy { from, to } => {
                let value = match self.grid(from) {
                    Some(grid) => at.access(self.splicer.destination.parameter(grid), [0; 3]),
                    None => zero(at, self.states[to].grid().element),
                };
                self.write(at, to, value);
            }
            Action::Levels(sweep, levels, sources) => {
                self.redirect(**sweep, sources);
                let ops = sweep.level_ops(levels.phases());
                self.splicer
                    .within(at, |splicer| splicer.copy(*sweep, &ops, [0; 3]))?;
            }
            Action::Apply(apply, states, sources) => {
                self.redirect(**apply, sources);
                let returned = apply.body().yielded();
                let results = self
                    .splicer
                    .within(at, |splicer| splicer.evaluate(*apply, &returned, [0; 3]))?;
                for (&state, result) in states.iter().zip(results) {
                    self.write(at, state, result.value);
                }
            }
        }
        Ok(())
    }

    fn grid(&self, source: Source<'a>) -> Option<Value<'a>> {
        match source {
            Source::Zeros => None,
            Source::Temp(temp) => Some(temp),
            Source::State(state) => Some(self.states[state]),
        }
    }

    /// Redirects the accesses of `member` to the states and temps in `sources`. A state, or an
    /// input from within the group, that has no source is never accessed at any point.
    fn redirect(&mut self, member: Stage<'a>, sources: &Sources<'a>) {
        let inputs = member
            .inputs()
            .into_iter()
            .filter(|&input| self.group.makes(input));
        let states = member
            .body()
            .arguments()
            .into_iter()
            .skip(member.input_count());
        for grid in inputs.chain(states) {
            self.splicer.destination.substitute(grid, None);
        }
        for &(grid, source) in sources {
            let new = self.grid(source);
            self.splicer.destination.substitute(grid, new);
        }
    }

    fn write(&self, at: Builder<'a>, state: usize, value: Value<'a>) {
        let (written, here) = (Some(value), Reference::at(self.states[state], [0; 3]));
        at.reference(&Reference { written, ..here });
    }
}
