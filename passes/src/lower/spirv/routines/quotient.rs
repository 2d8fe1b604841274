//! Correctly rounded division and square root, from hardware estimates with about 20 correct bits.
//!
//! Newton's method brings the significand within a few units of the last place. The remainder is
//! then small enough to compute exactly in wrapping integers, and gives the final correction and
//! rounding.

use halocline_core::element::Scalar;
use halocline_dialects::ir::ops::{math, spirv};

use super::{Number, format::Format, power_of_two};

pub fn divide<'a>(a: Number<'a>, b: Number<'a>) -> Number<'a> {
    let format = Format::of(a);
    let (a, b, precision) = (format.split(a), format.split(b), format.precision);
    let shortfall = a.digits.less(b.digits).count(a.digits);
    let (dividend, divisor) = (a.digits << shortfall, format.to_float(b.digits));
    let mut inverse = reciprocal(divisor);
    for _ in 0..2 {
        inverse = inverse * (inverse.like(2.0) - divisor * inverse);
    }
    let remainder = |digits| (dividend << precision) - b.digits * digits;
    let near = format.to_integer(format.to_float(dividend) * inverse * power_of_two(precision));
    let nearest = near + format.to_integer(format.to_float(remainder(near)) * inverse);
    let exponent = a.exponent - b.exponent + format.bias - shortfall;
    let bits = round(format, nearest, remainder(nearest), exponent);

    let (infinity, [a_size, b_size]) = (format.infinity(), [a.magnitude, b.magnitude]);
    let is_infinite = a_size.equals(infinity) | b_size.equals(0);
    let is_zero = a_size.equals(0) | b_size.equals(infinity);
    let is_nan = is_infinite & is_zero | a_size.greater(infinity) | b_size.greater(infinity);
    let bits = is_zero.select(bits.like(0), is_infinite.select(bits.like(infinity), bits));
    is_nan
        .select(bits.like(format.nan()), bits | a.sign ^ b.sign)
        .bitcast()
}

pub fn root(x: Number) -> Number {
    let format = Format::of(x);
    let (parts, precision) = (format.split(x), format.precision);
    let exponent = parts.exponent + format.bias;
    let square = parts.digits << (exponent & 1);
    let scaled = format.to_float(square) * power_of_two(1 - precision);
    let mut inverse = reciprocal(scaled.map(spirv::GL_SQRT));
    for _ in 0..2 {
        inverse = inverse * (inverse.like(1.5) - scaled * inverse * inverse * 0.5);
    }
    let remainder = |digits| (square << (precision + 1)) - digits * digits;
    let near = format.to_integer(scaled * inverse * power_of_two(precision));
    let step = format.to_float(remainder(near)) * inverse * power_of_two(-1 - precision);
    let nearest = near + format.to_integer(step);
    let bits = round(format, nearest, remainder(nearest), exponent >> 1);

    let is_own_root = parts.magnitude.equals(0) | x.bitcast().equals(format.infinity());
    let is_nan = parts.sign.differs(0) | parts.magnitude.greater(format.infinity());
    is_own_root.select(x, is_nan.select(bits.like(format.nan()), bits).bitcast())
}

/// Rounds a significand that is less than one unit from the exact value. The sign of `remainder`
/// says on which side that value lies.
fn round<'a>(
    format: Format,
    digits: Number<'a>,
    remainder: Number<'a>,
    exponent: Number<'a>,
) -> Number<'a> {
    format.round(
        digits - remainder.less(0).count(digits),
        remainder.differs(0),
        exponent,
    )
}

pub fn guess_quotient<'a>(a: Number<'a>, b: Number<'a>) -> [Number<'a>; 2] {
    let mut inverse = reciprocal(b);
    if b.scalar() == Scalar::F64 {
        inverse = fma(inverse, fma(-b, inverse, b.like(1.0)), inverse);
    }
    let near = a * inverse;
    let quotient = fma(fma(-b, near, a), inverse, near);
    [quotient, is_nearest(quotient, fma(-b, quotient, a), b)]
}

pub fn guess_root(x: Number) -> [Number; 2] {
    let near = x.map(spirv::GL_SQRT);
    let root = fma(fma(-near, near, x), reciprocal(near + near), near);
    [root, is_nearest(root, fma(-root, root, x), root + root)]
}

/// Whether `x` is the correctly rounded result: its error, `residual / slope`, is below half an
/// ulp. This never holds near overflow or underflow, where the test itself would be inexact.
fn is_nearest<'a>(x: Number<'a>, residual: Number<'a>, slope: Number<'a>) -> Number<'a> {
    let format = Format::of(x);
    // Take the ulp from just below `x`, since the spacing below a power of two is half that above
    // it.
    let scale = (1.0 - power_of_two(1 - format.precision)) * power_of_two(-format.precision);
    let half_gap = ((x * scale).bitcast() & format.infinity()).bitcast();
    let bound = slope.abs() * half_gap;
    residual.abs().less(bound) & bound.greater(power_of_two(1 - format.bias))
}

/// The device's own approximation of `1 / x`.
fn reciprocal(x: Number) -> Number {
    x.like(1.0).zip(spirv::F_DIV, x)
}

pub fn fma<'a>(a: Number<'a>, b: Number<'a>, c: Number<'a>) -> Number<'a> {
    Number::new(a.at, a.at.compute(math::FMA, &[a.value, b.value, c.value]))
}
