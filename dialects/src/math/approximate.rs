//! Faster, less accurate routines for `--math fast`. In single precision they use the target's own
//! approximations of exponentials and logarithms.

use std::f64::consts::{LN_2, LOG10_2};

use super::coefficients::LOG2;
use super::power::with_special_cases;
use super::value::Real;
use super::{Estimator, Function, Precision, exponential, logarithm};

/// Evaluates the fast approximation of `function`, or returns `None` if it has none at this
/// precision.
pub fn of<'m, M: Estimator>(function: Function, arguments: &[Real<'m, M>]) -> Option<Real<'m, M>> {
    use Function::*;
    let x = arguments[0];
    Some(match (function, x.precision()) {
        (Pow, _) => pow(x, arguments[1]),
        (Exp | Exp2 | Log | Log2 | Log10, Precision::Single) => estimate(function, x),
        (Log, _) => log2(x) * LN_2,
        (Log2, _) => log2(x),
        (Log10, _) => log2(x) * LOG10_2,
        _ => return None,
    })
}

/// x^y as 2^(y log2|x|), with no extra precision, so the error grows with |y log2|x||.
fn pow<'m, M: Estimator>(x: Real<'m, M>, y: Real<'m, M>) -> Real<'m, M> {
    // For a constant non-integer `y`, the special values of the logarithm already give the right
    // results, except at x = -∞.
    if x.machine
        .known(y.raw)
        .is_some_and(|y| y.fract().abs() > 0.0)
    {
        return exp2(y * log2(x));
    }
    let magnitude = exp2(y * log2(x.abs()));
    let rare = || [with_special_cases(x, y, magnitude)];
    let [result] = (x.ge(0.0) & magnitude.equals(magnitude)).branch(|| [magnitude], rare);
    result
}

fn exp2<M: Estimator>(x: Real<M>) -> Real<M> {
    match x.precision() {
        Precision::Single => estimate(Function::Exp2, x),
        Precision::Double => exponential::exp2(x),
    }
}

fn log2<M: Estimator>(x: Real<M>) -> Real<M> {
    if x.precision() == Precision::Single {
        return estimate(Function::Log2, x);
    }
    let (m, k) = logarithm::reduce(x);
    let s = x.machine.quotient((m - 1.0).raw, (m + 1.0).raw);
    let s = Real::new(x.machine, s);
    s.mul_add((s * s).polynomial(&LOG2), k)
}

fn estimate<M: Estimator>(function: Function, x: Real<M>) -> Real<M> {
    Real::new(x.machine, x.machine.estimate(function, x.raw))
}
