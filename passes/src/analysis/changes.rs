//! Where the result of an apply may differ from one of its inputs, judging by position alone.
//!
//! A conditional assignment passes the old value through wherever its condition is false. If the
//! condition tests the position, as `i == 0` does, most points may be such copies.

use std::collections::HashMap;

use halocline_core::geometry::{Bounds, Region};
use halocline_dialects::{
    ir::{
        Op, Value,
        ops::{arith, scf, stencil},
    },
    stencil::{Apply, Reference},
};
use itertools::Itertools;

use super::Guards;

/// A region with more boxes than this is widened to all points, to bound compile time.
const MAX_BOXES: usize = 64;

/// What an apply's result can be at one point, after following its `scf.if`s and selects.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Outcome<'a> {
    /// The point is empty: `stencil.store_result` gives it no value, so stores skip it.
    Empty,
    /// A copy of the same point of this input temp, which has the same axes as the apply.
    Copy(Value<'a>),
    /// Any other value.
    Computed,
}

/// For one result of an apply, the points at which each [`Outcome`] is possible.
pub struct Changes<'a>(Vec<(Outcome<'a>, Region)>);

impl<'a> Changes<'a> {
    /// Analyses result number `output` of an apply. An unrolled apply counts as
    /// [`Outcome::Computed`] everywhere.
    pub fn of(apply: Apply<'a>, output: usize) -> Self {
        if apply.is_unrolled() {
            return Self::everywhere(Outcome::Computed);
        }
        let mut walk = OutcomeWalk {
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

    /// The only outcome that is possible on `points`, or `None` if there is not exactly one.
    pub fn on(&self, points: &Region) -> Option<Outcome<'a>> {
        let possible = (self.0.iter()).filter(|(_, own)| !own.intersection(points).is_empty());
        Some(possible.exactly_one().ok()?.0)
    }

    /// The points at which the result may have an outcome for which `is_change` is true.
    pub fn region(&self, is_change: impl Fn(Outcome<'a>) -> bool) -> Region {
        let changes = self.0.iter().filter(|(outcome, _)| is_change(*outcome));
        changes.flat_map(|(_, points)| points.boxes()).collect()
    }
}

struct OutcomeWalk<'a> {
    apply: Apply<'a>,
    inputs: Vec<Value<'a>>,
    guards: Guards<'a>,
    known: HashMap<Value<'a>, Vec<(Outcome<'a>, Region)>>,
}

impl<'a> OutcomeWalk<'a> {
    fn outcomes(&mut self, value: Value<'a>) -> Vec<(Outcome<'a>, Region)> {
        if let Some(known) = self.known.get(&value) {
            return known.clone();
        }
        let found = match value.producer() {
            Some(op) if op.is(scf::IF) => {
                let yielded = |side: usize| op.blocks()[side].yielded()[value.position()];
                self.either(op.operand(0), [yielded(0), yielded(1)])
            }
            Some(op) if op.is(arith::SELECT) => {
                self.either(op.operand(0), [op.operand(1), op.operand(2)])
            }
            Some(op) if op.is(stencil::STORE_RESULT) => match op.operands()[..] {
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
