//! Expands the arithmetic that SPIR-V lacks, that Vulkan leaves unspecified, or that MLIR's own
//! conversion gets wrong.

use halocline_core::element::Scalar;
use halocline_dialects::ir::{
    Comparison, Op, OrDecline, Outcome, Pattern, Rewriter, Value,
    ops::{Property, arith, math, spirv},
    require,
};
use itertools::{Itertools, chain};

use crate::{
    lower::kernel::{
        is_in_kernel_module,
        number::{Number, power_of_two},
    },
    transform::fast_math,
};

/// Operations that a driver may fuse or reorder unless they are decorated `NoContraction`, each
/// with its SPIR-V equivalent.
const CONTRACTIBLE: [(&str, &str); 8] = [
    (arith::ADDF, spirv::F_ADD),
    (arith::SUBF, spirv::F_SUB),
    (arith::MULF, spirv::F_MUL),
    (arith::DIVF, spirv::F_DIV),
    (arith::NEGF, spirv::F_NEGATE),
    (arith::EXTF, spirv::F_CONVERT),
    (arith::TRUNCF, spirv::F_CONVERT),
    (math::FMA, spirv::GL_FMA),
];

type Expansion = for<'a> fn(&[Number<'a>]) -> Number<'a>;

const EXPANSIONS: [(&str, Expansion); 15] = [
    (arith::MINIMUMF, |x| is_nan(x[0]).select(x[0], lesser(x))),
    (arith::MAXIMUMF, |x| is_nan(x[0]).select(x[0], greater(x))),
    (arith::MINNUMF, |x| is_nan(x[1]).select(x[0], lesser(x))),
    (arith::MAXNUMF, |x| is_nan(x[1]).select(x[0], greater(x))),
    // MLIR's conversion gives the wrong sign when the dividend is the most negative integer.
    (arith::REMSI, |x| x[0] - x[0].zip(arith::DIVSI, x[1]) * x[1]),
    (math::ABSI, |x| x[0].zip(arith::MAXSI, -x[0])),
    (math::COPYSIGN, |x| x[0].signed_like(x[1])),
    (math::ISNAN, |x| is_nan(x[0])),
    (math::ISINF, |x| x[0].abs().equals(f64::INFINITY)),
    (math::ISFINITE, |x| x[0].abs().less(f64::INFINITY)),
    // Vulkan does not specify the sign of a zero result of rounding, and some devices round f64
    // wrongly.
    (math::ROUNDEVEN, |x| nearest(x[0])),
    (math::FLOOR, |x| {
        let whole = nearest(x[0]);
        whole.greater(x[0]).select(whole - 1.0, whole)
    }),
    (math::CEIL, |x| -(-x[0]).map(math::FLOOR)),
    (math::TRUNC, |x| {
        x[0].abs().map(math::FLOOR).signed_like(x[0])
    }),
    (math::ROUND, |x| {
        let whole = x[0].abs().map(math::FLOOR);
        let is_up = (x[0].abs() - whole).compare(Comparison::Ge, 0.5);
        is_up.select(whole + 1.0, whole).signed_like(x[0])
    }),
];

/// Arithmetic on `i1`, each with the logical operation that it equals. As a signed number, true is -1.
const LOGICAL: [(&str, &str); 7] = [
    (arith::ADDI, arith::XORI),
    (arith::SUBI, arith::XORI),
    (arith::MULI, arith::ANDI),
    (arith::MINSI, arith::ORI),
    (arith::MAXSI, arith::ANDI),
    (arith::MINUI, arith::ANDI),
    (arith::MAXUI, arith::ORI),
];

/// The other operations that treat an `i1` as an integer, which a SPIR-V boolean is not.
const ON_BOOLEANS: [&str; 13] = [
    arith::DIVSI,
    arith::DIVUI,
    arith::REMUI,
    arith::SHLI,
    arith::SHRSI,
    arith::SHRUI,
    arith::CMPI,
    arith::SITOFP,
    arith::UITOFP,
    arith::FPTOSI,
    arith::FPTOUI,
    arith::INDEX_CAST,
    arith::INDEX_CASTUI,
];

pub(super) fn patterns() -> Vec<Pattern> {
    let uncontracted = CONTRACTIBLE.map(|(name, marked)| {
        Pattern::new(name, move |op, rewriter| {
            require(is_in_kernel_module(op), "the host is not compiled")?;
            require(!fast_math::is_relaxed(op), "upstream leaves it unmarked")?;
            let (at, ty) = (rewriter.before(op), op.result(0).ty());
            let exact = at.op(marked).operands(&op.operands());
            let exact = exact.attribute("no_contraction", at.context().unit());
            rewriter.replace(op, &[exact.value(ty)]);
            Ok(())
        })
    });
    let expansions = EXPANSIONS.map(|(name, expand)| {
        Pattern::new(name, move |op, rewriter| {
            require(is_in_kernel_module(op), "the host is not compiled")?;
            op.operand(0)
                .ty()
                .as_scalar()
                .or_decline("it is a vector")?;
            let number = |value| Number::new(rewriter.before(op), value);
            let operands = op.operands().into_iter().map(number).collect_vec();
            rewriter.replace(op, &[expand(&operands).value]);
            Ok(())
        })
    });
    let logic = LOGICAL.map(|(name, logical)| {
        Pattern::new(name, move |op, rewriter| {
            require(is_boolean(op.result(0)), "it has no boolean")?;
            require(is_in_kernel_module(op), "the host is not compiled")?;
            rewriter.replace(op, &[rewriter.before(op).compute(logical, &op.operands())]);
            Ok(())
        })
    });
    let widenings = ON_BOOLEANS.map(|name| Pattern::new(name, widen));
    let extensions = [arith::EXTSI, arith::INDEX_CAST].map(|name| Pattern::new(name, extend_sign));
    chain!(uncontracted, expansions, logic, widenings, extensions).collect()
}

/// Rewrites the sign extension of an `i32` as `(zext(x) ^ 2^31) - 2^31`. Mesa 22 miscompiles the
/// comparison of a constant with a sign-extended `i32`.
fn extend_sign<'a>(op: Op<'a>, rewriter: &Rewriter<'a>) -> Outcome {
    require(is_in_kernel_module(op), "the host is not compiled")?;
    let [from, to] = [op.operand(0), op.result(0)].map(|value| value.ty().as_scalar());
    require(from == Some(Scalar::I32), "only 32 bits go wrong")?;
    let to = to.or_decline("it is a vector")?;
    let unsigned = match to {
        Scalar::Index => arith::INDEX_CASTUI,
        _ => arith::EXTUI,
    };
    let (wide, sign) = (
        Number::new(rewriter.before(op), op.operand(0)).to(unsigned, to),
        1_i64 << 31,
    );
    rewriter.replace(op, &[((wide ^ sign) - sign).value]);
    Ok(())
}

pub(super) fn is_nan(x: Number) -> Number {
    x.to(spirv::IS_NAN, Scalar::Bool)
}

/// Rounds to the nearest integer, ties to even, by adding and subtracting a power of two so large
/// that the sum has no fraction bits.
fn nearest(x: Number) -> Number {
    let large = power_of_two(if x.scalar() == Scalar::F32 { 23 } else { 52 });
    let size = x.abs();
    size.less(large)
        .select((size + large - large).signed_like(x), x)
}

/// The minimum of `x[0]` and `x[1]`, with -0 below +0. If either is NaN, the result is `x[1]`.
fn lesser<'a>(x: &[Number<'a>]) -> Number<'a> {
    let either = (x[0].bitcast() | x[1].bitcast()).bitcast();
    x[0].equals(x[1])
        .select(either, x[0].less(x[1]).select(x[0], x[1]))
}

fn greater<'a>(x: &[Number<'a>]) -> Number<'a> {
    let both = (x[0].bitcast() & x[1].bitcast()).bitcast();
    x[0].equals(x[1])
        .select(both, x[0].greater(x[1]).select(x[0], x[1]))
}

fn is_boolean(value: Value) -> bool {
    value.ty() == value.ty().context().scalar(Scalar::Bool)
}

/// Performs an operation on `i1` values in `i32`. Sign extension preserves the unsigned order too,
/// so it serves all comparisons.
fn widen<'a>(op: Op<'a>, rewriter: &Rewriter<'a>) -> Outcome {
    let is_signed = op.has(Property::Signed) || op.is(arith::CMPI);
    let narrows = is_boolean(op.result(0)) && !op.is(arith::CMPI);
    require(narrows || is_boolean(op.operand(0)), "it has no boolean")?;
    require(is_in_kernel_module(op), "the host is not compiled")?;
    let at = rewriter.before(op);
    let wide = |value| match is_boolean(value) {
        true => {
            let [truth, falsehood] =
                [if is_signed { -1 } else { 1 }, 0].map(|n| at.integer(n, Scalar::I32));
            at.select(value, truth, falsehood)
        }
        false => value,
    };
    let operands = op.operands().into_iter().map(wide).collect_vec();
    let mut result = at.copy(op, &operands).result(0);
    if narrows {
        rewriter.set_type(result, at.ty(Scalar::I32));
        result = at.convert(arith::TRUNCI, result, Scalar::Bool);
    }
    rewriter.replace(op, &[result]);
    Ok(())
}
