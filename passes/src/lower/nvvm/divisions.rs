//! Expands GPU divisions inline, so that a group of them shares reciprocals and one test for the
//! slow path.
//!
//! NVIDIA's assembler expands a division to a reciprocal, three multiplications, and a branch to a
//! slow routine for operands near overflow or underflow. It repeats all that for each division, and
//! cannot schedule other work across the branch. This pass emits the same steps, so the bits are
//! the same. Unlike the assembler's test, ours keeps a zero dividend, which is common in physics,
//! on the fast path.
//!
//! The divisions of fast mode are left to be approximated.
//!
//! ```text
//! %x = %a / %c; %y = %b / %c    ⇒    %r = 1 / %c; %x' = ...; %y' = ...
//!                                    %x, %y = if both are easy { %x', %y' } else { %a / %c, %b / %c }
//! ```

use std::collections::{HashMap, HashSet};

use halocline_core::{diagnostic::Result, element::Scalar};
use halocline_dialects::{
    ir::{
        Block, Builder, Comparison, Module, Op, Rewriter, Value,
        ops::{arith, gpu, math},
    },
    schedule::DIVISIONS,
};
use itertools::Itertools;

use super::subroutines;
use crate::{
    autoschedule::lowering::DEFAULT_DIVISIONS,
    lower::kernel::calls::{call, is_on_nvidia, likely, upper_word},
    manager::{Options, Pass},
    transform::fast_math,
};

pub const PASS: Pass = Pass::new(
    "group-gpu-divisions",
    "Lets independent divisions in GPU kernels share reciprocals and their test for hard cases",
    run,
);

/// The number of later divisions that are considered for joining a group.
const MAX_CANDIDATES: usize = 48;

/// The most operations that may be hoisted so that a division can join a group.
const MAX_MOVED: usize = 64;

fn run(module: &mut Module, _: &Options) -> Result<()> {
    module.edit(|root, rewriter| {
        let kernels = root
            .descendants()
            .into_iter()
            .filter(|&op| op.is(gpu::FUNC) && is_on_nvidia(op));
        let divisions = kernels
            .flat_map(Op::descendants)
            .filter(|&op| is_division(op));
        for block in divisions.map(Op::block).unique().collect_vec() {
            let mut reciprocals = HashMap::new();
            for group in groups(block, rewriter) {
                expand(rewriter, &group, &mut reciprocals);
            }
        }
        Ok(())
    })
}

/// The largest group that may begin with `division`, from its `divisions` key.
fn most_in_group(division: Op) -> usize {
    division
        .schedule()
        .get(DIVISIONS)
        .unwrap_or(DEFAULT_DIVISIONS) as usize
}

/// Whether `op` is an exact scalar division that this pass expands. Division by a constant power of
/// two is left to LLVM, which multiplies by the exact reciprocal.
fn is_division(op: Op) -> bool {
    let becomes_product = |divisor: f64| divisor.to_bits() << 12 == 0;
    op.is(arith::DIVF)
        && most_in_group(op) > 0
        && !fast_math::is_relaxed(op)
        && op.result(0).ty().as_scalar().is_some()
        && !op
            .operand(1)
            .constant()
            .and_then(|value| value.as_float())
            .is_some_and(becomes_product)
}

/// Groups the independent divisions of `block`, and hoists the operands of each group's later
/// members above its first.
fn groups<'a>(block: Block<'a>, rewriter: &Rewriter<'a>) -> Vec<Vec<Op<'a>>> {
    let ops = block.ops();
    let mut ahead: HashMap<Op, usize> = ops.iter().copied().zip(0..).collect();
    let mut waiting = ops
        .iter()
        .copied()
        .filter(|&op| is_division(op))
        .rev()
        .collect_vec();
    let mut groups = Vec::new();
    for op in ops {
        if waiting.pop_if(|first| *first == op).is_some() {
            let (mut group, most) = (vec![op], most_in_group(op));
            let candidates = waiting.len().saturating_sub(MAX_CANDIDATES)..waiting.len();
            for number in candidates.rev() {
                if let Some(needs) = needs(waiting[number], &ahead).filter(|_| group.len() < most) {
                    for moved in needs {
                        ahead.remove(&moved);
                        rewriter.move_to(moved, rewriter.before(op));
                    }
                    group.push(waiting.remove(number));
                }
            }
            for member in &group {
                ahead.remove(member);
            }
            groups.push(group);
        }
        ahead.remove(&op);
    }
    groups
}

/// The operations among `ahead`, those not yet passed, that must be hoisted for `division` to run
/// here, in program order. `None` if one cannot move, or if there are too many.
fn needs<'a>(division: Op<'a>, ahead: &HashMap<Op<'a>, usize>) -> Option<Vec<Op<'a>>> {
    let (mut found, mut pending) = (HashSet::new(), division.operands());
    while let Some(value) = pending.pop() {
        let Some(op) = value.producer().filter(|op| ahead.contains_key(op)) else {
            continue;
        };
        if is_division(op) || !op.is_pure() || op.region_count() > 0 || found.len() > MAX_MOVED {
            return None;
        }
        if found.insert(op) {
            pending.extend(op.operands());
        }
    }
    Some(found.into_iter().sorted_by_key(|op| ahead[op]).collect())
}

fn expand<'a>(
    rewriter: &Rewriter<'a>,
    group: &[Op<'a>],
    reciprocals: &mut HashMap<Value<'a>, Value<'a>>,
) {
    let at = rewriter.before(group[0]);
    let (mut quotients, mut tests) = (Vec::new(), Vec::new());
    for division in group {
        let (a, b) = (division.operand(0), division.operand(1));
        let inverse = *reciprocals.entry(b).or_insert_with(|| reciprocal(at, b));
        let guess = at.compute(arith::MULF, &[a, inverse]);
        // The two forms differ only in the sign of a zero quotient: each is right for one sign of
        // `b`.
        let constant = b.constant().and_then(|value| value.as_float());
        let quotient = match constant.is_some_and(f64::is_sign_positive) {
            true => fma(
                at,
                negated(at, inverse),
                fma(at, b, guess, negated(at, a)),
                guess,
            ),
            false => fma(at, inverse, fma(at, negated(at, b), guess, a), guess),
        };
        quotients.push(match constant {
            Some(_) => quotient,
            None => at.compute(math::COPYSIGN, &[quotient, guess]),
        });
        let is_normal = at
            .all(stays_normal(at, a, b, quotient))
            .expect("there are tests");
        tests.push(at.compute(arith::ORI, &[is_normal, are_zero(at, a, quotient)]));
    }
    let types = quotients.iter().map(|quotient| quotient.ty()).collect_vec();
    let all_easy = at.all(tests).expect("a group has a division");
    let (choice, [easy, hard]) = at.scf_if(likely(at, all_easy), &types);
    easy.scf_yield(&quotients);
    // Call the slow path out of line. The assembler would leave it amid the hot code, where it
    // wastes instruction cache.
    let exact =
        (group.iter()).map(|division| subroutines::divide(rewriter, hard, &division.operands()));
    hard.scf_yield(&exact.collect_vec());
    for (&division, quotient) in group.iter().zip(choice.results()) {
        rewriter.replace(division, &[quotient]);
    }
}

fn fma<'a>(at: Builder<'a>, a: Value<'a>, b: Value<'a>, c: Value<'a>) -> Value<'a> {
    at.compute(math::FMA, &[a, b, c])
}

fn negated<'a>(at: Builder<'a>, x: Value<'a>) -> Value<'a> {
    at.compute(arith::NEGF, &[x])
}

fn is_wide(x: Value) -> bool {
    x.ty().as_scalar() == Some(Scalar::F64)
}

/// The hardware's estimate of `1 / b`, refined by Newton's method.
///
/// A constant gets its correctly rounded reciprocal, for which Brisebarre, Muller and Raina prove
/// that one correction rounds every quotient correctly.
fn reciprocal<'a>(at: Builder<'a>, b: Value<'a>) -> Value<'a> {
    let one = at.float(1.0, if is_wide(b) { Scalar::F64 } else { Scalar::F32 });
    let constant = b.constant().and_then(|value| value.as_float());
    if let Some(divisor) = constant.filter(|b| b.abs().log2().abs() < 60.0) {
        return match is_wide(b) {
            true => at.float(divisor.recip(), Scalar::F64),
            false => at.float((divisor as f32).recip().into(), Scalar::F32),
        };
    }
    let error = |estimate| fma(at, negated(at, b), estimate, one);
    let estimate = if is_wide(b) {
        // Set the lowest bit, or a divisor whose significand is all ones would round the wrong way.
        let coarse = call(at, "llvm.nvvm.rcp.approx.ftz.d", &[b], None);
        let bits = at.convert(arith::BITCAST, coarse, Scalar::I64);
        let bits = at.compute(arith::ORI, &[bits, at.integer(1, Scalar::I64)]);
        let coarse = at.convert(arith::BITCAST, bits, Scalar::F64);
        let first = error(coarse);
        fma(at, coarse, fma(at, first, first, first), coarse)
    } else {
        call(at, "llvm.nvvm.rcp.approx.ftz.f", &[b], None)
    };
    fma(at, estimate, error(estimate), estimate)
}

/// Whether `a` and `quotient` are both zero, tested as `|a| <= -|quotient|`. It fails for 0 / 0 and
/// similar cases, whose quotient is NaN.
fn are_zero<'a>(at: Builder<'a>, a: Value<'a>, quotient: Value<'a>) -> Value<'a> {
    let [a, quotient] = [a, quotient].map(|x| at.compute(math::ABSF, &[x]));
    at.compare(Comparison::Le, a, negated(at, quotient))
}

/// Conditions that together guarantee that no step of the fast path overflowed or underflowed.
fn stays_normal<'a>(
    at: Builder<'a>,
    a: Value<'a>,
    b: Value<'a>,
    quotient: Value<'a>,
) -> Vec<Value<'a>> {
    let beyond = |comparison, x, exponent| {
        let limit = at.float(2f64.powi(exponent), Scalar::F32);
        at.compare(comparison, at.compute(math::ABSF, &[x]), limit)
    };
    if !is_wide(a) {
        let inside = |x| {
            [
                beyond(Comparison::Gt, x, -60),
                beyond(Comparison::Lt, x, 60),
            ]
        };
        return [inside(a), inside(b)].concat();
    }
    // Reinterpreted as an f32, an f64's upper word holds the top of its exponent, and is cheap to
    // test.
    let upper = |x| at.convert(arith::BITCAST, upper_word(at, x), Scalar::F32);
    // Without the opaque move, LLVM would spend a separate instruction on clearing the sign.
    let dividend = match a.constant() {
        Some(_) => upper(a),
        None => call(at, "llvm.nvvm.move.float", &[upper(a)], None),
    };
    // This is NaN, and so fails the test, if the divisor or the quotient is huge.
    let both = fma(at, at.float(0.0, Scalar::F32), upper(b), upper(quotient));
    vec![
        beyond(Comparison::Gt, dividend, -120),
        beyond(Comparison::Gt, both, -126),
    ]
}
