//! `exp`, `exp2` and `expm1`, from e^x = 2^k e^r with |r| ≤ ln(2)/2.

use std::f64::consts::{LN_2, LOG2_E};

use super::Machine;
use super::coefficients::{EXP, LN_2_PARTS};
use super::value::Real;
use super::wide::Wide;

/// Beyond this magnitude every exponential has overflowed or underflowed, even to base 2.
pub const SATURATED: f64 = 1100.0;

/// e^x.
pub fn exp<M: Machine>(x: Real<M>) -> Real<M> {
    let (r, k) = reduce(x.at_least(-SATURATED).at_most(SATURATED));
    (1.0 + expm1_reduced(r).rounded()).scale(k)
}

/// 2^x.
pub fn exp2<M: Machine>(x: Real<M>) -> Real<M> {
    let x = x.at_least(-SATURATED).at_most(SATURATED);
    let k = x.round();
    let r = (x - k) * LN_2;
    (1.0 + (r + beyond_linear(r))).scale(k)
}

/// e^x - 1.
pub fn expm1<M: Machine>(x: Real<M>) -> Real<M> {
    // The result is -1 below the first limit and infinite above the second.
    let (significand, k) = expm1_wide(x.at_least(-40.0).at_most(710.0));
    x.equals(0.0).select(x, significand.rounded().scale(k))
}

/// `(m, k)` with e^x - 1 = m 2^k, for x from -700 to [`SATURATED`]. `m` is not normalised.
pub fn expm1_wide<M: Machine>(x: Real<M>) -> (Wide<M>, Real<M>) {
    let (r, k) = reduce(x);
    let growth = expm1_reduced(r);
    let offset = 1.0 - (-k).at_least(-64.0).power_of_two();
    (
        Wide::ordered_sum(offset, growth.high).plus_small(growth.low),
        k,
    )
}

/// `(m, k)` with e^x = m 2^k, to about a quarter of an ulp. `m` is not normalised.
///
/// `x.low` may be as large as 2^-14, and `x.high` as large as [`SATURATED`].
pub fn exp_wide<M: Machine>(x: Wide<M>) -> (Wide<M>, Real<M>) {
    let (r, k) = reduce(x.high);
    let growth = expm1_reduced(r.plus_small(x.low));
    (
        Wide::ordered_sum(k.constant(1.0), growth.high).plus_small(growth.low),
        k,
    )
}

/// `(r, k)` with x = k ln(2) + r, for |x| up to [`SATURATED`]. `r` is not normalised.
pub fn reduce<M: Machine>(x: Real<M>) -> (Wide<M>, Real<M>) {
    let k = (x * LOG2_E).round();
    let [high, low] = LN_2_PARTS;
    (Wide::new(x - k * high, k * -low), k)
}

fn expm1_reduced<M: Machine>(r: Wide<M>) -> Wide<M> {
    r.plus_small(beyond_linear(r.rounded()))
}

/// e^r - 1 - r.
fn beyond_linear<M: Machine>(r: Real<M>) -> Real<M> {
    r * r * r.polynomial(&EXP)
}
