//! Where the result of an apply may differ from one of its inputs, judging by position alone.
//!
//! An assignment under a condition hands on the old value wherever the condition fails. If the
//! condition tests the position, most points may be such copies.

use std::collections::HashMap;

use halocline_core::geometry::{Bounds, Region};
use halocline_dialects::{
    ir::{Op, Value},
    stencil::{Apply, Reference},
};
use itertools::Itertools;

use super::Guards;

/// A region of more boxes is taken to be everywhere, which bounds the time to compile.
const MAX_BOXES: usize = 64;

/// What one point of a result may be, once its branches are looked through.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Outcome<'a> {
    /// It has no value.
    Empty,
    /// The value that this temp, an input of the same kind, has at the same point.
    Copy(Value<'a>),
    /// Anything else.
    Computed,
}

/// The points at which a result may have each outcome.
pub struct Changes<'a>(Vec<(Outcome<'a>, Region)>);

impl<'a> Changes<'a> {
    /// Analyses an output of an apply, by its position. One that is unrolled is computed everywhere.
    pub fn of(apply: Apply<'a>, output: usize) -> Self {
        if apply.is_unrolled() {
            return Self::everywhere(Outcome::Computed);
        }
        let mut walk = Walk {
            apply,
            inputs: apply.inputs(),
            guards: Guards::default(),
            known: HashMap::new(),
        };
        Self(walk.outcomes(apply.body().yielded()[output]))
    }

    fn everywhere(outcome: Outcome<'a>) -> Self {
        Self(vec![(outcome, Bounds::EVERYWHERE.into())])
    }

    /// The outcome at every one of `points`, if they all have the same.
    pub fn on(&self, points: &Region) -> Option<Outcome<'a>> {
        let possible = (self.0.iter()).filter(|(_, own)| !own.intersection(points).is_empty());
        Some(possible.exactly_one().ok()?.0)
    }

    /// The points at which it may have an outcome that `is_change` picks.
    pub fn region(&self, is_change: impl Fn(Outcome<'a>) -> bool) -> Region {
        let changes = self.0.iter().filter(|(outcome, _)| is_change(*outcome));
        changes.flat_map(|(_, points)| points.boxes()).collect()
    }
}

struct Walk<'a> {
    apply: Apply<'a>,
    inputs: Vec<Value<'a>>,
    guards: Guards<'a>,
    known: HashMap<Value<'a>, Vec<(Outcome<'a>, Region)>>,
}

impl<'a> Walk<'a> {
    fn outcomes(&mut self, value: Value<'a>) -> Vec<(Outcome<'a>, Region)> {
        if let Some(known) = self.known.get(&value) {
            return known.clone();
        }
        let found = match value.producer() {
            Some(op) if op.is("scf.if") => {
                let yielded = |side: usize| op.blocks()[side].yielded()[value.position()];
                self.either(op.operand(0), [yielded(0), yielded(1)])
            }
            Some(op) if op.is("arith.select") => {
                self.either(op.operand(0), [op.operand(1), op.operand(2)])
            }
            Some(op) if op.is("stencil.store_result") => match op.operands()[..] {
                [number] => self.outcomes(number),
                _ => Changes::everywhere(Outcome::Empty).0,
            },
            op => {
                Changes::everywhere(op.and_then(|op| self.copy(op)).unwrap_or(Outcome::Computed)).0
            }
        };
        self.known.insert(value, found.clone());
        found
    }

    fn copy(&self, op: Op<'a>) -> Option<Outcome<'a>> {
        let read = Reference::of(op).filter(|read| read.offset() == Some([0; 3]))?;
        let input = self.inputs[read.grid.position()];
        let is_alike = input.ty().is_temp() && input.grid().axes == self.apply.axes();
        (is_alike && read.data.is_empty()).then_some(Outcome::Copy(input))
    }

    fn either(
        &mut self,
        condition: Value<'a>,
        values: [Value<'a>; 2],
    ) -> Vec<(Outcome<'a>, Region)> {
        let split = self.guards.split(condition);
        let mut all: Vec<(Outcome, Region)> = Vec::new();
        for (value, side) in values.into_iter().zip([&split.holds, &split.fails]) {
            for (outcome, points) in self.outcomes(value) {
                let points = points.intersection(side);
                match all.iter_mut().find(|known| known.0 == outcome) {
                    Some((_, known)) => known.extend(points.boxes()),
                    None => all.push((outcome, points)),
                }
            }
        }
        for (_, points) in &mut all {
            *points = points.coalesced();
            if points.boxes().count() > MAX_BOXES {
                *points = Bounds::EVERYWHERE.into();
            }
        }
        all
    }
}
