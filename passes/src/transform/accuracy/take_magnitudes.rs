//! Makes a program compute on magnitudes, with every difference made a sum, so that nothing cancels.
//!
//! ```text
//! a - b * c   ⇒   |a| + |b| * |c|
//! ```
//!
//! The gap between its results with and without `enlarge` bounds the rounding errors of fast mode.

use halocline_core::{diagnostic::Result, element::Scalar};
use halocline_dialects::ir::{Module, Op, Rewriter, Value};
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

/// Whether a value has no rounding error, and is the same in the runs on magnitudes.
fn is_exact(value: Value) -> bool {
    value.producer().is_none_or(|op| match op.name() {
        "arith.constant" | "arith.sitofp" | "arith.uitofp" => true,
        "math.absf" => is_exact(op.operand(0)),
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
        "math.absf" if has_exact_operands => return Ok(()),
        name @ ("math.sqrt" | "stencil.math") if has_exact_operands => name,
        "arith.addf" | "arith.subf" | "arith.minimumf" | "arith.maximumf" => "arith.addf",
        "arith.negf" | "math.absf" => "math.absf",
        "arith.divf" if is_exact(op.operand(1)) => "arith.divf",
        name @ ("arith.mulf" | "math.fma") => name,
        "arith.select" => return Ok(()),
        name if name == "stencil.math"
            || name.starts_with("arith.")
            || name.starts_with("math.") =>
        {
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
        .map(|operand| builder.compute("math.absf", &[operand]));
    let mut result = match name {
        // The error of an estimated logarithm does not shrink with its value, hence the 1.
        "math.sqrt" | "stencil.math" => {
            let size = builder.compute("math.absf", &[builder.deep_copy(op).result(0)]);
            builder.compute("arith.addf", &[size, builder.float(1.0, ty)])
        }
        _ => builder.compute(name, &sizes.collect_vec()),
    };
    if enlarges {
        // Values count as at least 2^-range, and overflow from 2^range on, which ends the promise.
        // So no other order of a few factors meets the limits of the type.
        let (digits, exponents, range) = if ty == Scalar::F32 {
            (24, 128, 24)
        } else {
            (53, 1024, 100)
        };
        let (two, room) = (2_f64, exponents - range);
        for (name, number) in [
            ("arith.mulf", two.powi(room)),
            (
                "arith.mulf",
                two.powi(-room) * (1.0 + ROUNDINGS * two.powi(-digits)),
            ),
            ("arith.addf", two.powi(-range)),
        ] {
            result = builder.compute(name, &[result, builder.float(number, ty)]);
        }
    }
    rewriter.replace(op, &[result]);
    Ok(())
}
