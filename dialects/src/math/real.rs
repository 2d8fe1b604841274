//! Helpers that the routines share: polynomials, clamps, scaling and decomposing floats.
//!
//! Conversions between floats and integers add a large "magic" constant and reinterpret the bits.
//! Unlike the conversion instructions, that is defined for every input and vectorises without
//! AVX-512.

use super::value::{Condition, Integer, Real};
use super::{Machine, Precision};

/// Multiplying by 2 to this power turns any subnormal number into a normal one.
pub const SUBNORMAL_SHIFT: i64 = 54;

/// 2 to the power `exponent`, which must be that of a normal `f64`.
pub const fn two_to(exponent: i64) -> f64 {
    let format = Precision::Double;
    f64::from_bits(((exponent + format.exponent_bias()) << format.fraction_bits()) as u64)
}

/// The magic constant for conversions between floats and integers. Floats near it are spaced by 1,
/// so adding an integer to it adds the same integer to its bit pattern.
const fn unit_spaced(precision: Precision) -> f64 {
    1.5 * two_to(precision.fraction_bits())
}

/// A small integer, such as an exponent, held both as a float and as integer bits.
pub struct Whole<'m, M: Machine> {
    /// The integer as a float.
    pub value: Real<'m, M>,
    /// The integer in two's complement. Only the low 22 bits are meaningful.
    low_bits: Integer<'m, M>,
}

impl<M: Machine> Copy for Whole<'_, M> {}
impl<M: Machine> Clone for Whole<'_, M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'m, M: Machine> Real<'m, M> {
    /// The format of this float.
    pub fn precision(self) -> Precision {
        self.machine.precision()
    }

    /// Of two alternatives, the one for this float's precision.
    pub fn pick<T>(self, double: T, single: T) -> T {
        match self.precision() {
            Precision::Double => double,
            Precision::Single => single,
        }
    }

    /// The least normal number of this float's precision.
    pub fn least_normal(self) -> f64 {
        two_to(1 - self.precision().exponent_bias())
    }

    /// Evaluates a polynomial at this value by Horner's rule. The constant coefficient comes first.
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        let (&highest, rest) = coefficients.split_last().expect("a coefficient");
        let lower = rest.iter().rev();
        lower.fold(self.constant(highest), |sum, &next| sum.mul_add(self, next))
    }

    /// Evaluates a [polynomial](Self::polynomial), with the coefficients for this float's
    /// precision.
    pub fn polynomial_of(self, double: &[f64], single: &[f64]) -> Self {
        self.polynomial(self.pick(double, single))
    }

    /// The minimum of this value and `limit`. NaN propagates.
    pub fn at_most(self, limit: f64) -> Self {
        self.gt(limit).select(limit, self)
    }

    /// The maximum of this value and `limit`. NaN propagates.
    pub fn at_least(self, limit: f64) -> Self {
        self.lt(limit).select(limit, self)
    }

    /// 1 or -1, by the sign bit.
    pub fn sign(self) -> Self {
        self.constant(1.0).copysign(self)
    }

    /// Whether this is above zero and below infinity.
    pub fn is_positive_finite(self) -> Condition<'m, M> {
        self.gt(0.0) & self.lt(f64::INFINITY)
    }

    /// A magnitude above which x² + 1 rounds to x², at this float's precision.
    pub fn large(self) -> f64 {
        self.pick(two_to(28), two_to(13))
    }

    /// Whether this value x is so small that 1 + x² rounds to 1.
    pub fn is_tiny(self) -> Condition<'m, M> {
        self.abs().lt(1.0 / self.large())
    }

    /// Whether this is an odd integer.
    pub fn is_odd(self) -> Condition<'m, M> {
        let half = self * 0.5;
        (half - half.round()).abs().equals(0.5)
    }

    /// Truncates the significand to its leading `count` bits, so that products with it can be
    /// exact.
    pub fn leading_bits(self, count: i64) -> Self {
        (self.bits() & (-1 << (self.precision().fraction_bits() + 1 - count))).reinterpret()
    }

    /// Converts to an integer. The value must be integral, with a magnitude below half of
    /// `unit_spaced`.
    pub fn integer(self) -> Integer<'m, M> {
        let offset = unit_spaced(self.precision());
        (self + offset).bits() - self.precision().bits_of(offset)
    }

    /// Converts to a [`Whole`]. The value must be a small integer.
    pub fn whole(self) -> Whole<'m, M> {
        Whole {
            value: self,
            low_bits: (self + unit_spaced(self.precision())).bits(),
        }
    }

    /// The integer nearest to `self * factor`, which must be small.
    pub fn nearest_whole(self, factor: f64) -> Whole<'m, M> {
        let offset = unit_spaced(self.precision());
        let shifted = self.mul_add(factor, offset);
        Whole {
            value: shifted - offset,
            low_bits: shifted.bits(),
        }
    }

    /// 2 to this power, which must be the exponent of a normal number.
    pub fn power_of_two(self) -> Self {
        let format = self.precision();
        let biased = self + (unit_spaced(format) + format.exponent_bias() as f64);
        (biased.bits() << format.fraction_bits()).reinterpret()
    }

    /// Computes `self * 2^exponent`, like C's `ldexp`. The exponent may have up to twice the range
    /// of a normal number's.
    pub fn scale(self, exponent: Whole<'m, M>) -> Self {
        // Split the power into two normal factors, so that the result can be subnormal or infinite.
        // Only the second product rounds.
        let (format, place) = (self.precision(), self.precision().fraction_bits());
        let half = (exponent.low_bits << (place - 1)) + format.bits_of(1.0);
        let first = half & (-1 << place);
        self * first.reinterpret() * (half + half - first).reinterpret()
    }

    /// Computes `self * 2^exponent` by adding to the exponent bits. Both `self` and the result must
    /// be normal numbers.
    pub fn scale_normal(self, exponent: Whole<'m, M>) -> Self {
        (self.bits() + (exponent.low_bits << self.precision().fraction_bits())).reinterpret()
    }

    /// Splits this float into `(m, k)` with `self = m * 2^k` and `least <= m < 2 * least`, for
    /// `least` from 0.5 to 1.
    ///
    /// Unless `self` is positive and finite, the results are meaningless, but still finite and in
    /// range.
    pub fn decompose(self, least: f64) -> (Self, Self) {
        let subnormal = self.lt(self.least_normal());
        let normal = subnormal.select(self * two_to(SUBNORMAL_SHIFT), self);
        let (significand, shifted) = normal.decompose_normal(least);
        let offset = self.exponent_offset();
        let offset = subnormal.select(offset + SUBNORMAL_SHIFT as f64, offset);
        (significand, shifted - offset)
    }

    /// [`decompose`](Self::decompose) for a normal number, with `k` too large by the
    /// [`exponent_offset`](Self::exponent_offset).
    pub fn decompose_normal(self, least: f64) -> (Self, Self) {
        let (format, place) = (self.precision(), self.precision().fraction_bits());
        // The sum carries into the exponent just when the significand reaches `2 * least`.
        let bits = self.bits() + (format.bits_of(1.0) - format.bits_of(least));
        let significand = (bits & ((1 << place) - 1)) + format.bits_of(least);
        let exponent = (bits >> place) + format.bits_of(unit_spaced(format));
        (significand.reinterpret(), exponent.reinterpret())
    }

    /// The amount to subtract from the exponent that [`decompose_normal`](Self::decompose_normal)
    /// returns.
    pub fn exponent_offset(self) -> f64 {
        unit_spaced(self.precision()) + self.precision().exponent_bias() as f64
    }
}

impl<'m, M: Machine> Integer<'m, M> {
    /// Converts to a float. The integer's magnitude must be below half of `unit_spaced`.
    pub fn real(self) -> Real<'m, M> {
        let format = self.machine.precision();
        (self + format.bits_of(unit_spaced(format))).reinterpret() - unit_spaced(format)
    }
}
