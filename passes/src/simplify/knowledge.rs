//! The ranges and truth values that are known at one place in a stage, from the defining operations
//! and the enclosing conditions.

use halocline_core::element::Scalar;
use halocline_dialects::ir::{
    Op, Value,
    ops::{arith, scf},
};
use itertools::Itertools;

use super::{
    operator::Operator,
    range::{Outcomes, Range},
    scoped::Scoped,
};

/// The depth to which a compound condition, such as `a and (b and c)`, is analysed.
const MAX_DEPTH: usize = 6;

#[derive(Clone, Copy)]
enum Fact {
    Range(Range),
    Truth(bool),
}

#[derive(Default)]
pub struct Knowledge<'a>(Scoped<Value<'a>, Fact>);

impl<'a> Knowledge<'a> {
    pub fn range(&self, value: Value<'a>) -> Range {
        match (self.0.get(&value), number(value)) {
            (_, Some(number)) => Range::of_number(number),
            (Some(Fact::Range(range)), _) => range,
            _ => Range::ANY,
        }
    }

    pub fn set_range(&mut self, value: Value<'a>, range: Range) {
        if range != Range::ANY {
            self.0.set(value, Fact::Range(range));
        }
    }

    /// The value of a condition, if that is known.
    pub fn truth(&self, condition: Value<'a>) -> Option<bool> {
        match self.0.get(&condition) {
            Some(Fact::Truth(truth)) => Some(truth),
            _ => Some(condition.constant()?.as_integer()? != 0),
        }
    }

    /// The value of an `arith.cmpf`, if the ranges of its operands decide it.
    pub fn decide(&self, comparison: Op<'a>) -> Option<bool> {
        let wanted = Outcomes::of_predicate(comparison.integer("predicate")?)?;
        let [left, right] = [0, 1].map(|side| self.range(comparison.operand(side)));
        let possible = left.compare(right);
        let holds = wanted.contains(possible);
        (holds || !wanted.intersects(possible)).then_some(holds)
    }

    /// The range of the float that `op` computes.
    pub fn infer(&mut self, op: Op<'a>, ty: Scalar, is_fast: bool) -> Range {
        let operands = op.operands();
        match (Operator::of(op), op.name()) {
            (Some(Operator::Select), _) => {
                let [then, otherwise] = [(1, true), (2, false)].map(|(side, truth)| {
                    let mark = self.enter(Some((operands[0], truth)));
                    let range = self.range(operands[side]);
                    self.leave(mark);
                    range
                });
                then.union(otherwise)
            }
            (Some(operator), _) => {
                let ranges = operands.iter().map(|&each| self.range(each)).collect_vec();
                let range = match operator == Operator::Mul && operands[0] == operands[1] {
                    true => ranges[0].squared(ty),
                    false => Range::of_operation(operator, ty, &ranges),
                };
                match is_fast {
                    true => range.relaxed(operator, &ranges),
                    false => range,
                }
            }
            (_, arith::EXTF) => self.range(operands[0]),
            (_, arith::UITOFP) => Range::between(0.0, u64::MAX as f64),
            (_, arith::SITOFP) => Range::between(i64::MIN as f64, i64::MAX as f64),
            _ => Range::ANY,
        }
    }

    /// Starts a scope in which the condition `given` has the stated value. Returns the mark to pass
    /// to [`Self::leave`].
    pub fn enter(&mut self, given: Option<(Value<'a>, bool)>) -> usize {
        let mark = self.0.enter();
        if let Some((condition, truth)) = given {
            self.assume(condition, truth, 0);
        }
        mark
    }

    pub fn leave(&mut self, mark: usize) {
        self.0.leave(mark);
    }

    fn assume(&mut self, condition: Value<'a>, truth: bool, depth: usize) {
        self.0.set(condition, Fact::Truth(truth));
        let Some(op) = condition.producer().filter(|_| depth < MAX_DEPTH) else {
            return;
        };
        match (op.name(), truth) {
            (arith::ANDI, true) | (arith::ORI, false) => {
                for operand in op.operands() {
                    self.assume(operand, truth, depth + 1);
                }
            }
            // A short-circuit `and` or `or`. A side that yields the opposite truth value cannot
            // have been taken.
            (scf::IF, _) => {
                let sides = [0, 1].map(|side| op.blocks()[side].yielded()[condition.position()]);
                let is_ruled_out = |side: &Value<'a>| self.truth(*side) == Some(!truth);
                if let Some(other) = sides.iter().position(is_ruled_out) {
                    self.assume(op.operand(0), other == 1, depth + 1);
                    self.assume(sides[1 - other], truth, depth + 1);
                }
            }
            (arith::XORI, _) => {
                if let Some(flips) = op.operand(1).constant().and_then(|c| c.as_integer()) {
                    self.assume(op.operand(0), truth != (flips != 0), depth + 1);
                }
            }
            (arith::CMPF, _) => {
                if let Some(holds) = op.integer("predicate").and_then(Outcomes::of_predicate) {
                    let outcomes = if truth { holds } else { !holds };
                    let (left, right) = (op.operand(0), op.operand(1));
                    self.set_range(left, self.range(left).given(outcomes, self.range(right)));
                    let mirrored = outcomes.mirrored();
                    self.set_range(right, self.range(right).given(mirrored, self.range(left)));
                }
            }
            _ => {}
        }
    }
}

/// The value of a float constant.
pub fn number(value: Value) -> Option<f64> {
    value.constant()?.as_float()
}
