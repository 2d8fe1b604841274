//! `pow`, as exp(y log|x|) with the exponent kept to about 64 bits.

use super::Machine;
use super::exponential::{SATURATED, exp_wide};
use super::logarithm::log_wide;
use super::value::Real;
use super::wide::Wide;

/// x^y.
pub fn pow<'m, M: Machine>(x: Real<'m, M>, y: Real<'m, M>) -> Real<'m, M> {
    let base = x.abs();
    let ordinary = base.is_positive_finite();
    let log = log_wide(base);
    // An infinite logarithm saturates below, which gives the results for zero and infinity.
    let log_high = ordinary.select(log.high, (base - 1.0) * f64::INFINITY);

    let y_high = y.leading_bits(26);
    let estimate = y * log_high;
    let saturated = estimate.abs().gt(SATURATED);
    let exponent = Wide::new(
        saturated.select(x.constant(SATURATED).copysign(estimate), y_high * log_high),
        saturated.select(0.0, (y - y_high) * log_high + y * log.low),
    );
    let (significand, k) = exp_wide(exponent);
    let magnitude = significand.rounded().scale(k);

    let magnitude = (base.equals(1.0) | y.equals(0.0)).select(1.0, magnitude);
    let integer_power = y.is_odd().select(magnitude.copysign(x), magnitude);
    let other_power = (ordinary & x.lt(0.0)).select(f64::NAN, magnitude);
    y.round().equals(y).select(integer_power, other_power)
}
