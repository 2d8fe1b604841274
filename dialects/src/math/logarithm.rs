//! Logarithms, from x = 2^k (1 + f) and log(1 + f) = 2 atanh(s) with s = f / (2 + f).

use super::coefficients::{
    ATANH, ATANH_32, INVERSE, INVERSE_32, LOG, LOG_32, LOG1P_32, LOG2_E_PARTS, LOG2_E_PARTS_32,
    LOG10_2_PARTS, LOG10_2_PARTS_32, LOG10_E_PARTS, LOG10_E_PARTS_32, TWO_THIRDS, TWO_THIRDS_32,
};
use super::exponential::ln_2;
use super::real::{SUBNORMAL_SHIFT, two_to};
use super::value::Real;
use super::wide::Wide;
use super::{Machine, Precision};

/// The lower end of the reduced range: √½, cut to 21 bits so that the range reduction involves only
/// the upper 32 bits of an `f64`.
const LEAST_SIGNIFICAND: f64 = 1482910.0 * two_to(-21);

/// The natural logarithm.
pub fn log<M: Machine>(x: Real<M>) -> Real<M> {
    let (m, k) = reduce(x);
    let [high, low] = ln_2(x);
    let f = m - 1.0;
    let rest = match x.precision() {
        // In single precision, a direct polynomial in f is cheaper than computing s = f / (2 + f).
        Precision::Single => (f * f.polynomial(&LOG1P_32)).mul_add(f, k * low),
        Precision::Double => beyond_linear(m, k * low),
    };
    // If k is infinite, so is the result: both parts of ln(2) are positive, so the two products
    // with k cannot cancel to NaN.
    k.mul_add(high, f + rest)
}

/// The logarithm to base 2.
pub fn log2<M: Machine>(x: Real<M>) -> Real<M> {
    let (m, k) = reduce(x);
    let fraction = log_times(m, x.pick(LOG2_E_PARTS, LOG2_E_PARTS_32));
    let sum = Wide::ordered_sum(k, fraction.high).plus_small(fraction.low);
    unless_special(k, sum.rounded())
}

/// The logarithm to base 10.
pub fn log10<M: Machine>(x: Real<M>) -> Real<M> {
    let (m, k) = reduce(x);
    let fraction = log_times(m, x.pick(LOG10_E_PARTS, LOG10_E_PARTS_32));
    let [high, low] = x.pick(LOG10_2_PARTS, LOG10_2_PARTS_32);
    let sum = Wide::ordered_sum(k * high, fraction.high).plus_small(k.mul_add(low, fraction.low));
    unless_special(k, sum.rounded())
}

/// log(1 + x).
pub fn log1p<M: Machine>(x: Real<M>) -> Real<M> {
    let high = 1.0 + x;
    // The low part is the rounding error of 1 + x. It is exact until x is so large that 1 is
    // rounded away, and negligible from there on.
    let result = log_of_wide(Wide::new(high, x - (high - 1.0)), None);
    high.equals(1.0).select(x, result)
}

/// log(x 2^doublings) for an extended-precision `x`, rounded to one float.
pub fn log_of_wide<'m, M: Machine>(x: Wide<'m, M>, doublings: Option<Real<'m, M>>) -> Real<'m, M> {
    let (m, k) = reduce(x.high);
    let k = doublings.map_or(k, |doublings| k + doublings);
    let [high, low] = ln_2(m);
    let rest = beyond_linear(m, k.mul_add(low, x.low / x.high));
    let sum = Wide::ordered_sum(k * high, m - 1.0).plus_small(rest);
    unless_special(k, sum.rounded())
}

/// The logarithm with about 11 more bits than a float has. `low` may be 2^-18 of `high`.
///
/// If the logarithm is infinite or NaN, so is `high`.
pub fn log_wide<M: Machine>(x: Real<M>) -> Wide<M> {
    let (m, k) = reduce(x);
    let (s, inverse) = ratio(m);
    let s_low = residual(m, s) * inverse;

    // 2 atanh(s) = 2s + s³ (2/3 + s² P(s²)). The correction `s_low` is multiplied by the
    // derivative, 2 / (1 - s²).
    let square = Wide::square(s);
    let (z, cube) = (square.high, square * s);
    let [first, second] = x.pick(TWO_THIRDS, TWO_THIRDS_32);
    let factor = Wide::product_plus(z, z.polynomial_of(&ATANH, &ATANH_32), x.constant(first));
    let series = Wide::product_plus(cube.high, factor.high, s + s);
    let low = cube.high.mul_add(factor.low + second, series.low);
    let low = cube.low.mul_add(factor.high, low);
    let low = s_low.mul_add(z.polynomial_of(&[2.0; 3], &[2.0; 2]), low);

    let [first, second] = ln_2(x);
    let high = k.mul_add(first, series.high);
    let lost = k.mul_add(first, -high) + series.high;
    Wide::new(high, k.mul_add(second, low) + lost)
}

/// Range reduction: returns `(m, k)` with x = m 2^k and m between √½ and √2. If log(x) is infinite
/// or NaN, `k` is that value.
pub fn reduce<M: Machine>(x: Real<M>) -> (Real<M>, Real<M>) {
    let offset = x.exponent_offset();
    let rare = || {
        let positive = x.lt(1.0).select(offset + SUBNORMAL_SHIFT as f64, -x);
        let not_positive = x.equals(0.0).select(f64::INFINITY, f64::NAN);
        let offset = x.gt(0.0).select(positive, not_positive);
        [x * two_to(SUBNORMAL_SHIFT), offset]
    };
    // Use `>`: LLVM would turn `>=` into a floating-point class test, which takes eight
    // instructions.
    let is_normal = x.gt(x.least_normal()) & x.lt(f64::INFINITY);
    let [normal, offset] = is_normal.branch(|| [x, x.constant(offset)], rare);
    let (m, shifted) = normal.decompose_normal(LEAST_SIGNIFICAND);
    (m, shifted - offset)
}

/// Returns s = (m - 1) / (m + 1), almost correctly rounded, and 1 / (m + 1) to half precision.
///
/// The divisor's range is so narrow that a polynomial and Newton's method beat a division.
fn ratio<M: Machine>(m: Real<M>) -> (Real<M>, Real<M>) {
    let mut inverse = m.polynomial_of(&INVERSE, &INVERSE_32);
    if m.precision() == Precision::Double {
        let error = (-(m + 1.0)).mul_add(inverse, 1.0);
        inverse = inverse.mul_add(error.mul_add(error, error), inverse);
    }
    let guess = (m - 1.0) * inverse;
    (residual(m, guess).mul_add(inverse, guess), inverse)
}

/// The residual f - s (2 + f) of the quotient s = f / (2 + f), where f = m - 1, with one rounding.
fn residual<'m, M: Machine>(m: Real<'m, M>, s: Real<'m, M>) -> Real<'m, M> {
    let f = m - 1.0;
    (-s).mul_add(f, s.mul_add(-2.0, f))
}

/// Computes log(m) - f + `addend`, where f = m - 1. Since 2s = f - sf, the rounding error of s
/// affects only this small part of log(m).
fn beyond_linear<'m, M: Machine>(m: Real<'m, M>, addend: Real<'m, M>) -> Real<'m, M> {
    let (s, _) = ratio(m);
    let square = s * s;
    let factor = square.mul_add(square.polynomial_of(&LOG, &LOG_32), -(m - 1.0));
    s.mul_add(factor, addend)
}

/// log(m) times the constant `high + low`, in extended precision, for a reduced argument `m`.
fn log_times<M: Machine>(m: Real<M>, [high, low]: [f64; 2]) -> Wide<M> {
    let (s, inverse) = ratio(m);
    let square = s * s;
    let cubic = square * square.polynomial_of(&LOG, &LOG_32);
    let rest = residual(m, s).mul_add(inverse + inverse, s * cubic);
    let product = Wide::product(s, m.constant(2.0 * high));
    Wide::new(
        product.high,
        rest.mul_add(high, s.mul_add(2.0 * low, product.low)),
    )
}

/// Returns `logarithm`, unless the `k` from [`reduce`] is infinite or NaN, and so is the result.
fn unless_special<'m, M: Machine>(k: Real<'m, M>, logarithm: Real<'m, M>) -> Real<'m, M> {
    k.abs().lt(f64::INFINITY).select(logarithm, k)
}
