//! `erf` and `erfc`: a polynomial near zero, and erfc(x) = e^-x² / (√π (x + h(x))) beyond.

use super::Machine;
use super::coefficients::{ERF, ERFC, LN_SQRT_PI};
use super::exponential::exp_wide;
use super::real::Whole;
use super::value::Real;
use super::wide::Wide;

/// The error function.
pub fn erf<M: Machine>(x: Real<M>) -> Real<M> {
    let magnitude = x.abs();
    let (numerator, denominator, k) = tail(magnitude);
    let far = 1.0 - (numerator.rounded() / denominator.high).scale(k);
    magnitude
        .lt(1.0)
        .select(x + beyond_identity(x), far.copysign(x))
}

/// 1 - erf(x).
pub fn erfc<M: Machine>(x: Real<M>) -> Real<M> {
    let magnitude = x.abs();
    let near = Wide::ordered_sum(x.constant(1.0), -x).plus_small(-beyond_identity(x));
    let (numerator, denominator, k) = tail(magnitude);
    let far = (numerator.normalised() / denominator).rounded().scale(k);
    magnitude
        .lt(0.75)
        .select(near.rounded(), x.lt(0.0).select(2.0 - far, far))
}

/// erf(x) - x, for |x| ≤ 1.
fn beyond_identity<M: Machine>(x: Real<M>) -> Real<M> {
    x * (x * x).polynomial(&ERF)
}

/// Computes erfc(x) for x ≥ ¾, as `(n, d, k)` with erfc(x) = 2^k n / d. Only `d` is normalised.
fn tail<M: Machine>(x: Real<M>) -> (Wide<M>, Wide<M>, Whole<M>) {
    // Clamp x, since erfc(x) underflows to zero before 28.
    let x = x.at_most(28.0);
    let [high, low] = LN_SQRT_PI;
    let exponent = (Wide::square(x) + high).plus_small(x.constant(low));
    let (numerator, k) = exp_wide(-exponent);
    // h(x) decays like 1/(2x). Substituting (x - 3) / (x + 3) maps its long range to a short
    // interval, on which one polynomial fits.
    let shifted = x + 3.0;
    let h = ((x - 3.0) / shifted).polynomial(&ERFC);
    (numerator, Wide::ordered_sum(x, h), k)
}
