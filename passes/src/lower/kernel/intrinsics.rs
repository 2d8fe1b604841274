//! Exact maths as LLVM intrinsics. Upstream would call NVIDIA's libdevice, which we do not have.

use halocline_dialects::ir::{
    Attribute, Builder, Comparison, Op, OrDecline, Pattern, Scalar, Value, require,
};

use super::is_in_kernel_module;

const INTRINSICS: [(&str, &str); 11] = [
    ("math.absf", "llvm.fabs"),
    ("math.sqrt", "llvm.sqrt"),
    ("math.floor", "llvm.floor"),
    ("math.ceil", "llvm.ceil"),
    ("math.trunc", "llvm.trunc"),
    ("math.round", "llvm.round"),
    ("math.roundeven", "llvm.roundeven"),
    ("math.copysign", "llvm.copysign"),
    ("math.fma", "llvm.fma"),
    // `llvm.minnum` leaves the order of the two zeros to the target.
    ("arith.minnumf", "llvm.minimumnum"),
    ("arith.maxnumf", "llvm.maximumnum"),
];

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
            let call = rewriter
                .before(op)
                .op("llvm.call_intrinsic")
                .segments(&[&op.operands(), &[]])
                .attribute("intrin", op.context().string(intrinsic))
                .attribute(
                    "op_bundle_sizes",
                    op.context().parse_attribute("array<i32>"),
                )
                .attribute("fastmathFlags", fast_math_flags(op))
                .value(op.result(0).ty());
            rewriter.replace(op, &[call]);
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
    calls.into_iter().chain(expansions).collect()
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
