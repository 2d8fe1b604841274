//! The loops of the host function, as nodes of the plan.
//!
//! ```text
//! scf.for %n = 0 to 1000 iter_args(%from = %a, %to = %b) {      repeat 1000 {
//!   launch @step(%from, %to, %n)                                  launch step(a, b, counter)
//!   scf.yield %to, %from                                          swap a, b
//! }                                                             }
//! ```

use std::mem;

use halocline_core::{
    diagnostic::Result,
    element::Scalar,
    plan::{ALIGNMENT, Argument, Node, Slot},
};
use halocline_dialects::ir::{Op, Value, ops::memref};
use itertools::Itertools;

use super::Evaluator;

/// The symbolic value of each of a list of SSA values: a constant, loop counter or slot, or `None`
/// if it is unknown.
type Known = Vec<Option<Argument>>;

/// The values of an induction variable.
#[derive(Clone, Copy)]
struct Trips {
    first: i64,
    step: i64,
    count: u64,
}

impl<'a> Evaluator<'a> {
    /// Evaluates an `scf.for`. It becomes one [`Node::Repeat`] if every iteration makes the same
    /// launches. Otherwise, as when it branches on its induction variable, it is unrolled.
    pub(super) fn counted_loop(&mut self, op: Op<'a>) -> Result<Known> {
        let [first, end, step] = [0, 1, 2].map(|n| self.integer(op, op.operand(n)));
        let (first, end, step) = (first?, end?, step?.max(1));
        let count = end.max(first).abs_diff(first).div_ceil(step as u64);
        let mut carried = self.known(&op.operands()[3..]);
        if count > 1
            && let Some(results) = self.rolled(op, Trips { first, step, count }, &carried)
        {
            return Ok(results);
        }
        for counter in (first..end).step_by(step as usize) {
            carried.insert(0, Some(Argument::Constant(counter as u64)));
            carried = self.region(op.body(), carried)?;
        }
        Ok(carried)
    }

    /// Tries to add the loop as one [`Node::Repeat`], and returns its results. On failure, it rolls
    /// back the evaluator's state and returns `None`.
    fn rolled(&mut self, op: Op<'a>, trips: Trips, initial: &Known) -> Option<Known> {
        let (values, alignments) = (self.values.clone(), self.alignments.clone());
        let (kernels, lifetimes) = (self.host.kernels.clone(), self.lifetimes.clone());
        let (outer, temporaries) = (mem::take(&mut self.host.body), self.host.temporaries.len());

        // A loop-carried slot holds a different buffer in each iteration. Forget the outer values
        // that refer to such slots, so that the body can use them only through its block arguments.
        let slots = initial
            .iter()
            .filter_map(|&known| slot(known))
            .collect_vec();
        self.values
            .retain(|_, known| slot(Some(*known)).is_none_or(|own| !slots.contains(&own)));
        self.pool_alignments(&op.operands()[3..], initial);
        let counter = Argument::Counter {
            outward: self.depth,
            first: trips.first,
            step: trips.step,
        };
        self.depth += 1;
        let yielded = self.region(op.body(), [&[Some(counter)], &initial[..]].concat());
        self.depth -= 1;
        (self.values, self.alignments) = (values, alignments);

        let mut body = mem::replace(&mut self.host.body, outer);
        let Some(sources) = yielded
            .ok()
            .and_then(|yielded| permutation(initial, &yielded, &slots))
        else {
            (self.host.kernels, self.lifetimes) = (kernels, lifetimes);
            self.host.temporaries.truncate(temporaries);
            return None;
        };
        self.lifetimes
            .record(slots.iter().copied().map(Argument::Slot));
        self.lifetimes.span_loop(lifetimes.now(), temporaries);

        // Work out where the buffers end up, and swap them back to their original slots after the
        // loop, so that values defined before it still refer to the right buffers.
        let holders = (0..slots.len())
            .map(|n| after_trips(&sources, n, trips.count))
            .collect_vec();
        if !body.is_empty() {
            body.extend(Node::permutation(&slots, &sources));
            self.host.body.push(Node::Repeat {
                count: trips.count,
                body,
            });
            let back = (0..slots.len())
                .sorted_by_key(|&n| holders[n])
                .collect_vec();
            self.host.body.extend(Node::permutation(&slots, &back));
        }
        let mut ends = holders.iter().map(|&holder| Argument::Slot(slots[holder]));
        Some(
            initial
                .iter()
                .map(|&known| slot(known).map_or(known, |_| ends.next()))
                .collect(),
        )
    }

    /// Lowers each loop-carried slot's alignment to the minimum among the carried slots of its
    /// type, since swaps may give it any of their buffers.
    fn pool_alignments(&mut self, operands: &[Value<'a>], initial: &Known) {
        let typed = operands.iter().zip(initial);
        let typed = typed
            .filter_map(|(value, &known)| Some((value.ty(), slot(known)?)))
            .collect_vec();
        for &(ty, own) in &typed {
            let alike = typed.iter().filter(|other| other.0 == ty);
            let least = alike
                .filter_map(|other| self.alignments.get(&other.1))
                .min();
            self.alignments
                .insert(own, least.copied().unwrap_or(ALIGNMENT));
        }
    }

    /// Evaluates an `scf.while` to a [`Node::While`]. The loop must carry no values, and its
    /// `before` region must end by loading the condition from a `memref<i1>`.
    pub(super) fn while_loop(&mut self, op: Op<'a>) -> Result<Known> {
        let refusal = || {
            op.error("a `while` around kernels may carry no values, and must load its condition from a `memref<i1>`")
        };
        let (before, after) = op.region(0).zip(op.region(1)).ok_or_else(refusal)?;
        let ops = before.ops();
        let [rest @ .., load, condition] = &ops[..] else {
            return Err(refusal());
        };
        let is_flag = |value: Value| {
            let memref = value.ty().as_memref();
            memref.is_some_and(|own| {
                own.element == Scalar::Bool && own.sizes.is_empty() && own.offset == 0
            })
        };
        if !(op.operands().is_empty() && load.is(memref::LOAD) && is_flag(load.operand(0)))
            || condition.operands() != load.results()
        {
            return Err(refusal());
        }

        let (outer, start, temporaries) = (
            mem::take(&mut self.host.body),
            self.lifetimes.now(),
            self.host.temporaries.len(),
        );
        for &inner in rest {
            let results = self.operation(inner)?;
            self.bind(inner.results(), results);
        }
        let condition = slot(self.known(&[load.operand(0)])[0]).ok_or_else(refusal)?;
        self.lifetimes.record([Argument::Slot(condition)]);
        let head = mem::take(&mut self.host.body);
        self.region(after, Vec::new())?;
        self.lifetimes.span_loop(start, temporaries);
        let body = mem::replace(&mut self.host.body, outer);
        self.host.body.push(Node::While {
            head,
            condition,
            body,
        });
        Ok(Vec::new())
    }
}

fn slot(known: Option<Argument>) -> Option<Slot> {
    match known? {
        Argument::Slot(slot) => Some(slot),
        _ => None,
    }
}

/// The permutation that one iteration applies to the loop-carried slots: for each slot, the index
/// in `slots` of the one yielded in its place. Returns `None` if the iteration does not just
/// permute them, or if it changes a carried scalar.
fn permutation(initial: &Known, yielded: &Known, slots: &[Slot]) -> Option<Vec<usize>> {
    let mut sources = Vec::new();
    for (&before, &after) in initial.iter().zip(yielded) {
        match slot(before) {
            Some(_) => sources.push(slots.iter().position(|&own| Some(own) == slot(after))?),
            None => (before == after).then_some(())?,
        }
    }
    (slots.iter().all_unique() && sources.iter().all_unique()).then_some(sources)
}

/// The original position of the buffer that is at `position` after `count` iterations, each of
/// which applies the permutation `sources`.
fn after_trips(sources: &[usize], position: usize, count: u64) -> usize {
    let next = |&own: &usize| Some(sources[own]).filter(|&next| next != position);
    let cycle = std::iter::successors(Some(position), next).collect_vec();
    cycle[(count % cycle.len() as u64) as usize]
}
