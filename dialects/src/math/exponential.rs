//! `exp`, `exp2` and `expm1`, from e^x = 2^k e^r with |r| ≤ ln(2)/2.

use std::f64::consts::LOG2_E;

use super::Machine;
use super::coefficients::{EXP, EXP_32, EXP2, EXP2_32, EXPM1_32, LN_2_PARTS, LN_2_PARTS_32};
use super::real::{Whole, two_to};
use super::value::{Condition, Real};
use super::wide::Wide;

/// A magnitude beyond which e^x and 2^x both overflow or underflow, at the precision of `x`.
pub fn saturation<M: Machine>(x: Real<M>) -> f64 {
    x.pick(1100.0, 160.0)
}

/// Whether e^x and 2^x are sure to be normal numbers.
pub fn is_moderate<M: Machine>(x: Real<M>) -> Condition<M> {
    x.abs().lt(x.pick(704.0, 86.0))
}

/// e^x.
pub fn exp<M: Machine>(x: Real<M>) -> Real<M> {
    let (high, k) = subtract_ln_2_multiple(x);
    let r = k.value.mul_add(-ln_2(x)[1], high);
    let slope = r.mul_add(r.polynomial_of(&EXP, &EXP_32), 1.0);
    assemble(x, r.mul_add(slope, 1.0), k)
}

/// 2^x.
pub fn exp2<M: Machine>(x: Real<M>) -> Real<M> {
    let k = x.nearest_whole(1.0);
    let r = x - k.value;
    assemble(x, r.mul_add(r.polynomial_of(&EXP2, &EXP2_32), 1.0), k)
}

/// e^x - 1.
pub fn expm1<M: Machine>(x: Real<M>) -> Real<M> {
    // The result is -1 below the first limit and infinite above the second.
    let (least, most) = x.pick((-40.0, 710.0), (-18.0, 89.0));
    let (significand, k) = expm1_wide(x.at_least(least).at_most(most));
    let is_tiny = x.abs().lt(x.pick(two_to(-54), two_to(-25)));
    is_tiny.select(x, significand.rounded().scale(k))
}

/// Computes `significand` 2^k, the last step of an exponential of `x`. The arguments need be valid
/// only below [`saturation`]; beyond it, the result is 0 or infinity.
fn assemble<'m, M: Machine>(
    x: Real<'m, M>,
    significand: Real<'m, M>,
    k: Whole<'m, M>,
) -> Real<'m, M> {
    let usual = significand.scale_normal(k);
    let [result] = is_moderate(x).branch(|| [usual], || [scale_or_saturate(x, significand, k)]);
    result
}

/// The slow path of [`assemble`], which also handles subnormal results, overflow and NaN.
pub fn scale_or_saturate<'m, M: Machine>(
    x: Real<'m, M>,
    significand: Real<'m, M>,
    k: Whole<'m, M>,
) -> Real<'m, M> {
    // Adding infinity to x, rather than selecting infinity, propagates NaN.
    let saturated = x.lt(0.0).select(0.0, x + f64::INFINITY);
    let in_range = x.abs().lt(saturation(x));
    in_range.select(significand.scale(k), saturated)
}

/// Computes e^x - 1 in extended precision, as `(m, k)` with e^x - 1 = m 2^k, for x from -40 to
/// [`saturation`]. `m` is not normalised.
pub fn expm1_wide<M: Machine>(x: Real<M>) -> (Wide<M>, Whole<M>) {
    let (r, k) = reduce(x);
    let offset = Wide::sum(x.constant(1.0), -(-k.value).at_least(-64.0).power_of_two());
    let sum = Wide::ordered_sum(offset.high, r.high);
    (sum.plus_small(beyond_high(r) + offset.low), k)
}

/// Computes e^x in extended precision, as `(m, k)` with e^x = m 2^k, to about a quarter of an ulp.
/// `m` is not normalised.
///
/// `x.low` may be as large as 2^-12, and `x.high` may reach saturation.
pub fn exp_wide<M: Machine>(x: Wide<M>) -> (Wide<M>, Whole<M>) {
    let (high, k) = subtract_ln_2_multiple(x.high);
    let r = Wide::new(high, k.value.mul_add(-ln_2(high)[1], x.low));
    let sum = Wide::ordered_sum(high.constant(1.0), high);
    (sum.plus_small(beyond_high(r)), k)
}

/// Range reduction: returns `(r, k)` with x = k ln(2) + r, for |x| up to [`saturation`]. `r` is not
/// normalised.
pub fn reduce<M: Machine>(x: Real<M>) -> (Wide<M>, Whole<M>) {
    let (high, k) = subtract_ln_2_multiple(x);
    (Wide::new(high, k.value * -ln_2(x)[1]), k)
}

/// ln(2) as the sum of two positive parts, at the precision of `beside`. The first has so few bits
/// that its product with an exponent is exact.
pub fn ln_2<M: Machine>(beside: Real<M>) -> [f64; 2] {
    beside.pick(LN_2_PARTS, LN_2_PARTS_32)
}

/// The exact first step of range reduction: returns `(x - k h, k)`, where k is the integer nearest
/// to x / ln(2) and h is the first part of [`ln_2`].
fn subtract_ln_2_multiple<M: Machine>(x: Real<M>) -> (Real<M>, Whole<M>) {
    let k = x.nearest_whole(LOG2_E);
    (k.value.mul_add(-ln_2(x)[0], x), k)
}

/// The small terms of e^r for a reduced argument: e^r - 1 - `r.high`.
fn beyond_high<M: Machine>(r: Wide<M>) -> Real<M> {
    let sum = r.rounded();
    (sum * sum).mul_add(sum.polynomial_of(&EXP, &EXPM1_32), r.low)
}
