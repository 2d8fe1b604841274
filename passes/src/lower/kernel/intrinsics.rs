//! Exact maths as LLVM intrinsics. Upstream would call NVIDIA's libdevice, which we do not have.

use halocline_dialects::ir::{
    Attribute, Builder, Comparison, Op, OrDecline, Outcome, Pattern, Rewriter, Scalar, Value,
    require,
};
use itertools::{Itertools, chain};

use super::{approximations, is_in_kernel_module};
use crate::lower::loops::routines::{self, LIKELY};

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

/// Patterns that leave no exact `math` operation and no estimate in a kernel.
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
    // The first pattern that applies wins, so a GPU's approximations come before the exact forms.
    let estimates = routines::exact_estimates();
    chain!(
        approximations::patterns(),
        estimates,
        calls,
        expansions,
        extrema,
        [Pattern::new("scf.if", keep_branch)]
    )
    .collect()
}

/// Without a hint, LLVM would compute a routine's rare cases at every point and select.
fn keep_branch<'a>(branch: Op<'a>, rewriter: &Rewriter<'a>) -> Outcome {
    require(branch.attribute(LIKELY).is_some(), "neither side is rare")?;
    require(
        is_on_gpu(branch),
        "a vector unit computes both sides anyway",
    )?;
    rewriter.set_operands(
        branch,
        &[likely(rewriter.before(branch), branch.operand(0))],
    );
    rewriter.set_attribute(branch, LIKELY, None);
    // LLVM hoists cheap operations whatever the hint, but not past a copy that it cannot see through.
    let rare = branch.blocks()[1];
    for value in branch.captures().into_iter().unique() {
        let copy = match value.ty().as_scalar() {
            _ if value.constant().is_some() => continue,
            Some(Scalar::F32) => "llvm.nvvm.move.float",
            Some(Scalar::F64) => "llvm.nvvm.move.double",
            _ => continue,
        };
        let mut uses = value.uses();
        uses.retain(|each| each.user.ancestor_in(rare).is_some());
        let copy = call(rewriter.at_start(rare), copy, &[value], None);
        for each in uses {
            rewriter.replace_use(each, copy);
        }
    }
    Ok(())
}

/// The condition, with the hint that it nearly always holds.
pub(super) fn likely<'a>(at: Builder<'a>, condition: Value<'a>) -> Value<'a> {
    let operands = [condition, at.integer(1, Scalar::Bool)];
    call(at, "llvm.expect", &operands, None)
}

/// The upper 32 bits of an `f64`: its sign, its exponent and 20 digits. A GPU has them in a register.
pub(super) fn upper_word<'a>(at: Builder<'a>, x: Value<'a>) -> Value<'a> {
    let bits = at.convert("arith.bitcast", x, Scalar::I64);
    let bits = at.compute("arith.shrui", &[bits, at.integer(32, Scalar::I64)]);
    at.convert("arith.trunci", bits, Scalar::I32)
}

fn passing_nan(name: &'static str, intrinsic: &'static str) -> Pattern {
    Pattern::new(name, move |op, rewriter| {
        require(is_in_kernel_module(op), "the host is not compiled")?;
        let scalar = op.result(0).ty().as_scalar().or_decline("it is a vector")?;
        let (at, operands) = (rewriter.before(op), op.operands());
        if is_on_gpu(op) {
            require(scalar == Scalar::F64, "it is one instruction")?;
            let is_maximum = name == "arith.maximumf";
            let chosen = compared_extremum(at, is_maximum, operands[0], operands[1]);
            rewriter.replace(op, &[chosen]);
            return Ok(());
        }
        let has_nan = at.predicate("arith.cmpf", UNORDERED, operands[0], operands[1]);
        let nan = at.float(f64::NAN, scalar);
        let number = call(at, intrinsic, &operands, None);
        rewriter.replace(op, &[at.select(has_nan, nan, number)]);
        Ok(())
    })
}

/// An `f64` extremum that passes NaN on, in five of a GPU's instructions. Its `max.f64` takes eleven.
fn compared_extremum<'a>(
    at: Builder<'a>,
    is_maximum: bool,
    x: Value<'a>,
    y: Value<'a>,
) -> Value<'a> {
    // A tie of two zeros goes to `y`, so `x` lends its sign if that is the one that wins.
    let (wins, isolate, mask, join) = match is_maximum {
        true => (Comparison::Gt, "arith.ori", i64::MAX, "arith.andi"),
        false => (Comparison::Lt, "arith.andi", i64::MIN, "arith.ori"),
    };
    let tests = [at.compare(wins, x, y), at.compare(Comparison::Ne, x, x)];
    let chosen = at.select(at.compute("arith.ori", &tests), x, y);
    let [chosen, x] = [chosen, x].map(|each| at.convert("arith.bitcast", each, Scalar::I64));
    let sign = at.compute(isolate, &[x, at.integer(mask, Scalar::I64)]);
    let bits = at.compute(join, &[chosen, sign]);
    at.convert("arith.bitcast", bits, Scalar::F64)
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

pub(super) fn is_on_gpu(op: Op) -> bool {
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
