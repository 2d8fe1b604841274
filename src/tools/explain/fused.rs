//! Explains deferred calls: which were fused, what they move, and what ended each group.

use std::{fmt::Write, sync::Arc};

use halocline_core::diagnostic::{Diagnostic, Result};
use halocline_runtime::parallel;
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use crate::driver::{
    cache::Key,
    embed::{
        self, Fault, Issue,
        fusion::{
            group::{Destination, Group},
            linked::{Compiled, Part},
        },
    },
};

/// What became of the calls of one function.
#[derive(Clone, Default)]
pub struct History {
    /// Each sequence, with what made it end early.
    sequences: Vec<(Arc<Compiled>, Option<String>)>,
    /// Why each call that could not be deferred ran by itself.
    refusals: IndexSet<String>,
}

/// The runs of one group.
struct Entry<'h> {
    part: &'h Part,
    destination: &'h Destination,
    runs: u64,
    obstacles: IndexSet<String>,
}

impl History {
    /// Notes that `issues` were launched, because of `stop` if not at the function's end.
    pub fn add(&mut self, issues: &[Issue], mut stop: Option<String>) {
        for (number, issue) in (1..).zip(issues) {
            let stop = stop.take_if(|_| number == issues.len());
            self.add_compiled(issue.linked.compiled.clone(), stop);
        }
    }

    pub(crate) fn add_compiled(&mut self, compiled: Arc<Compiled>, stop: Option<String>) {
        self.sequences.push((compiled, stop));
    }

    /// Notes why a call ran by itself.
    pub fn add_refusal(&mut self, why: &str) {
        self.refusals.insert(why.to_owned());
    }

    /// A report on all groups, or that of `halocline explain` on the one with this number.
    pub fn explain(&self, group: Option<usize>) -> embed::Result<String> {
        let entries = self.entries();
        let Some(number) = group else {
            return self.summary(&entries).map_err(Fault::Program.of());
        };
        let missing = || {
            Diagnostic::new(format!(
                "there are {} groups, numbered from 1",
                entries.len()
            ))
        };
        let entry = entries
            .get(number.wrapping_sub(1))
            .ok_or_else(missing)
            .map_err(Fault::Arguments.of())?;
        let machine = entry.destination.request.machine;
        let text = (entry.part.group).inspect(entry.destination, |program, settings| {
            Ok(program.explain(machine, settings)?.to_string())
        });
        text.map_err(Fault::Program.of())
    }

    fn entries(&self) -> Vec<Entry<'_>> {
        let mut entries = IndexMap::new();
        for (compiled, stop) in &self.sequences {
            for (part, is_last) in compiled
                .parts
                .iter()
                .zip((0..compiled.parts.len()).rev().map(|n| n == 0))
            {
                let Some(part) = part else { continue };
                let entry = entries.entry(part.group.key).or_insert_with(|| Entry {
                    part,
                    destination: &compiled.destination,
                    runs: 0,
                    obstacles: IndexSet::new(),
                });
                entry.runs += 1;
                entry.obstacles.insert(
                    stop.clone()
                        .filter(|_| is_last)
                        .unwrap_or_else(|| part.obstacle.to_string()),
                );
            }
        }
        entries.into_values().collect()
    }

    fn summary(&self, entries: &[Entry]) -> Result<String> {
        let costs = parallel::map(entries, |entry| cost(&entry.part.group, entry.destination));
        let (mut text, mut total) = (String::new(), [0.0; 5]);
        for (number, (entry, cost)) in (1..).zip(entries.iter().zip(costs)) {
            let (Part { group, plan, .. }, (bytes, microseconds)) = (entry.part, cost?);
            let floor: u64 = group.callees.iter().map(|each| each.floor_bytes()).sum();
            let own = [
                group.callees.len() as f64,
                plan.launch_count() as f64,
                bytes as f64,
                floor as f64,
                microseconds,
            ];
            let _ = write!(
                text,
                "Group {number}: {}\n  runs        {}\n{}",
                group.name(),
                entry.runs,
                figures(own)
            );
            if !group.dead_fields().is_empty() {
                let _ = writeln!(text, "  not stored  {}", group.dead_fields().join(", "));
            }
            let _ = writeln!(
                text,
                "  ends since  {}\n",
                entry.obstacles.iter().format("; or ")
            );
            total = std::array::from_fn(|n| total[n] + entry.runs as f64 * own[n]);
        }
        for why in &self.refusals {
            let _ = writeln!(text, "Not deferred: {why}\n");
        }
        Ok(format!("{text}In all\n{}", figures(total)))
    }
}

fn figures([calls, launches, bytes, floor, microseconds]: [f64; 5]) -> String {
    let [megabytes, floor] = [bytes, floor].map(|each| each / 1e6);
    format!(
        "  calls       {calls}\n  launches    {launches}\n  traffic     {megabytes:.1} MB; the calls' own floors are \
         {floor:.1} MB\n  predicted   {microseconds:.1} us\n"
    )
}

/// The bytes that a group's kernels move, and their predicted time in microseconds.
fn cost(group: &Group, destination: &Destination) -> Result<(u64, f64)> {
    let request = &group.specialisation(destination).request;
    request.cached(
        || Key::of(&("cost", group.key)),
        || {
            group.inspect(destination, |program, settings| {
                let explanation = program.explain(request.machine, settings)?;
                Ok((explanation.bytes, explanation.predicted_microseconds))
            })
        },
    )
}
