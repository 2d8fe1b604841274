//! Where a condition can hold, judging by the position of the point alone.

use std::{collections::HashMap, ops::Range};

use halocline_core::geometry::{Bounds, FAR, Region};
use halocline_dialects::{
    ir::{Op, Value},
    stencil::Index,
};

/// The points at which a condition may be true, and those at which it may be false.
/// Where it depends on data, a point is in both.
#[derive(Clone, Debug)]
pub struct Split {
    /// Where it may be true.
    pub holds: Region,
    /// Where it may be false.
    pub fails: Region,
}

/// The splits of the conditions seen so far.
#[derive(Default)]
pub struct Guards<'a>(HashMap<Value<'a>, Split>);

impl Split {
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

    /// The split of `if self { then } else { otherwise }`.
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
    /// Where an `i1` may be true, and where false.
    pub fn split(&mut self, condition: Value<'a>) -> Split {
        if let Some(known) = self.0.get(&condition) {
            return known.clone();
        }
        let split = self.derive(condition).unwrap_or_else(Split::unknown);
        self.0.insert(condition, split.clone());
        split
    }

    /// Whether only some points enter the regions of `op`, so that no read may be moved out of them.
    pub fn confines(&mut self, op: Op<'a>) -> bool {
        op.is("stencil.levels") || op.is("scf.if") && self.narrows(op.operand(0))
    }

    /// Whether a branch on `condition` is closed to some points, so that reads in it may rely on that.
    fn narrows(&mut self, condition: Value<'a>) -> bool {
        let Split { holds, fails } = self.split(condition);
        !Region::from(Bounds::EVERYWHERE)
            .without(&holds.intersection(&fails))
            .is_empty()
    }

    fn derive(&mut self, condition: Value<'a>) -> Option<Split> {
        let op = condition.producer()?;
        let mut operand = |index| self.split(op.operand(index));
        Some(match op.name() {
            "arith.constant" => Split::constant(condition.constant()?.as_integer()? != 0),
            "arith.cmpi" => comparison(op)?,
            "arith.andi" => operand(0).choose(&operand(1), &Split::constant(false)),
            "arith.ori" => operand(0).choose(&Split::constant(true), &operand(1)),
            "arith.xori" => operand(0).choose(&operand(1).negated(), &operand(1)),
            "arith.select" => operand(0).choose(&operand(1), &operand(2)),
            "scf.if" => {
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

/// Longer sums of constants are not looked through.
const MAX_DEPTH: usize = 8;

impl Affine {
    fn of(value: Value, depth: usize) -> Option<Self> {
        // Narrow integers wrap within the range of coordinates.
        let wide = value.ty().as_scalar()?.bits() >= 32;
        let op = value.producer().filter(|_| wide && depth < MAX_DEPTH)?;
        let operand = |index| Self::of(op.operand(index), depth + 1);
        let affine = match op.name() {
            "stencil.index" => {
                let index = Index::of(op)?;
                let axis = index.axis();
                Self {
                    axis,
                    sign: 1,
                    constant: index.offset()[axis],
                }
            }
            "arith.constant" => Self {
                axis: 0,
                sign: 0,
                constant: value.constant()?.as_integer()?,
            },
            "arith.index_cast" | "arith.extsi" | "arith.trunci" => operand(0)?,
            "arith.addi" => operand(0)?.plus(operand(1)?, 1)?,
            "arith.subi" => operand(0)?.plus(operand(1)?, -1)?,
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

    /// The points at which its value lies in `values`.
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

/// The axis and the constant of a value that is a coordinate of the point plus a constant.
pub(super) fn coordinate_offset(value: Value) -> Option<(usize, i64)> {
    let affine = Affine::of(value, 0).filter(|affine| affine.sign == 1)?;
    Some((affine.axis, affine.constant))
}

fn comparison(op: Op) -> Option<Split> {
    const NEGATIVE: i64 = -4 * FAR;
    let (left, right) = (Affine::of(op.operand(0), 0)?, Affine::of(op.operand(1), 0)?);
    let difference = left.plus(right, -1)?;
    let below = |limit| Split::exactly(difference.within(NEGATIVE..limit));
    // As unsigned numbers, two of different signs compare the other way round.
    let negative = |side: Affine| Split::exactly(side.within(NEGATIVE..0));
    let unsigned = |signed: Split| {
        let mixed = negative(left).choose(&negative(right).negated(), &negative(right));
        mixed.choose(&signed.clone().negated(), &signed)
    };
    Some(match op.integer("predicate")? {
        0 => Split::exactly(difference.within(0..1)), // eq
        1 => Split::exactly(difference.within(0..1)).negated(), // ne
        2 => below(0),                                // slt
        3 => below(1),                                // sle
        4 => below(1).negated(),                      // sgt
        5 => below(0).negated(),                      // sge
        6 => unsigned(below(0)),                      // ult
        7 => unsigned(below(1)),                      // ule
        8 => unsigned(below(1).negated()),            // ugt
        _ => unsigned(below(0).negated()),            // uge
    })
}
