//! `gamma`, by Stirling's series, the recurrence for small arguments and Euler's reflection.

use super::Machine;
use super::coefficients::{LN_SQRT_TWO_PI, STIRLING};
use super::exponential::exp_wide;
use super::logarithm::log_wide;
use super::quarter_turns::quarter_turn;
use super::real::{Whole, two_to};
use super::trigonometric::sin_pi_wide;
use super::value::Real;
use super::wide::Wide;

/// The smallest argument for Stirling's series. A smaller one is increased by this much, using the
/// recurrence Γ(x + 1) = x Γ(x).
const SHIFT: f64 = 8.0;
/// Beyond this magnitude of x, Γ(x) overflows or underflows.
const SATURATED: f64 = 200.0;
/// Below this magnitude of x, Γ(x) is 1/x to working precision.
const TINY: f64 = two_to(-60);

/// Γ(x).
pub fn gamma<M: Machine>(x: Real<M>) -> Real<M> {
    let magnitude = x.abs().at_most(SATURATED);
    let (significand, k) = gamma_wide(magnitude);
    let reflected = || {
        // Euler's reflection formula, for negative x: Γ(x) = π / (sin(πx) |x| Γ(|x|)).
        let ratio = quarter_turn(x) / (sin_pi_wide(x) * significand * magnitude);
        [x.round()
            .equals(x)
            .select(f64::NAN, ratio.rounded().scale((1.0 - k.value).whole()))]
    };
    let [result] = x
        .ge(0.0)
        .branch(|| [significand.rounded().scale(k)], reflected);
    magnitude.lt(TINY).select(1.0 / x, result)
}

/// Computes Γ(x) in extended precision, as `(m, k)` with Γ(x) = m 2^k, for x from [`TINY`] to
/// [`SATURATED`].
fn gamma_wide<M: Machine>(x: Real<M>) -> (Wide<M>, Whole<M>) {
    let small = x.lt(SHIFT);
    let (significand, k) = exp_wide(log_gamma(Wide::sum(x, small.select(SHIFT, 0.0))));
    let significand = significand.normalised();
    // The rising factorial x (x + 1) ... (x + 7). Pairing factors from the two ends gives p (p + 6)
    // (p + 10) (p + 12), with p = x (x + 7).
    let pair = Wide::sum(x, 7.0) * x;
    let rising = pair * (pair + 6.0) * (pair + 10.0) * (pair + 12.0);
    (Wide::select(small, significand / rising, significand), k)
}

/// log Γ(z) = (z - ½) log(z) - z + log √(2π) + 1/(12z) - ..., for z ≥ [`SHIFT`].
fn log_gamma<M: Machine>(z: Wide<M>) -> Wide<M> {
    let log = log_wide(z.high).normalised();
    let inverse = 1.0 / z.high;
    let series = inverse * (inverse * inverse).polynomial(&STIRLING);
    let slope = log.high - 0.5 * inverse;
    let [high, low] = LN_SQRT_TWO_PI;
    (log * (z.high - 0.5) + -z.high + high + series).plus_small(z.low * slope + low)
}
