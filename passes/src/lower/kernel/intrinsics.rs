//! Exact maths as LLVM intrinsics. Upstream would call NVIDIA's libdevice, which we do not have.

use halocline_dialects::ir::{
    Attribute, Builder, Comparison, Op, OrDecline, Pattern, Scalar, Value, require,
};

use super::is_in_kernel_module;

const INTRINSICS: [(&str, &str); 9] = [
    ("math.absf", "llvm.fabs"),
    ("math.sqrt", "llvm.sqrt"),
    ("math.floor", "llvm.floor"),
    ("math.ceil", "llvm.ceil"),
    ("math.trunc", "llvm.trunc"),
    ("math.round", "llvm.round"),
    ("math.roundeven", "llvm.roundeven"),
    ("math.copysign", "llvm.copysign"),
    ("math.fma", "llvm.fma"),
];

/// The operation that passes NaN on, the one that drops it, and the intrinsic for both.
///
/// `llvm.minnum` would leave the order of the two zeros to the target. With AVX-512, LLVM 22
/// mishandles a NaN beside an operand that it knows to be a number, so on the CPU we choose.
const EXTREMA: [(&str, &str, &str); 2] = [
    ("arith.minimumf", "arith.minnumf", "llvm.minimumnum"),
    ("arith.maximumf", "arith.maxnumf", "llvm.maximumnum"),
];

/// MLIR's number for the comparison that holds if either side is NaN.
const UNORDERED: i64 = 14;

type Expansion = for<'a> fn(Builder<'a>, Value<'a>, Scalar) -> Value<'a>;

const EXPANSIONS: [(&str, Expansion); 4] = [
    ("math.absi", |at, x, scalar| {
        let negated = at.compute("arith.subi", &[at.integer(0, scalar), x]);
        at.compute("arith.maxsi", &[x, negated])
    }),
    ("math.isnan", |at, x, _| at.compare(Comparison::Ne, x, x)),
    ("math.isinf", |at, x, scalar| {
        compare_with_infinity(at, Comparison::Eq, x, scalar)
    }),
    ("math.isfinite", |at, x, scalar| {
        compare_with_infinity(at, Comparison::Lt, x, scalar)
    }),
];

/// Patterns that leave no exact `math` operation in a kernel.
pub(super) fn patterns() -> Vec<Pattern> {
    let calls = INTRINSICS.map(|(name, intrinsic)| {
        Pattern::new(name, move |op, rewriter| {
            require(is_in_kernel_module(op), "the host is not compiled")?;
            let flags = fast_math_flags(op);
            rewriter.replace(
                op,
                &[call(rewriter.before(op), intrinsic, &op.operands(), flags)],
            );
            Ok(())
        })
    });
    let expansions = EXPANSIONS.map(|(name, expand)| {
        Pattern::new(name, move |op, rewriter| {
            require(is_in_kernel_module(op), "the host is not compiled")?;
            let scalar = op
                .operand(0)
                .ty()
                .as_scalar()
                .or_decline("it is a vector")?;
            rewriter.replace(op, &[expand(rewriter.before(op), op.operand(0), scalar)]);
            Ok(())
        })
    });
    let extrema = EXTREMA.into_iter().flat_map(|(passes, drops, intrinsic)| {
        [
            passing_nan(passes, intrinsic),
            dropping_nan(drops, intrinsic),
        ]
    });
    calls.into_iter().chain(expansions).chain(extrema).collect()
}

fn passing_nan(name: &'static str, intrinsic: &'static str) -> Pattern {
    Pattern::new(name, move |op, rewriter| {
        require(is_in_kernel_module(op), "the host is not compiled")?;
        let scalar = op.result(0).ty().as_scalar().or_decline("it is a vector")?;
        // A GPU's own f64 minimum orders the zeros, which LLVM would spend five instructions on.
        require(!is_on_gpu(op) || scalar == Scalar::F64, "LLVM does as well")?;
        let (at, operands) = (rewriter.before(op), op.operands());
        let has_nan = at.predicate("arith.cmpf", UNORDERED, operands[0], operands[1]);
        let nan = at.float(f64::NAN, scalar);
        let number = call(at, intrinsic, &operands, None);
        rewriter.replace(op, &[at.select(has_nan, nan, number)]);
        Ok(())
    })
}

fn dropping_nan(name: &'static str, intrinsic: &'static str) -> Pattern {
    Pattern::new(name, move |op, rewriter| {
        require(is_in_kernel_module(op), "the host is not compiled")?;
        let (at, a, b) = (rewriter.before(op), op.operand(0), op.operand(1));
        let number_or = |x, other| at.select(at.compare(Comparison::Ne, x, x), other, x);
        let operands = match is_on_gpu(op) || a.ty().as_scalar().is_none() {
            true => [a, b],
            false => [number_or(a, b), number_or(b, a)],
        };
        rewriter.replace(op, &[call(at, intrinsic, &operands, fast_math_flags(op))]);
        Ok(())
    })
}

fn is_on_gpu(op: Op) -> bool {
    op.ancestors().any(|outer| outer.is("gpu.module"))
}

/// Calls an intrinsic whose result has the type of its first operand.
pub(super) fn call<'a>(
    at: Builder<'a>,
    intrinsic: &str,
    operands: &[Value<'a>],
    flags: Option<Attribute<'a>>,
) -> Value<'a> {
    let context = at.context();
    at.op("llvm.call_intrinsic")
        .segments(&[operands, &[]])
        .attribute("intrin", context.string(intrinsic))
        .attribute("op_bundle_sizes", context.parse_attribute("array<i32>"))
        .attribute("fastmathFlags", flags)
        .value(operands[0].ty())
}

fn compare_with_infinity<'a>(
    at: Builder<'a>,
    comparison: Comparison,
    x: Value<'a>,
    scalar: Scalar,
) -> Value<'a> {
    let magnitude = at.compute("math.absf", &[x]);
    at.compare(comparison, magnitude, at.float(f64::INFINITY, scalar))
}

/// The operation's flags in the `llvm` dialect, which spells them the same.
fn fast_math_flags(op: Op) -> Option<Attribute> {
    let flags = op.attribute("fastmath")?.to_string();
    Some(
        op.context()
            .parse_attribute(&flags.replace("#arith.", "#llvm.")),
    )
}
