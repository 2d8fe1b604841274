//! `pow`, as exp(y log|x|) with the exponent kept to about 11 more bits than a float has.

use super::Machine;
use super::exponential::{exp_wide, is_moderate, scale_or_saturate};
use super::logarithm::log_wide;
use super::value::Real;

/// x^y.
pub fn pow<'m, M: Machine>(x: Real<'m, M>, y: Real<'m, M>) -> Real<'m, M> {
    let exponent = log_wide(x.abs()) * y;
    let (significand, k) = exp_wide(exponent);
    let significand = significand.rounded();
    let usual = significand.scale_normal(k);
    // The slow path. An infinite logarithm saturates the exponential, which gives the right results
    // for a base of zero or infinity.
    let rare = || {
        let magnitude = scale_or_saturate(exponent.high, significand, k);
        [with_special_cases(x, y, magnitude)]
    };
    let [result] = (is_moderate(exponent.high) & x.gt(0.0)).branch(|| [usual], rare);
    result
}

/// Computes x^y from `magnitude` = exp(y log|x|), by applying the sign and C99's special cases.
pub fn with_special_cases<'m, M: Machine>(
    x: Real<'m, M>,
    y: Real<'m, M>,
    magnitude: Real<'m, M>,
) -> Real<'m, M> {
    let magnitude = (x.abs().equals(1.0) | y.equals(0.0)).select(1.0, magnitude);
    let integer_power = y.is_odd().select(magnitude.copysign(x), magnitude);
    let other_power = (-x).is_positive_finite().select(f64::NAN, magnitude);
    y.round().equals(y).select(integer_power, other_power)
}
