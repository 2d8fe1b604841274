//! Interval arithmetic on floats, which also tracks NaN and the sign of zero.
//!
//! Rounding is monotonic, so applying an operation to its operands' bounds gives the bounds of its
//! result.

use halocline_core::element::Scalar;
use itertools::iproduct;

use super::operator::Operator;

/// The values that a float may have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Range {
    /// The inclusive lower bound of a value that is not NaN. The bounds treat -0 and +0 as equal.
    pub low: f64,
    /// The inclusive upper bound of a value that is not NaN.
    pub high: f64,
    pub may_be_nan: bool,
    pub may_be_minus_zero: bool,
}

bitflags::bitflags! {
    /// The ways in which two floats may compare.
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub struct Outcomes: u8 {
        const LESS = 1;
        const EQUAL = 2;
        const GREATER = 4;
        const UNORDERED = 8;
    }
}

/// The outcomes for which each predicate of `arith.cmpf` holds: false, oeq, ogt, oge, olt, ole,
/// one, ord, ueq, ugt, uge, ult, ule, une, uno, true.
const PREDICATES: [u8; 16] = [0, 2, 4, 6, 1, 3, 5, 7, 10, 12, 14, 9, 11, 13, 8, 15];

impl Outcomes {
    /// The outcomes for which the `arith.cmpf` with this predicate holds.
    pub fn of_predicate(predicate: i64) -> Option<Self> {
        Self::from_bits(*PREDICATES.get(usize::try_from(predicate).ok()?)?)
    }

    /// The predicate of the `arith.cmpf` that holds for just these outcomes.
    pub fn predicate(self) -> i64 {
        let position = PREDICATES.iter().position(|&bits| bits == self.bits());
        position.expect("each set has a predicate") as i64
    }

    /// The outcomes with the operands swapped: `LESS` and `GREATER` trade places.
    pub fn mirrored(self) -> Self {
        let mut mirrored = self;
        mirrored.set(Self::LESS, self.contains(Self::GREATER));
        mirrored.set(Self::GREATER, self.contains(Self::LESS));
        mirrored
    }
}

impl Range {
    pub const ANY: Self = Self {
        low: f64::NEG_INFINITY,
        high: f64::INFINITY,
        may_be_nan: true,
        may_be_minus_zero: true,
    };

    /// The numbers from `low` to `high`, without -0.
    pub fn between(low: f64, high: f64) -> Self {
        Self {
            low,
            high,
            may_be_nan: false,
            may_be_minus_zero: false,
        }
    }

    pub fn of_number(number: f64) -> Self {
        match number.is_nan() {
            // A range cannot be empty, so NaN gets [0, 0], which widens a union the least.
            true => Self::between(0.0, 0.0).or_nan(true),
            false => Self::between(number, number).or_minus_zero(number.is_sign_negative()),
        }
    }

    /// The only value in the range, if it has exactly one.
    pub fn as_number(self) -> Option<f64> {
        // Adding 0 clears the sign of a zero bound.
        (self.low == self.high && !self.may_be_nan && !self.may_be_minus_zero)
            .then_some(self.low + 0.0)
    }

    /// Whether every value in the range is -0, +0 or NaN.
    pub fn is_zero_or_nan(self) -> bool {
        self.low == 0.0 && self.high == 0.0
    }

    /// Whether the range holds a negative number or -0.
    pub fn may_be_negative(self) -> bool {
        self.low < 0.0 || self.may_be_minus_zero
    }

    /// Whether no value in this range is below one in `other`. NaN is ignored, and -0 counts as
    /// below +0.
    pub fn is_at_least(self, other: Self) -> bool {
        self.low > other.high || self.low == other.high && !self.may_be_minus_zero
    }

    /// The smallest range that holds both ranges.
    pub fn union(self, other: Self) -> Self {
        Self::between(self.low.min(other.low), self.high.max(other.high))
            .or_nan(self.may_be_nan || other.may_be_nan)
            .or_minus_zero(self.may_be_minus_zero || other.may_be_minus_zero)
    }

    /// The possible outcomes of comparing a value in this range with one in `other`.
    pub fn compare(self, other: Self) -> Outcomes {
        let mut outcomes = Outcomes::empty();
        outcomes.set(Outcomes::LESS, self.low < other.high);
        outcomes.set(Outcomes::GREATER, self.high > other.low);
        outcomes.set(
            Outcomes::EQUAL,
            self.low <= other.high && self.high >= other.low,
        );
        outcomes.set(Outcomes::UNORDERED, self.may_be_nan || other.may_be_nan);
        outcomes
    }

    /// Narrows this range, given that comparing its value with one in `other` had one of
    /// `outcomes`.
    pub fn given(self, outcomes: Outcomes, other: Self) -> Self {
        let may_be_unordered = outcomes.contains(Outcomes::UNORDERED);
        if may_be_unordered && other.may_be_nan {
            return self;
        }
        let (floor, ceiling) = match outcomes.contains(Outcomes::EQUAL) {
            true => (other.low, other.high),
            false => (other.low.next_up(), other.high.next_down()),
        };
        let (mut low, mut high) = (self.low, self.high);
        if !outcomes.contains(Outcomes::LESS) {
            low = low.max(floor);
        }
        if !outcomes.contains(Outcomes::GREATER) {
            high = high.min(ceiling);
        }
        if low > high {
            return self;
        }
        Self::between(low, high)
            .or_nan(self.may_be_nan && may_be_unordered)
            .or_minus_zero(self.may_be_minus_zero)
    }

    /// The range of an operation in the type `ty`, on operands in these ranges.
    pub fn of_operation(operator: Operator, ty: Scalar, x: &[Self]) -> Self {
        let corners = || {
            let pairs = iproduct!([x[0].low, x[0].high], [x[1].low, x[1].high]);
            pairs.map(|(a, b)| operator.evaluate(ty, &[a, b]))
        };
        let range = match operator {
            Operator::Add => Self::around(corners())
                .or_minus_zero(x[0].may_be_minus_zero && x[1].may_be_minus_zero),
            Operator::Sub => Self::around(corners())
                .or_minus_zero(x[0].may_be_minus_zero && x[1].contains_zero()),
            Operator::Mul => Self::around(corners())
                .or_nan(x[0].contains_zero() && x[1].may_be_infinite())
                .or_nan(x[1].contains_zero() && x[0].may_be_infinite())
                .or_minus_zero(x[0].may_be_negative() || x[1].may_be_negative()),
            Operator::Div if !x[1].contains_zero() => Self::around(corners())
                .or_minus_zero(x[0].may_be_negative() || x[1].may_be_negative()),
            Operator::Div if x[0].is_zero_or_nan() => x[0].or_nan(true).or_minus_zero(true),
            Operator::Div if !x[0].may_be_negative() && !x[1].may_be_negative() => {
                Self::between(0.0, f64::INFINITY).or_nan(true)
            }
            Operator::Min | Operator::Max => Self::around(corners()).or_minus_zero(
                match operator {
                    Operator::Max => x.iter().all(|each| each.may_be_negative()),
                    _ => true,
                } && x.iter().any(|each| each.may_be_minus_zero),
            ),
            Operator::Neg => Self::between(-x[0].high, -x[0].low).or_minus_zero(true),
            Operator::Abs => {
                Self::between(x[0].low.max(-x[0].high).max(0.0), x[0].high.max(-x[0].low))
            }
            Operator::Sqrt => {
                let roots = [x[0].low, x[0].high].map(|end| operator.evaluate(ty, &[end]));
                Self::around(roots.into_iter()).or_minus_zero(x[0].may_be_minus_zero)
            }
            Operator::Exp | Operator::Exp2 => Self::between(0.0, f64::INFINITY),
            _ => Self::ANY,
        };
        range.or_nan(x.iter().any(|each| each.may_be_nan))
    }

    /// The range of a value times itself.
    pub fn squared(self, ty: Scalar) -> Self {
        let size = Self::of_operation(Operator::Abs, ty, &[self]);
        Self {
            may_be_nan: self.may_be_nan,
            ..Self::of_operation(Operator::Mul, ty, &[size, size])
        }
    }

    /// Widens the range of a result for fast mode, given the operands' ranges `x`. Reassociation
    /// changes rounding, so only the sign can be relied on, and not even that where terms may
    /// cancel.
    pub fn relaxed(self, operator: Operator, x: &[Self]) -> Self {
        let have_one_sign = |a: Self, low: f64, high: f64| {
            a.low >= 0.0 && low >= 0.0 || a.high <= 0.0 && high <= 0.0
        };
        let keeps_sign = match operator {
            Operator::Neg | Operator::Abs | Operator::Min | Operator::Max => return self,
            Operator::Add => have_one_sign(x[0], x[1].low, x[1].high),
            Operator::Sub => have_one_sign(x[0], -x[1].high, -x[1].low),
            _ => true,
        };
        let end = |is_zero: bool, infinity| if keeps_sign && is_zero { 0.0 } else { infinity };
        let low = end(self.low >= 0.0, f64::NEG_INFINITY);
        Self::between(low, end(self.high <= 0.0, f64::INFINITY))
            .or_nan(self.may_be_nan)
            .or_minus_zero(true)
    }

    /// The smallest range that holds `results`. A NaN result also adds 0, because next to a corner
    /// such as `0 * inf` the products are zero.
    fn around(results: impl Iterator<Item = f64>) -> Self {
        let ranges = results.map(Self::of_number);
        Self {
            may_be_minus_zero: false,
            ..ranges.reduce(Self::union).expect("there are results")
        }
    }

    pub fn contains_zero(self) -> bool {
        self.low <= 0.0 && self.high >= 0.0
    }

    fn may_be_infinite(self) -> bool {
        self.low.is_infinite() || self.high.is_infinite()
    }

    fn or_nan(mut self, may_be: bool) -> Self {
        self.may_be_nan |= may_be;
        self
    }

    fn or_minus_zero(mut self, may_be: bool) -> Self {
        self.may_be_minus_zero |= may_be && self.contains_zero();
        self
    }
}
