//! The hyperbolic functions and their inverses.

use super::Machine;
use super::coefficients::{COSH, COSH_32, SINH, SINH_32};
use super::exponential::{expm1_wide, reduce, saturation};
use super::logarithm::log_of_wide;
use super::value::Real;
use super::wide::Wide;

/// The hyperbolic sine.
pub fn sinh<M: Machine>(x: Real<M>) -> Real<M> {
    x.is_tiny()
        .select(x, mean_of_exponentials(x.abs(), -1.0).copysign(x))
}

/// The hyperbolic cosine.
pub fn cosh<M: Machine>(x: Real<M>) -> Real<M> {
    mean_of_exponentials(x.abs(), 1.0)
}

/// The hyperbolic tangent, as (e^2x - 1) / (e^2x + 1).
pub fn tanh<M: Machine>(x: Real<M>) -> Real<M> {
    // Clamp |x|, since tanh rounds to 1 beyond 20.
    let (significand, k) = expm1_wide(x.abs().at_most(20.0) * 2.0);
    let growth = significand.normalised().times_exact(k.value.power_of_two());
    let result = (growth / (growth + 2.0)).rounded();
    x.is_tiny().select(x, result.copysign(x))
}

/// The inverse hyperbolic sine.
pub fn asinh<M: Machine>(x: Real<M>) -> Real<M> {
    let magnitude = x.abs();
    let result = log_of_sum_with_root(magnitude, 1.0).copysign(x);
    (magnitude.ge(1.0 / x.large()) & magnitude.lt(f64::INFINITY)).select(result, x)
}

/// The inverse hyperbolic cosine.
pub fn acosh<M: Machine>(x: Real<M>) -> Real<M> {
    let result = x.lt(f64::INFINITY).select(log_of_sum_with_root(x, -1.0), x);
    x.gt(1.0)
        .select(result, x.equals(1.0).select(0.0, f64::NAN))
}

/// The inverse hyperbolic tangent, as log((1 + x) / (1 - x)) / 2.
pub fn atanh<M: Machine>(x: Real<M>) -> Real<M> {
    let (one, magnitude) = (x.constant(1.0), x.abs());
    let ratio = Wide::ordered_sum(one, magnitude) / Wide::ordered_sum(one, -magnitude);
    let inside = log_of_wide(ratio, None) * 0.5;
    let outside = magnitude.equals(1.0).select(f64::INFINITY, f64::NAN);
    let result = magnitude.lt(1.0).select(inside, outside);
    x.is_tiny().select(x, result.copysign(x))
}

/// (e^x + sign e^-x) / 2, for x not below zero.
///
/// With x = k ln(2) + r and w = sign 4^-k, this is 2^(k-1) ((1 + w) cosh(r) + (1 - w) sinh(r)).
fn mean_of_exponentials<M: Machine>(x: Real<M>, sign: f64) -> Real<M> {
    let (parts, k) = reduce(x.at_most(saturation(x)));
    let k = k.value;
    let r = parts.rounded();
    let square = r * r;
    let cosh_tail = square * square.polynomial_of(&COSH, &COSH_32);
    let sinh_tail = (r * square).mul_add(square.polynomial_of(&SINH, &SINH_32), parts.low);

    let w = (k * -2.0).at_least(-64.0).power_of_two() * sign;
    let even = Wide::ordered_sum(x.constant(1.0), w);
    let tails = (1.0 - w).mul_add(sinh_tail, even.high.mul_add(cosh_tail, even.low));
    let sum = Wide::product_plus(1.0 - w, parts.high, even.high).plus_small(tails);
    sum.rounded().scale((k - 1.0).whole())
}

/// log(x + √(x² + offset)), for finite `x` that makes the root positive.
fn log_of_sum_with_root<M: Machine>(x: Real<M>, offset: f64) -> Real<M> {
    let sum = (Wide::square(x) + offset).normalised().sqrt() + x;
    // For large x the sum is 2x, which could overflow, so compute log(x) + log(2) instead.
    let large = x.gt(x.large());
    let argument = Wide::select(large, Wide::new(x, x.constant(0.0)), sum);
    log_of_wide(argument, Some(large.select(1.0, 0.0)))
}
