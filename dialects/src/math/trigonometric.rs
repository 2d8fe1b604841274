//! `sin`, `cos` and `tan`.

use super::Machine;
use super::coefficients::{COS, COS_32, SIN, SIN_32};
use super::quarter_turns::{quarter_turn, reduce};
use super::value::Real;
use super::wide::Wide;

/// The sine.
pub fn sin<M: Machine>(x: Real<M>) -> Real<M> {
    let (rest, count) = reduce(x.abs());
    x.is_tiny()
        .select(x, sine_after_quarter_turns(rest, count) * x.sign())
}

/// The cosine.
pub fn cos<M: Machine>(x: Real<M>) -> Real<M> {
    let (rest, count) = reduce(x.abs());
    sine_after_quarter_turns(rest, count + 1.0)
}

/// The tangent.
pub fn tan<M: Machine>(x: Real<M>) -> Real<M> {
    let (rest, count) = reduce(x.abs());
    let (sine, cosine) = sine_and_cosine(rest);
    let (sine, cosine) = (sine.normalised(), cosine.normalised());
    let odd = count.is_odd();
    let ratio = Wide::select(odd, -cosine, sine) / Wide::select(odd, sine, cosine);
    x.is_tiny().select(x, ratio.rounded() * x.sign())
}

/// sin(πx) for finite `x`, normalised.
pub fn sin_pi_wide<M: Machine>(x: Real<M>) -> Wide<M> {
    let quarter_turns = (x - (x * 0.5).round() * 2.0) * 2.0;
    let count = quarter_turns.round();
    let (sine, cosine) = sine_and_cosine(quarter_turn(x) * (quarter_turns - count));
    let result = Wide::select(count.is_odd(), cosine, sine).normalised();
    result.times_exact(sign_after_quarter_turns(count))
}

/// Computes sin(count π/2 + rest) from the results of range reduction.
fn sine_after_quarter_turns<'m, M: Machine>(rest: Wide<'m, M>, count: Real<'m, M>) -> Real<'m, M> {
    let (sine, cosine) = sine_and_cosine(rest);
    count.is_odd().select(cosine.rounded(), sine.rounded()) * sign_after_quarter_turns(count)
}

/// The sign of the sine after `count` quarter turns: -1 if `count` modulo 4 is 2 or 3, else 1.
fn sign_after_quarter_turns<M: Machine>(count: Real<M>) -> Real<M> {
    (count.integer() << count.pick(62, 30)).reinterpret().sign()
}

/// sin(r) and cos(r) in extended precision, for |r| ≤ π/4. The results are not normalised.
fn sine_and_cosine<M: Machine>(r: Wide<M>) -> (Wide<M>, Wide<M>) {
    let square = r.high * r.high;
    let parabola = Wide::product_plus(r.high * -0.5, r.high, square.constant(1.0));
    let sine_series = square.polynomial_of(&SIN, &SIN_32);
    let sine_tail = (r.high * square).mul_add(sine_series, r.low * parabola.high);
    let cosine_series = square.polynomial_of(&COS, &COS_32);
    let cosine_tail = (square * square).mul_add(cosine_series, -r.low * r.high);
    (
        Wide::new(r.high, sine_tail),
        parabola.plus_small(cosine_tail),
    )
}
