//! Logarithms, from x = 2^k (1 + f) and log(1 + f) = 2 atanh(s) with s = f / (2 + f).

use std::f64::consts::FRAC_1_SQRT_2;

use super::Machine;
use super::coefficients::{ATANH, LN_2_PARTS, LOG, LOG2_E_PARTS, LOG10_2_PARTS, LOG10_E_PARTS};
use super::value::Real;
use super::wide::Wide;

/// The natural logarithm.
pub fn log<M: Machine>(x: Real<M>) -> Real<M> {
    let (f, k) = reduce(x);
    with_special_values(x, assemble(k, f, shortfall(f)))
}

/// The logarithm to base 2.
pub fn log2<M: Machine>(x: Real<M>) -> Real<M> {
    let (f, k) = reduce(x);
    let fraction = log1p_times(f, LOG2_E_PARTS);
    let sum = Wide::ordered_sum(k, fraction.high).plus_small(fraction.low);
    with_special_values(x, sum.rounded())
}

/// The logarithm to base 10.
pub fn log10<M: Machine>(x: Real<M>) -> Real<M> {
    let (f, k) = reduce(x);
    let fraction = log1p_times(f, LOG10_E_PARTS);
    let [high, low] = LOG10_2_PARTS;
    let sum = Wide::ordered_sum(k * high, fraction.high).plus_small(fraction.low + k * low);
    with_special_values(x, sum.rounded())
}

/// log(1 + x).
pub fn log1p<M: Machine>(x: Real<M>) -> Real<M> {
    let high = 1.0 + x;
    // The low part is exact up to 2^53, and of no weight beyond.
    let result = log_of_wide(Wide::new(high, x - (high - 1.0)), None);
    high.equals(1.0)
        .select(x, with_special_values(high, result))
}

/// log(x 2^doublings), for positive finite `x`.
pub fn log_of_wide<'m, M: Machine>(x: Wide<'m, M>, doublings: Option<Real<'m, M>>) -> Real<'m, M> {
    let (f, k) = reduce(x.high);
    let k = doublings.map_or(k, |doublings| k + doublings);
    assemble(k, f, shortfall(f) - x.low / x.high)
}

/// The logarithm of a positive finite number to about 64 bits, of which `high` has 26.
pub fn log_wide<M: Machine>(x: Real<M>) -> Wide<M> {
    let (f, k) = reduce(x);
    let denominator = 2.0 + f;

    // Take h near s, a multiple of 3 with so few bits that 2h + 2h³/3 has two exact terms.
    let third = (f / denominator * (1.0 / 3.0)).leading_bits(16);
    let h = third * 3.0;
    let square = h * h;
    let linear = h + h;
    let cubic = square * (third + third);
    let higher = square * h * square * square.polynomial(&ATANH);

    // Then atanh(s) = atanh(h) + atanh(d), where d = (s - h) / (1 - sh) is below 2^-15 s.
    let f_high = f.leading_bits(26);
    let d = (f - linear - h * f_high - h * (f - f_high)) / (denominator - h * f);
    let rest = higher + d * (2.0 + d * d * (2.0 / 3.0));

    // Taken from the largest down, the terms cancel `high` without a rounding that matters.
    let whole = k * LN_2_PARTS[0];
    let high = (whole + linear + cubic + rest).leading_bits(26);
    Wide::new(
        high,
        whole - high + linear + cubic + rest + k * LN_2_PARTS[1],
    )
}

/// `(f, k)` with x = 2^k (1 + f) exactly, and 1 + f between √½ and √2.
fn reduce<M: Machine>(x: Real<M>) -> (Real<M>, Real<M>) {
    let (significand, k) = x.decompose(FRAC_1_SQRT_2);
    (significand - 1.0, k)
}

/// f - log(1 + f). As 2s = f - sf, the rounding of s touches only this small part of the result.
fn shortfall<M: Machine>(f: Real<M>) -> Real<M> {
    let s = f / (2.0 + f);
    let square = s * s;
    s * (f - square * square.polynomial(&LOG))
}

/// k ln(2) + f - shortfall.
fn assemble<'m, M: Machine>(k: Real<'m, M>, f: Real<'m, M>, shortfall: Real<'m, M>) -> Real<'m, M> {
    let [high, low] = LN_2_PARTS;
    k * high + (f + (k * low - shortfall))
}

/// log(1 + f) times a constant whose first part has 26 bits.
fn log1p_times<M: Machine>(f: Real<M>, [high, low]: [f64; 2]) -> Wide<M> {
    let f_high = f.leading_bits(26);
    let rest = f - f_high - shortfall(f);
    Wide::new(f_high * high, f_high * low + rest * (high + low))
}

fn with_special_values<'m, M: Machine>(x: Real<'m, M>, logarithm: Real<'m, M>) -> Real<'m, M> {
    let not_positive = x.equals(0.0).select(f64::NEG_INFINITY, f64::NAN);
    let positive = x.lt(f64::INFINITY).select(logarithm, x);
    x.gt(0.0).select(positive, not_positive)
}
