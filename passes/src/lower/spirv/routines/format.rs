//! Floats as integers: taken apart, and put together with one rounding.

use halocline_core::element::Scalar;

use super::Number;

/// The layout of a type of float.
#[derive(Clone, Copy)]
pub struct Format {
    pub float: Scalar,
    pub integer: Scalar,
    pub width: i64,
    /// The digits of a significand, with the leading 1.
    pub precision: i64,
    pub bias: i64,
}

/// A float. Unless it is zero or not finite, it is `digits * 2^(exponent - bias - precision + 1)`.
#[derive(Clone, Copy)]
pub struct Parts<'a> {
    /// Its sign bit, in place.
    pub sign: Number<'a>,
    /// Its other bits.
    pub magnitude: Number<'a>,
    /// These begin with a 1, even for a subnormal number.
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

    /// The bits of infinity, which are all those of the exponent.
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
        // Converting the bits of a subnormal number scales it, even where arithmetic would flush it.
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

    /// The magnitude nearest to `digits`, which has one digit more than a float and begins with a 1;
    /// or to a little more, if `is_more` holds.
    pub fn round<'a>(
        self,
        digits: Number<'a>,
        is_more: Number<'a>,
        exponent: Number<'a>,
    ) -> Number<'a> {
        let clamp = |x: Number<'a>, least: i64, most: i64| {
            x.zip("arith.maxsi", least).zip("arith.minsi", most)
        };
        let (digits, one) = (digits << 1 | is_more.count(digits), digits.like(1));
        let dropped = clamp(one - exponent, 0, self.precision + 1) + 2;
        let nearly_half = (one << (dropped - 1)) - 1;
        let rounded = (digits + nearly_half + (digits >> dropped & 1)) >> dropped;
        // The leading 1 adds to the exponent, and so does a carry.
        let bits = ((clamp(exponent, 1, 2 * self.bias + 1) - 1) << (self.precision - 1)) + rounded;
        bits.zip("arith.minui", self.infinity())
    }

    pub fn to_float(self, x: Number) -> Number {
        x.to("arith.sitofp", self.float)
    }

    /// The nearest integer.
    pub fn to_integer(self, x: Number) -> Number {
        x.map("math.roundeven").to("arith.fptosi", self.integer)
    }
}
