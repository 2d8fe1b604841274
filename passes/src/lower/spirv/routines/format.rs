//! Software floating point: splits floats into integer fields, and reassembles them with one
//! rounding.

use halocline_core::element::Scalar;
use halocline_dialects::ir::ops::{arith, math};

use super::Number;

/// The parameters of an IEEE 754 binary format.
#[derive(Clone, Copy)]
pub struct Format {
    pub float: Scalar,
    pub integer: Scalar,
    pub width: i64,
    /// The number of significand bits, including the leading 1.
    pub precision: i64,
    pub bias: i64,
}

/// The fields of a float. Unless it is zero or not finite, its magnitude is
/// `digits * 2^(exponent - bias - precision + 1)`.
#[derive(Clone, Copy)]
pub struct Parts<'a> {
    /// The sign bit, in its original position.
    pub sign: Number<'a>,
    /// The float's bits without the sign.
    pub magnitude: Number<'a>,
    /// The significand, normalised to have a leading 1 even for a subnormal number.
    pub digits: Number<'a>,
    pub exponent: Number<'a>,
}

impl Format {
    pub fn of(x: Number) -> Self {
        let (float, integer, precision, bias) = match x.scalar() {
            Scalar::F32 => (Scalar::F32, Scalar::I32, 24, 127),
            _ => (Scalar::F64, Scalar::I64, 53, 1023),
        };
        Self {
            float,
            integer,
            width: float.bits().into(),
            precision,
            bias,
        }
    }

    /// The bit pattern of infinity, which is also the mask of the exponent.
    pub fn infinity(self) -> i64 {
        (2 * self.bias + 1) << (self.precision - 1)
    }

    /// The bits of a NaN.
    pub fn nan(self) -> i64 {
        self.infinity() | 1 << (self.precision - 2)
    }

    pub fn split(self, x: Number) -> Parts {
        let (sign, one) = (-1 << (self.width - 1), 1 << (self.precision - 1));
        let magnitude = x.bitcast() & !sign;
        // Normalise a subnormal by converting its bits from integer to float. That works even on
        // devices whose arithmetic flushes subnormals.
        let is_small = magnitude.less(one);
        let normal = is_small.select(self.to_float(magnitude).bitcast(), magnitude);
        let scale = is_small.select(magnitude.like(self.bias + self.precision - 2), 0);
        Parts {
            sign: x.bitcast() & sign,
            magnitude,
            digits: normal & (one - 1) | one,
            exponent: (normal >> (self.precision - 1)) - scale,
        }
    }

    /// Rounds to nearest, ties to even, and returns the float's bits without a sign. `digits` is a
    /// normalised significand with one extra bit, and `is_more` is the sticky bit: whether the
    /// exact value is slightly larger.
    pub fn round<'a>(
        self,
        digits: Number<'a>,
        is_more: Number<'a>,
        exponent: Number<'a>,
    ) -> Number<'a> {
        let clamp = |x: Number<'a>, least: i64, most: i64| {
            x.zip(arith::MAXSI, least).zip(arith::MINSI, most)
        };
        let (digits, one) = (digits << 1 | is_more.count(digits), digits.like(1));
        let dropped = clamp(one - exponent, 0, self.precision + 1) + 2;
        let nearly_half = (one << (dropped - 1)) - 1;
        let rounded = (digits + nearly_half + (digits >> dropped & 1)) >> dropped;
        // The leading 1 carries into the exponent field, hence the `- 1`. A carry from rounding
        // does too.
        let bits = ((clamp(exponent, 1, 2 * self.bias + 1) - 1) << (self.precision - 1)) + rounded;
        bits.zip(arith::MINUI, self.infinity())
    }

    pub fn to_float(self, x: Number) -> Number {
        x.to(arith::SITOFP, self.float)
    }

    /// The nearest integer.
    pub fn to_integer(self, x: Number) -> Number {
        x.map(math::ROUNDEVEN).to(arith::FPTOSI, self.integer)
    }
}
