//! Analyses guards: conditions on the position, such as `i < 1`. Finds the points at which a
//! condition may be true, and those at which it may be false.

use std::{collections::HashMap, ops::Range};

use halocline_core::geometry::{Bounds, FAR, Region};
use halocline_dialects::{
    ir::{
        Op, Value,
        ops::{arith, scf, stencil},
    },
    stencil::Index,
};

/// The points at which a condition may be true, and those at which it may be false.
/// Where it depends on data, a point is in both.
#[derive(Clone, Debug)]
pub struct ConditionRegions {
    /// Where it may be true.
    pub holds: Region,
    /// Where it may be false.
    pub fails: Region,
}

/// The guard analysis, with a cache of the conditions analysed so far.
#[derive(Default)]
pub struct Guards<'a>(HashMap<Value<'a>, ConditionRegions>);

impl ConditionRegions {
    /// The value of the condition, if it is the same at all `points`.
    pub fn value_on(&self, points: &Region) -> Option<bool> {
        let [may_hold, may_fail] =
            [&self.holds, &self.fails].map(|side| !side.intersection(points).is_empty());
        (may_hold != may_fail).then_some(may_hold)
    }

    fn unknown() -> Self {
        let (holds, fails) = (Bounds::EVERYWHERE.into(), Bounds::EVERYWHERE.into());
        Self { holds, fails }
    }

    fn exactly(holds: Region) -> Self {
        let fails = Region::from(Bounds::EVERYWHERE).without(&holds);
        Self { holds, fails }
    }

    fn constant(value: bool) -> Self {
        Self::exactly(value.then_some(Bounds::EVERYWHERE).into_iter().collect())
    }

    fn negated(self) -> Self {
        let (holds, fails) = (self.fails, self.holds);
        Self { holds, fails }
    }

    /// The regions of the condition `if self { then } else { otherwise }`.
    fn choose(&self, then: &Self, otherwise: &Self) -> Self {
        let either = |a: &Region, b: &Region| {
            self.holds
                .intersection(a)
                .union(&self.fails.intersection(b))
        };
        Self {
            holds: either(&then.holds, &otherwise.holds),
            fails: either(&then.fails, &otherwise.fails),
        }
    }
}

impl<'a> Guards<'a> {
    /// The points at which the `i1` value `condition` may be true, and those at which it may be
    /// false.
    pub fn split(&mut self, condition: Value<'a>) -> ConditionRegions {
        if let Some(known) = self.0.get(&condition) {
            return known.clone();
        }
        let split = self
            .derive(condition)
            .unwrap_or_else(ConditionRegions::unknown);
        self.0.insert(condition, split.clone());
        split
    }

    /// Whether `op` restricts its regions to certain positions. A read that is hoisted out of such
    /// a region might go out of bounds.
    pub fn confines(&mut self, op: Op<'a>) -> bool {
        op.is(stencil::LEVELS) || op.is(scf::IF) && self.narrows(op.operand(0))
    }

    /// Whether position alone decides `condition` at some points. A read in a branch on it may then
    /// rely on the branch to stay in bounds.
    fn narrows(&mut self, condition: Value<'a>) -> bool {
        let ConditionRegions { holds, fails } = self.split(condition);
        !Region::from(Bounds::EVERYWHERE)
            .without(&holds.intersection(&fails))
            .is_empty()
    }

    fn derive(&mut self, condition: Value<'a>) -> Option<ConditionRegions> {
        let op = condition.producer()?;
        let mut operand = |index| self.split(op.operand(index));
        Some(match op.name() {
            arith::CONSTANT => ConditionRegions::constant(condition.constant()?.as_integer()? != 0),
            arith::CMPI => comparison(op)?,
            arith::ANDI => operand(0).choose(&operand(1), &ConditionRegions::constant(false)),
            arith::ORI => operand(0).choose(&ConditionRegions::constant(true), &operand(1)),
            arith::XORI => operand(0).choose(&operand(1).negated(), &operand(1)),
            arith::SELECT => operand(0).choose(&operand(1), &operand(2)),
            scf::IF => {
                let test = operand(0);
                let mut branch =
                    |n| Some(self.split(op.region(n)?.yielded()[condition.position()]));
                test.choose(&branch(0)?, &branch(1)?)
            }
            _ => return None,
        })
    }
}

/// `sign * coordinate + constant`; a plain constant has the sign 0.
#[derive(Clone, Copy)]
struct Affine {
    axis: usize,
    sign: i64,
    constant: i64,
}

/// The greatest depth of operations that is followed when matching an affine expression.
const MAX_DEPTH: usize = 8;

impl Affine {
    fn of(value: Value, depth: usize) -> Option<Self> {
        // Integers of fewer than 32 bits could overflow on ordinary coordinates.
        let wide = value.ty().as_scalar()?.bits() >= 32;
        let op = value.producer().filter(|_| wide && depth < MAX_DEPTH)?;
        let operand = |index| Self::of(op.operand(index), depth + 1);
        let affine = match op.name() {
            stencil::INDEX => {
                let index = Index::of(op)?;
                let axis = index.axis();
                Self {
                    axis,
                    sign: 1,
                    constant: index.offset()[axis],
                }
            }
            arith::CONSTANT => Self {
                axis: 0,
                sign: 0,
                constant: value.constant()?.as_integer()?,
            },
            arith::INDEX_CAST | arith::EXTSI | arith::TRUNCI => operand(0)?,
            arith::ADDI => operand(0)?.plus(operand(1)?, 1)?,
            arith::SUBI => operand(0)?.plus(operand(1)?, -1)?,
            _ => return None,
        };
        (affine.constant.unsigned_abs() < 1 << 30).then_some(affine)
    }

    fn plus(self, other: Self, factor: i64) -> Option<Self> {
        (self.sign == 0 || other.sign == 0).then_some(Self {
            axis: self.axis.max(other.axis),
            sign: self.sign + factor * other.sign,
            constant: self.constant + factor * other.constant,
        })
    }

    /// The points at which the expression's value lies in `values`.
    fn within(self, values: Range<i64>) -> Region {
        let (first, past) = (values.start - self.constant, values.end - self.constant);
        let coordinates = match self.sign {
            1 => first..past,
            -1 => 1 - past..1 - first,
            _ if values.contains(&self.constant) => -FAR..FAR,
            _ => 0..0,
        };
        let slab = Bounds::EVERYWHERE.with_range(self.axis, coordinates);
        slab.intersection(Bounds::EVERYWHERE).into_iter().collect()
    }
}

/// If `value` is a coordinate of the point plus a constant, returns the axis and the constant.
pub(super) fn coordinate_offset(value: Value) -> Option<(usize, i64)> {
    let affine = Affine::of(value, 0).filter(|affine| affine.sign == 1)?;
    Some((affine.axis, affine.constant))
}

fn comparison(op: Op) -> Option<ConditionRegions> {
    const NEGATIVE: i64 = -4 * FAR;
    let (left, right) = (Affine::of(op.operand(0), 0)?, Affine::of(op.operand(1), 0)?);
    let difference = left.plus(right, -1)?;
    let below = |limit| ConditionRegions::exactly(difference.within(NEGATIVE..limit));
    // An unsigned comparison gives the opposite of the signed one if exactly one side is negative.
    let negative = |side: Affine| ConditionRegions::exactly(side.within(NEGATIVE..0));
    let unsigned = |signed: ConditionRegions| {
        let mixed = negative(left).choose(&negative(right).negated(), &negative(right));
        mixed.choose(&signed.clone().negated(), &signed)
    };
    Some(match op.integer("predicate")? {
        0 => ConditionRegions::exactly(difference.within(0..1)), // eq
        1 => ConditionRegions::exactly(difference.within(0..1)).negated(), // ne
        2 => below(0),                                           // slt
        3 => below(1),                                           // sle
        4 => below(1).negated(),                                 // sgt
        5 => below(0).negated(),                                 // sge
        6 => unsigned(below(0)),                                 // ult
        7 => unsigned(below(1)),                                 // ule
        8 => unsigned(below(1).negated()),                       // ugt
        _ => unsigned(below(0).negated()),                       // uge
    })
}
