//! Extended precision by Dekker's double-word ("double-double") arithmetic, in which a number is
//! the unevaluated sum of two floats.
//!
//! Products are accurate only for magnitudes well clear of overflow and underflow.

use std::ops::{Add, Div, Mul, Neg};

use super::Machine;
use super::value::{Condition, Operand, Real};

/// An extended-precision number: the unevaluated sum `high + low`.
///
/// `*`, `/` and [`sqrt`](Self::sqrt) neglect terms in `low` squared, so an operand whose `low` is
/// more than a few rounding errors must be [normalised](Self::normalised) first.
pub struct Wide<'m, M: Machine> {
    /// The leading part.
    pub high: Real<'m, M>,
    /// The correction to `high`.
    pub low: Real<'m, M>,
}

impl<M: Machine> Copy for Wide<'_, M> {}
impl<M: Machine> Clone for Wide<'_, M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'m, M: Machine> Wide<'m, M> {
    /// The number `high + low`, without normalising it.
    pub fn new(high: Real<'m, M>, low: Real<'m, M>) -> Self {
        Self { high, low }
    }

    /// A constant, on the machine of `beside`.
    pub fn constant(beside: Real<'m, M>, [high, low]: [f64; 2]) -> Self {
        Self::new(beside.constant(high), beside.constant(low))
    }

    /// The exact sum of two floats (the TwoSum algorithm).
    pub fn sum(a: Real<'m, M>, b: impl Operand<M>) -> Self {
        let b = Real::new(a.machine, b.on(a.machine));
        let high = a + b;
        let from_b = high - a;
        Self::new(high, (a - (high - from_b)) + (b - from_b))
    }

    /// The exact sum in half the operations of [`Self::sum`] (Fast2Sum). `large` must be zero, or
    /// have an exponent no less than that of `small`.
    pub fn ordered_sum(large: Real<'m, M>, small: Real<'m, M>) -> Self {
        let high = large + small;
        Self::new(high, (large - high) + small)
    }

    /// The exact product of two floats, by a fused multiply-add.
    pub fn product(a: Real<'m, M>, b: Real<'m, M>) -> Self {
        let high = a * b;
        Self::new(high, a.mul_add(b, -high))
    }

    /// `a * b + c` with its rounding error. `c` must be zero or much larger than the product.
    pub fn product_plus(a: Real<'m, M>, b: Real<'m, M>, c: Real<'m, M>) -> Self {
        let high = a.mul_add(b, c);
        Self::new(high, a.mul_add(b, c - high))
    }

    /// The exact square.
    pub fn square(x: Real<'m, M>) -> Self {
        Self::product(x, x)
    }

    /// `then` where `condition` holds, else `otherwise`.
    pub fn select(condition: Condition<'m, M>, then: Self, otherwise: Self) -> Self {
        let high = condition.select(then.high, otherwise.high);
        Self::new(high, condition.select(then.low, otherwise.low))
    }

    /// Adds a term small enough that its rounding error does not matter.
    pub fn plus_small(self, term: Real<'m, M>) -> Self {
        Self::new(self.high, self.low + term)
    }

    /// Multiplies by `factor`, which must be plus or minus a power of two, so that nothing rounds.
    pub fn times_exact(self, factor: Real<'m, M>) -> Self {
        Self::new(self.high * factor, self.low * factor)
    }

    /// Renormalises the number, so that `low` is at most half an ulp of `high`.
    pub fn normalised(self) -> Self {
        Self::ordered_sum(self.high, self.low)
    }

    /// Rounds the number to one float.
    pub fn rounded(self) -> Real<'m, M> {
        self.high + self.low
    }

    /// The square root of a positive number.
    pub fn sqrt(self) -> Self {
        let root = self.high.sqrt();
        let excess = (-root).mul_add(root, self.high) + self.low;
        Self::new(root, excess / (root + root))
    }
}

impl<M: Machine> Neg for Wide<'_, M> {
    type Output = Self;
    fn neg(self) -> Self {
        Self::new(-self.high, -self.low)
    }
}

impl<M: Machine, T: Operand<M>> Add<T> for Wide<'_, M> {
    type Output = Self;
    fn add(self, other: T) -> Self {
        Self::sum(self.high, other).plus_small(self.low)
    }
}

impl<M: Machine> Mul for Wide<'_, M> {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        let Self { high, low } = self * other.high;
        Self::new(high, self.high.mul_add(other.low, low))
    }
}

impl<'m, M: Machine> Mul<Real<'m, M>> for Wide<'m, M> {
    type Output = Self;
    fn mul(self, other: Real<'m, M>) -> Self {
        let Self { high, low } = Self::product(self.high, other);
        Self::new(high, self.low.mul_add(other, low))
    }
}

impl<M: Machine> Div for Wide<'_, M> {
    type Output = Self;
    fn div(self, divisor: Self) -> Self {
        let quotient = self.high / divisor.high;
        let excess = (-quotient).mul_add(divisor.high, self.high) + self.low;
        let excess = (-quotient).mul_add(divisor.low, excess);
        Self::new(quotient, excess / divisor.high)
    }
}
