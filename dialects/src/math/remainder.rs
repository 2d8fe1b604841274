//! `fmod` and `mod`, by exact long division.

use super::Machine;
use super::value::{Real, repeat_while};

/// The remainder with the sign of `x`.
pub fn fmod<'m, M: Machine>(x: Real<'m, M>, y: Real<'m, M>) -> Real<'m, M> {
    let (x_magnitude, y_magnitude) = (x.abs(), y.abs());
    let defined = x_magnitude.lt(f64::INFINITY) & y_magnitude.gt(0.0);
    let divides = defined & x_magnitude.ge(y_magnitude);
    let (dividend, x_exponent) = x_magnitude.decompose(1.0);
    let (divisor, y_exponent) = y_magnitude.decompose(1.0);

    // Loop invariant: |rest| < divisor, and rest 2^bits is congruent to the scaled dividend modulo
    // the divisor.
    let bits = divides.select(x_exponent - y_exponent + 1.0, 0.0);
    let [rest, _] = repeat_while(
        [dividend * 0.5, bits],
        |[_, bits]| bits.gt(0.0),
        |[rest, bits]| {
            // Take few enough quotient bits at a time that the rounded quotient is within 1 of the
            // true one.
            let step = bits.at_most(x.pick(50.0, 21.0));
            let rest = rest * step.power_of_two();
            let quotient = (rest / divisor).round();
            [quotient.mul_add(-divisor, rest), bits - step]
        },
    );
    let remainder = rest
        .lt(0.0)
        .select(rest + divisor, rest)
        .scale(y_exponent.whole());
    divides.select(remainder.copysign(x), defined.select(x, f64::NAN))
}

/// The remainder with the sign of `y`. As in Python, the sum that changes the sign may round.
pub fn modulo<'m, M: Machine>(x: Real<'m, M>, y: Real<'m, M>) -> Real<'m, M> {
    let remainder = fmod(x, y);
    let opposed = (remainder * y.sign()).lt(0.0);
    opposed.select(remainder + y, remainder).copysign(y)
}
