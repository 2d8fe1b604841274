//! Lowers floating-point minima and maxima to short instruction sequences that order -0 below +0
//! and treat NaN as the `arith` operation specifies.
//!
//! `llvm.minnum` would leave the order of the two zeros to the target, and with AVX-512 LLVM 22
//! miscompiles `llvm.minimumnum` of a NaN and a constant. So CPUs use compares and selects.

use halocline_core::element::Scalar;
use halocline_dialects::ir::{
    Builder, Comparison, Op, OrDecline, Outcome, Pattern, Rewriter, Value, ops::arith, require,
};

use crate::lower::kernel::{
    calls::{call, fast_math_flags, is_on_gpu},
    is_in_kernel_module,
};

/// The `arith.cmpf` predicate `uno`, which holds if either operand is NaN.
const UNORDERED: i64 = 14;

/// Each operation, with whether it is a maximum and whether it propagates NaN.
const EXTREMA: [(&str, bool, bool); 4] = [
    (arith::MINIMUMF, false, true),
    (arith::MAXIMUMF, true, true),
    (arith::MINNUMF, false, false),
    (arith::MAXNUMF, true, false),
];

pub(crate) fn patterns() -> [Pattern; 4] {
    EXTREMA.map(|(name, is_maximum, passes_nan)| {
        Pattern::new(name, move |op, rewriter| {
            expand(op, rewriter, is_maximum, passes_nan)
        })
    })
}

fn expand<'a>(op: Op<'a>, rewriter: &Rewriter<'a>, is_maximum: bool, passes_nan: bool) -> Outcome {
    require(is_in_kernel_module(op), "the host is not compiled")?;
    let (at, a, b) = (rewriter.before(op), op.operand(0), op.operand(1));
    let scalar = a.ty().lane_scalar().or_decline("it is no number")?;
    let chosen = match (is_on_gpu(op), passes_nan) {
        (true, true) => {
            require(a.ty() == at.ty(Scalar::F64), "it is one instruction")?;
            compared_extremum(at, is_maximum, a, b)
        }
        (true, false) => {
            let intrinsic = if is_maximum {
                "llvm.maximumnum"
            } else {
                "llvm.minimumnum"
            };
            call(at, intrinsic, &[a, b], fast_math_flags(op))
        }
        (false, true) => selected_extremum(at, is_maximum, a, b, scalar),
        (false, false) => {
            let number_or = |x, other| at.select(at.compare(Comparison::Ne, x, x), other, x);
            selected_extremum(at, is_maximum, number_or(a, b), number_or(b, a), scalar)
        }
    };
    rewriter.replace(op, &[chosen]);
    Ok(())
}

/// A NaN-propagating minimum or maximum for CPUs, built from `if a < b then a else b`, which is one
/// instruction on x86.
fn selected_extremum<'a>(
    at: Builder<'a>,
    is_maximum: bool,
    a: Value<'a>,
    b: Value<'a>,
    scalar: Scalar,
) -> Value<'a> {
    let (wins, loses_or_ties) = match is_maximum {
        true => (Comparison::Gt, Comparison::Le),
        false => (Comparison::Lt, Comparison::Ge),
    };
    let first_if_it_wins = |a, b| at.select(at.compare(wins, a, b), a, b);
    for (x, limit) in [(a, b), (b, a)] {
        let Some(number) = known(limit).filter(|number| !number.is_nan()) else {
            continue;
        };
        return match number == 0.0 && number.is_sign_positive() == is_maximum {
            true => at.select(at.compare(loses_or_ties, x, limit), limit, x),
            false => first_if_it_wins(limit, x),
        };
    }
    // Compute both operand orders. They differ only for two zeros or a NaN, and combining their
    // bits gives the right result in both cases.
    let integer = if scalar == Scalar::F32 {
        Scalar::I32
    } else {
        Scalar::I64
    };
    let both = [first_if_it_wins(a, b), first_if_it_wins(b, a)];
    let both = both.map(|each| at.convert(arith::BITCAST, each, integer));
    let bits = match is_maximum {
        true => {
            let has_nan = at.predicate(arith::CMPF, UNORDERED, a, b);
            let nan = at.convert(arith::EXTSI, has_nan, integer);
            at.compute(arith::ORI, &[at.compute(arith::ANDI, &both), nan])
        }
        false => at.compute(arith::ORI, &both),
    };
    at.convert(arith::BITCAST, bits, scalar)
}

/// The value of a constant, or of all lanes of a constant vector.
fn known(x: Value) -> Option<f64> {
    let constant = x.constant()?;
    constant.as_splat().unwrap_or(constant).as_float()
}

/// A NaN-propagating `f64` minimum or maximum in five GPU instructions, where `max.f64` takes
/// eleven.
fn compared_extremum<'a>(
    at: Builder<'a>,
    is_maximum: bool,
    x: Value<'a>,
    y: Value<'a>,
) -> Value<'a> {
    // For two zeros the select picks `y`, so merge in the sign bit of `x`: +0 wins a maximum, and
    // -0 a minimum.
    let (wins, isolate, mask, join) = match is_maximum {
        true => (Comparison::Gt, arith::ORI, i64::MAX, arith::ANDI),
        false => (Comparison::Lt, arith::ANDI, i64::MIN, arith::ORI),
    };
    let tests = [at.compare(wins, x, y), at.compare(Comparison::Ne, x, x)];
    let chosen = at.select(at.compute(arith::ORI, &tests), x, y);
    let [chosen, x] = [chosen, x].map(|each| at.convert(arith::BITCAST, each, Scalar::I64));
    let sign = at.compute(isolate, &[x, at.integer(mask, Scalar::I64)]);
    let bits = at.compute(join, &[chosen, sign]);
    at.convert(arith::BITCAST, bits, Scalar::F64)
}
