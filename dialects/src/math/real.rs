//! Small steps that the routines share: polynomials, clamps, and taking floats apart.
//!
//! Conversions between floats and integers are sums with a large constant. Unlike the conversion
//! instructions, these are defined for every input and vectorise without AVX-512.

use super::Machine;
use super::value::{Condition, Integer, Real};

/// The number of stored bits of a significand.
pub const FRACTION_BITS: i64 = 52;
/// Selects the stored bits of a significand.
pub const FRACTION_MASK: i64 = (1 << FRACTION_BITS) - 1;
/// What is added to an exponent before it is stored.
pub const EXPONENT_BIAS: i64 = 1023;

/// Floats near this one are spaced by 1, so adding an integer to it adds the same to its bits.
const UNIT_SPACED: f64 = 1.5 * two_to(FRACTION_BITS);

/// 2 to the power `exponent`, which must be that of a normal number.
pub const fn two_to(exponent: i64) -> f64 {
    f64::from_bits(((exponent + EXPONENT_BIAS) << FRACTION_BITS) as u64)
}

const fn bits_of(x: f64) -> i64 {
    x.to_bits() as i64
}

impl<'m, M: Machine> Real<'m, M> {
    /// Horner's rule, with the constant term first.
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        let (&highest, rest) = coefficients.split_last().expect("a coefficient");
        let lower = rest.iter().rev();
        lower.fold(self.constant(highest), |sum, &next| sum * self + next)
    }

    /// The lesser of this and `limit`. NaN passes.
    pub fn at_most(self, limit: f64) -> Self {
        self.gt(limit).select(limit, self)
    }

    /// The greater of this and `limit`. NaN passes.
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

    /// Whether this is an odd integer.
    pub fn is_odd(self) -> Condition<'m, M> {
        let half = self * 0.5;
        (half - half.round()).abs().equals(0.5)
    }

    /// The leading `count` bits of the significand, so that products with it can be exact.
    pub fn leading_bits(self, count: i64) -> Self {
        (self.bits() & (-1 << (FRACTION_BITS + 1 - count))).reinterpret()
    }

    /// An integral float below 2^51 in magnitude, as an integer.
    pub fn integer(self) -> Integer<'m, M> {
        (self + UNIT_SPACED).bits() - bits_of(UNIT_SPACED)
    }

    /// 2 to this power, which must be an integer from -1022 to 1023.
    pub fn power_of_two(self) -> Self {
        ((self + (UNIT_SPACED + EXPONENT_BIAS as f64)).bits() << FRACTION_BITS).reinterpret()
    }

    /// `self * 2^exponent`, for an integer of magnitude up to 2044.
    pub fn scale(self, exponent: Self) -> Self {
        // Two factors reach the subnormals and infinity, and only the second product rounds.
        let both = (exponent + (UNIT_SPACED + 2.0 * EXPONENT_BIAS as f64)).bits();
        let first = both >> 1;
        let second = both - first;
        self * (first << FRACTION_BITS).reinterpret() * (second << FRACTION_BITS).reinterpret()
    }

    /// `(m, k)` with `self = m * 2^k` and `least <= m < 2 * least`, for `least` from 0.5 to 1.
    ///
    /// Unless `self` is positive and finite they mean nothing, but are still finite and in range.
    pub fn decompose(self, least: f64) -> (Self, Self) {
        const BOOST: i64 = 54;
        const OFFSET: f64 = UNIT_SPACED + EXPONENT_BIAS as f64;
        let subnormal = self.lt(f64::MIN_POSITIVE);
        let normal = subnormal.select(self * two_to(BOOST), self);
        // The sum carries into the exponent just when the significand reaches `2 * least`.
        let bits = normal.bits() + (bits_of(1.0) - bits_of(least));
        let significand = ((bits & FRACTION_MASK) + bits_of(least)).reinterpret();
        let exponent = ((bits >> FRACTION_BITS) + bits_of(UNIT_SPACED)).reinterpret();
        (
            significand,
            exponent - subnormal.select(OFFSET + BOOST as f64, OFFSET),
        )
    }
}

impl<'m, M: Machine> Integer<'m, M> {
    /// An integer below 2^51 in magnitude, as a float.
    pub fn real(self) -> Real<'m, M> {
        (self + bits_of(UNIT_SPACED)).reinterpret() - UNIT_SPACED
    }
}
