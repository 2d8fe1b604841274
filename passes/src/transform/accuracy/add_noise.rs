//! Monte Carlo arithmetic: adds an enlarged, random rounding error to every inexact operation.
//!
//! The difference from the original program's results estimates how far rounding can move them.
//! This also works for divisions, maths functions and comparisons, for which
//! `stencil-take-magnitudes` has no bound.

use halocline_core::{diagnostic::Result, element::Scalar};
use halocline_dialects::ir::{
    Builder, Module, Op, Rewriter, Value,
    ops::{Property, arith, math},
};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::ROUNDINGS;
use crate::manager::{Options, Pass};

pub const PASS: Pass = Pass::new(
    "stencil-add-noise",
    "Adds a random error to each operation that rounds, for Monte Carlo arithmetic",
    run,
)
.with_options(&[("seed", "the seed of the errors (0)")]);

/// Operations that get noise on their operands. Terms that cancel exactly as written may be rounded
/// once the sum is reassociated, and noise on a result of 0 would not show that.
const SUMS: [&str; 3] = [arith::ADDF, arith::SUBF, math::FMA];

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let mut random = Pcg64Mcg::seed_from_u64(options.value("seed")?.unwrap_or(0));
    module.edit(|root, rewriter| {
        for op in root.descendants() {
            perturb(op, rewriter, &mut random);
        }
        Ok(())
    })
}

/// Adds noise to an operation, if it rounds.
fn perturb<'a>(op: Op<'a>, rewriter: &Rewriter<'a>, random: &mut impl Rng) {
    let at = rewriter.before(op);
    if SUMS.contains(&op.name()) {
        let operands = op.operands().into_iter().map(|x| noisy(at, x, random));
        rewriter.set_operands(op, &operands.collect::<Vec<_>>());
    } else if op.has(Property::Rounds) {
        rewriter.replace(op, &[noisy(at, at.deep_copy(op).result(0), random)]);
    }
}

/// Multiplies `x` by a factor with a relative error of up to [`ROUNDINGS`] unit roundoffs. The
/// error is a multiplicative hash of the bits of `x`, so it varies between points and steps.
fn noisy<'a>(at: Builder<'a>, x: Value<'a>, random: &mut impl Rng) -> Value<'a> {
    let (float, integer, digits) = match x.ty().as_scalar() {
        Some(Scalar::F32) => (Scalar::F32, Scalar::I32, f32::MANTISSA_DIGITS),
        _ => (Scalar::F64, Scalar::I64, f64::MANTISSA_DIGITS),
    };
    let mut word = || at.integer(random.random::<i64>() >> (64 - integer.bits()) | 1, integer);
    let salted = at.compute(
        arith::ADDI,
        &[at.convert(arith::BITCAST, x, integer), word()],
    );
    let hash = at.convert(
        arith::SITOFP,
        at.compute(arith::MULI, &[salted, word()]),
        float,
    );
    let scale = ROUNDINGS * 0.5_f64.powi((digits + integer.bits() - 1) as i32);
    let error = at.compute(arith::MULF, &[hash, at.float(scale, float)]);
    let factor = at.compute(arith::ADDF, &[error, at.float(1.0, float)]);
    at.compute(arith::MULF, &[x, factor])
}
