//! Cuts a sequence into groups of consecutive calls, so that they move the fewest bytes in all.

use std::{ops::Range, sync::Arc};

use halocline_core::diagnostic::Result;
use itertools::Itertools;

use super::{
    callee::{Callee, Calls, summarise},
    draft::{Draft, MAX_CALLS, Obstacle, writes},
    liveness::Liveness,
    sequence::{Operand, Step},
};

/// Calls are joined only if that saves more than one in so many of their bytes. Left apart, they
/// compile sooner, and their kernels serve elsewhere too.
const LEAST_SAVING: i64 = 20;

/// A part of a sequence.
pub enum Piece<'c> {
    /// A group, with the reason why it ends.
    Calls(Box<Draft<'c>>, Obstacle),
    Foreign,
}

impl Piece<'_> {
    /// The number of its steps.
    pub fn length(&self) -> usize {
        match self {
            Self::Calls(draft, _) => draft.members.len(),
            Self::Foreign => 1,
        }
    }
}

/// Cuts one sequence.
pub struct Partitioner<'c> {
    calls: &'c Calls,
    last_readers: Vec<Vec<usize>>,
}

impl<'c> Partitioner<'c> {
    pub fn new(calls: &'c Calls) -> Result<Self> {
        summarise(calls)?;
        Ok(Self {
            calls,
            last_readers: last_readers(calls),
        })
    }

    /// The pieces of the sequence. The last `lookahead` steps or so are left for later.
    pub fn pieces(&self, lookahead: usize) -> Vec<Piece<'c>> {
        let count = self.calls.steps.len();
        // For each step, the least cost of all from there on, and the length of the first piece.
        let mut best = vec![(0, 1); count + 1];
        for start in (0..count).rev() {
            let (mut draft, mut choices) = (Draft::new(self.calls, start), Vec::new());
            while draft.grow(&self.last_readers).is_ok() {
                choices.push((cost(&draft) + best[draft.end()].0, draft.members.len()));
            }
            best[start] = choices.into_iter().min().unwrap_or((best[start + 1].0, 1));
        }

        let (mut pieces, mut start) = (Vec::new(), 0);
        while start + lookahead < count {
            let end = start + best[start].1;
            pieces.push(self.draft(start..end).map_or(Piece::Foreign, |draft| {
                let obstacle = draft.clone().grow(&self.last_readers).err();
                Piece::Calls(draft.into(), obstacle.unwrap_or(Obstacle::NoGain))
            }));
            start = end;
        }
        pieces
    }

    /// What to compile in place of a group that has failed or does not pay, for the reason `why`: its two
    /// cheapest parts, or its only call with all its stores.
    pub fn smaller(
        &self,
        mut group: Draft<'c>,
        obstacle: Obstacle,
        why: Obstacle,
    ) -> Vec<Piece<'c>> {
        let (start, end) = (group.start, group.end());
        if end - start == 1 {
            group.solitude = Some(why);
            return vec![Piece::Calls(group.into(), obstacle)];
        }
        // Each try costs a compilation, so the cut lies in the middle half.
        let margin = (end - start).div_ceil(4);
        let halves = (start + margin..=end - margin)
            .filter_map(|cut| self.draft(start..cut).zip(self.draft(cut..end)));
        match halves.min_by_key(|(first, second)| cost(first) + cost(second)) {
            Some((first, second)) => vec![
                Piece::Calls(first.into(), why),
                Piece::Calls(second.into(), obstacle),
            ],
            None => (start..end)
                .filter_map(|step| {
                    Some(Piece::Calls(
                        self.draft(step..step + 1)?.into(),
                        why.clone(),
                    ))
                })
                .collect(),
        }
    }

    fn draft(&self, steps: Range<usize>) -> Option<Draft<'c>> {
        let mut draft = Draft::new(self.calls, steps.start);
        steps
            .into_iter()
            .try_for_each(|_| draft.grow(&self.last_readers))
            .ok()?;
        Some(draft)
    }
}

fn cost(draft: &Draft) -> i64 {
    draft.bytes() + i64::from(draft.members.len() > 1) * (draft.separate_bytes / LEAST_SAVING + 1)
}

/// For each step and parameter, the last reader of its store, or 0 if it stores nothing.
fn last_readers(calls: &Calls) -> Vec<Vec<usize>> {
    let liveness = Liveness::of(calls);
    let of_step = |(step, contents): (usize, &Step<Arc<Callee>>)| {
        let Step::Call(callee, operands) = contents else {
            return Vec::new();
        };
        let last = |(parameter, operand): (usize, &Option<Operand>)| {
            let stored = operand.filter(|_| writes(callee, parameter));
            stored.map_or(0, |own| liveness.last_reader(step, own.array, MAX_CALLS))
        };
        operands.iter().enumerate().map(last).collect_vec()
    };
    calls.steps.iter().enumerate().map(of_step).collect()
}
