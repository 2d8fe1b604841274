//! `asin`, `acos`, `atan` and `atan2`, each as a multiple of π/4 plus a small angle.

use super::coefficients::{ASIN, ASIN_32, ATAN, ATAN_32, QUARTER_PI_PARTS, QUARTER_PI_PARTS_32};
use super::value::{Condition, Real};
use super::wide::Wide;
use super::{Machine, Precision};

/// The inverse sine.
pub fn asin<M: Machine>(x: Real<M>) -> Real<M> {
    let (steep, angle) = reduced_arcsine(x.abs());
    let (eighths, factor) = (steep.select(2.0, 0.0), steep.select(-2.0, 1.0));
    let result = add_eighth_turns(eighths, angle.times_exact(factor));
    x.is_tiny().select(x, result.copysign(x))
}

/// The inverse cosine.
pub fn acos<M: Machine>(x: Real<M>) -> Real<M> {
    let (steep, angle) = reduced_arcsine(x.abs());
    let sign = x.sign();
    let eighths = steep.select(2.0 - 2.0 * sign, 2.0);
    add_eighth_turns(eighths, angle.times_exact(steep.select(2.0, -1.0) * sign))
}

/// The inverse tangent.
pub fn atan<M: Machine>(x: Real<M>) -> Real<M> {
    // Clamp |x| at a limit beyond which atan rounds to π/2.
    let rise = x.abs().at_most(x.large() * x.large());
    let (eighths, numerator, denominator) = reduce_slope(rise, x.constant(1.0));
    let angle = match x.precision() {
        Precision::Double => small_arctangent(numerator / denominator),
        // Single precision must stay within 1 ulp, rather than 2, so it corrects for the rounding
        // errors of the quotient.
        Precision::Single => {
            let lost = eighths.equals(1.0).select(rise - (denominator - 1.0), 0.0);
            let tangent = Wide::new(numerator, x.constant(0.0)) / Wide::new(denominator, lost);
            small_arctangent(tangent.high).plus_small(tangent.low)
        }
    };
    x.is_tiny()
        .select(x, add_eighth_turns(eighths, angle).copysign(x))
}

/// The angle of the point (x, y).
pub fn atan2<'m, M: Machine>(y: Real<'m, M>, x: Real<'m, M>) -> Real<'m, M> {
    let (rise, run) = (y.abs(), x.abs());
    // If both magnitudes exceed 1, halve them, which is exact, so that their sum cannot overflow.
    let shrink = (rise.gt(1.0) & run.gt(1.0)).select(0.5, 1.0);
    let (eighths, numerator, denominator) = reduce_slope(rise * shrink, run * shrink);
    // Equal magnitudes reduce to a tangent of 0. Select it, since two zeros or two infinities would
    // give NaN.
    let tangent = rise.equals(run).select(0.0, numerator / denominator);

    let sign = x.sign();
    let eighths = sign.lt(0.0).select(4.0 - eighths, eighths);
    add_eighth_turns(eighths, small_arctangent(tangent * sign)).copysign(y)
}

/// Range reduction for `asin` and `acos`, for x from 0 to 1. Returns `(true, acos(x)/2)` if x > ½,
/// and `(false, asin(x))` otherwise.
fn reduced_arcsine<M: Machine>(x: Real<M>) -> (Condition<M>, Wide<M>) {
    let steep = x.gt(0.5);
    let square = steep.select((1.0 - x) * 0.5, x * x);
    let sine = steep.select(square.sqrt(), x);
    let mut tail = sine * square * square.polynomial_of(&ASIN, &ASIN_32);
    // Single precision must stay within 1 ulp, rather than 2, so it corrects for the rounding error
    // of the square root.
    if x.precision() == Precision::Single {
        let lost = (-sine).mul_add(sine, square) / (sine + sine);
        tail = (steep & x.lt(1.0)).select(tail + lost, tail);
    }
    (steep, Wide::new(sine, tail))
}

/// Range reduction for `atan`: returns `(n, a, b)` with atan(rise / run) = n π/4 + atan(a / b) and
/// |a / b| ≤ ½.
fn reduce_slope<'m, M: Machine>(
    rise: Real<'m, M>,
    run: Real<'m, M>,
) -> (Real<'m, M>, Real<'m, M>, Real<'m, M>) {
    // For slopes from ½ to 2, `rise - run` is exact (Sterbenz's lemma). Two infinities count as
    // neither flat nor steep.
    let flat = (rise + rise).lt(run) | rise.equals(0.0);
    let steep = (run + run).lt(rise);
    let numerator = flat.select(rise, steep.select(-run, rise - run));
    let denominator = flat.select(run, steep.select(rise, rise + run));
    (
        flat.select(0.0, steep.select(2.0, 1.0)),
        numerator,
        denominator,
    )
}

fn small_arctangent<M: Machine>(t: Real<M>) -> Wide<M> {
    let square = t * t;
    Wide::new(t, t * square * square.polynomial_of(&ATAN, &ATAN_32))
}

/// Computes `eighths` π/4 + `angle`, rounded to one float.
fn add_eighth_turns<'m, M: Machine>(eighths: Real<'m, M>, angle: Wide<'m, M>) -> Real<'m, M> {
    let [high, low] = eighths.pick(QUARTER_PI_PARTS, QUARTER_PI_PARTS_32);
    Wide::ordered_sum(eighths * high, angle.high)
        .plus_small(eighths.mul_add(low, angle.low))
        .rounded()
}
