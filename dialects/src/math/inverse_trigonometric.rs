//! `asin`, `acos`, `atan` and `atan2`, each as a multiple of π/4 plus a small angle.

use super::Machine;
use super::coefficients::{ASIN, ATAN, QUARTER_PI_PARTS};
use super::value::{Condition, Real};
use super::wide::Wide;

/// The inverse sine.
pub fn asin<M: Machine>(x: Real<M>) -> Real<M> {
    let (steep, angle) = reduced_arcsine(x.abs());
    let (eighths, factor) = (steep.select(2.0, 0.0), steep.select(-2.0, 1.0));
    add_eighth_turns(eighths, angle.times_exact(factor)).copysign(x)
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
    let (eighths, tangent) = reduce_slope(x.abs(), x.constant(1.0));
    let angle = small_arctangent(tangent);
    add_eighth_turns(eighths, angle).copysign(x)
}

/// The angle of the point (x, y).
pub fn atan2<'m, M: Machine>(y: Real<'m, M>, x: Real<'m, M>) -> Real<'m, M> {
    let (rise, run) = (y.abs(), x.abs());
    // Halving keeps their sum finite, and is exact when both are large.
    let shrink = (rise.gt(1.0) & run.gt(1.0)).select(0.5, 1.0);
    let (eighths, tangent) = reduce_slope(rise * shrink, run * shrink);
    // Two zeros or two infinities have no ratio.
    let tangent = rise.equals(run).select(0.0, tangent);

    let sign = x.sign();
    let eighths = sign.lt(0.0).select(4.0 - eighths, eighths);
    add_eighth_turns(eighths, small_arctangent(tangent * sign)).copysign(y)
}

/// Whether x > ½, and then acos(x)/2, else asin(x).
fn reduced_arcsine<M: Machine>(x: Real<M>) -> (Condition<M>, Wide<M>) {
    let steep = x.gt(0.5);
    let square = steep.select((1.0 - x) * 0.5, x * x);
    let sine = steep.select(square.sqrt(), x);
    (
        steep,
        Wide::new(sine, sine * square * square.polynomial(&ASIN)),
    )
}

/// `(n, t)` with atan(rise / run) = n π/4 + atan(t) and |t| ≤ ½.
fn reduce_slope<'m, M: Machine>(rise: Real<'m, M>, run: Real<'m, M>) -> (Real<'m, M>, Real<'m, M>) {
    // Between these limits the difference is exact. Two infinities count as neither flat nor steep.
    let flat = (rise + rise).lt(run) | rise.equals(0.0);
    let steep = (run + run).lt(rise);
    let numerator = flat.select(rise, steep.select(-run, rise - run));
    let denominator = flat.select(run, steep.select(rise, rise + run));
    (
        flat.select(0.0, steep.select(2.0, 1.0)),
        numerator / denominator,
    )
}

fn small_arctangent<M: Machine>(t: Real<M>) -> Wide<M> {
    let square = t * t;
    Wide::new(t, t * square * square.polynomial(&ATAN))
}

/// eighths π/4 + angle.
fn add_eighth_turns<'m, M: Machine>(eighths: Real<'m, M>, angle: Wide<'m, M>) -> Real<'m, M> {
    let [high, low] = QUARTER_PI_PARTS;
    Wide::ordered_sum(eighths * high, angle.high)
        .plus_small(angle.low + eighths * low)
        .rounded()
}
