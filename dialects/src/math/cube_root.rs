//! The cube root, `cbrt`, from a polynomial guess and one series correction.

use super::Machine;
use super::coefficients::{CBRT, CBRT_2, CBRT_32};
use super::value::Real;

/// The binomial series of ((1 + e)^⅓ - 1) / e.
const CORRECTION: [f64; 3] = [1.0 / 3.0, -1.0 / 9.0, 5.0 / 81.0];

/// The real cube root.
pub fn cbrt<M: Machine>(x: Real<M>) -> Real<M> {
    let magnitude = x.abs();
    let (significand, exponent) = magnitude.decompose(1.0);
    let k = (exponent * (1.0 / 3.0)).round();
    let left_over = exponent - k * 3.0;
    let factor = left_over
        .lt(0.0)
        .select(1.0 / CBRT_2, left_over.gt(0.0).select(CBRT_2, 1.0));

    // Truncate the guess to a third of the significand's bits, so that its cube is exact.
    let guess = (significand.polynomial_of(&CBRT, &CBRT_32) * factor).leading_bits(x.pick(17, 8));
    let cube = guess * guess * guess;
    let excess = (significand * left_over.power_of_two() - cube) / cube;
    let root = (guess + guess * excess * excess.polynomial(&CORRECTION)) * k.power_of_two();
    magnitude.is_positive_finite().select(root.copysign(x), x)
}
