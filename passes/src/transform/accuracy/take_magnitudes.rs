//! Makes a program compute on absolute values, with subtractions turned into additions, so that
//! nothing cancels.
//!
//! ```text
//! a - b * c   ⇒   |a| + |b| * |c|
//! ```
//!
//! The difference between the results with and without the option `enlarge` bounds the rounding
//! error of `--math fast`.

use halocline_core::{diagnostic::Result, element::Scalar};
use halocline_dialects::ir::{
    Module, Op, Rewriter, Value,
    ops::{arith, math, stencil},
};
use itertools::Itertools;

use super::ROUNDINGS;
use crate::manager::{Options, Pass};

pub const PASS: Pass = Pass::new(
    "stencil-take-magnitudes",
    "Makes floating-point arithmetic work on magnitudes, and refuses what has no error bound",
    run,
)
.with_options(&[(
    "enlarge",
    "enlarge each result by the most that rounding could",
)]);

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let enlarges = options.flag("enlarge")?;
    module.edit(|root, rewriter| {
        let mut ops = root.descendants().into_iter();
        ops.try_for_each(|op| on_magnitudes(op, rewriter, enlarges))
    })
}

/// Whether a value is free of accumulated rounding error, and unchanged by this pass: a constant, a
/// converted integer, or the absolute value of either.
fn is_exact(value: Value) -> bool {
    value.producer().is_none_or(|op| match op.name() {
        arith::CONSTANT | arith::SITOFP | arith::UITOFP => true,
        math::ABSF => is_exact(op.operand(0)),
        _ => false,
    })
}

fn on_magnitudes<'a>(op: Op<'a>, rewriter: &Rewriter<'a>, enlarges: bool) -> Result<()> {
    let float = |value: &Value| value.ty().as_scalar().filter(|ty| ty.is_float());
    let Some(ty) = op.operands().iter().find_map(float) else {
        return Ok(());
    };
    let has_exact_operands = op.operands().into_iter().all(is_exact);
    let name = match op.name() {
        math::ABSF if has_exact_operands => return Ok(()),
        name @ (math::SQRT | stencil::MATH) if has_exact_operands => name,
        arith::ADDF | arith::SUBF | arith::MINIMUMF | arith::MAXIMUMF => arith::ADDF,
        arith::NEGF | math::ABSF => math::ABSF,
        arith::DIVF if is_exact(op.operand(1)) => arith::DIVF,
        name @ (arith::MULF | math::FMA) => name,
        arith::SELECT => return Ok(()),
        name if name == stencil::MATH || op.is_arith_or_math() => {
            return Err(op.error(format!(
                "`--math fast` has no error bound for this `{name}`"
            )));
        }
        _ => return Ok(()),
    };
    let builder = rewriter.before(op);
    let sizes = op
        .operands()
        .into_iter()
        .map(|operand| builder.compute(math::ABSF, &[operand]));
    let mut result = match name {
        // Add 1, because an approximate logarithm has an absolute error even where its value is
        // near 0.
        math::SQRT | stencil::MATH => {
            let size = builder.compute(math::ABSF, &[builder.deep_copy(op).result(0)]);
            builder.compute(arith::ADDF, &[size, builder.float(1.0, ty)])
        }
        _ => builder.compute(name, &sizes.collect_vec()),
    };
    if enlarges {
        // Add 2^-range as a floor, and scale up and back so that values from 2^range overflow to
        // infinity, which voids the bound. Within those limits, reassociating a few factors can
        // neither underflow nor overflow.
        let (digits, exponents, range) = if ty == Scalar::F32 {
            (24, 128, 24)
        } else {
            (53, 1024, 100)
        };
        let (two, room) = (2_f64, exponents - range);
        for (name, number) in [
            (arith::MULF, two.powi(room)),
            (
                arith::MULF,
                two.powi(-room) * (1.0 + ROUNDINGS * two.powi(-digits)),
            ),
            (arith::ADDF, two.powi(-range)),
        ] {
            result = builder.compute(name, &[result, builder.float(number, ty)]);
        }
    }
    rewriter.replace(op, &[result]);
    Ok(())
}
