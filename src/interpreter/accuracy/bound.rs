//! A bound on how far the results of fast mode may lie from the interpreter's.
//!
//! The program runs on magnitudes, with every difference made a sum, so that nothing cancels. It
//! runs so once more, with each result a little enlarged. The gap between the two bounds the
//! rounding errors of any way to work out the same polynomial. A function of exact numbers is one
//! more variable of that polynomial.

use halocline_core::{
    array::Array,
    diagnostic::{Diagnostic, Result},
    element::Scalar,
    signature::Signature,
};
use halocline_dialects::ir::{Op, Rewriter, Value};
use itertools::{Itertools, izip};

use super::{ROUNDINGS, Reference, numbers};

/// The results of the two runs on magnitudes.
pub struct ErrorBounds {
    plain: Vec<Array>,
    enlarged: Vec<Array>,
}

impl ErrorBounds {
    /// Refuses a program with arithmetic whose errors have no such bound.
    pub fn of(reference: Reference, inputs: &[Array]) -> Result<Self> {
        let magnitudes = |enlarges| {
            let mut module = reference.module.clone();
            module.edit(|root, rewriter| {
                let mut ops = root.descendants().into_iter();
                ops.try_for_each(|op| on_magnitudes(op, rewriter, enlarges))
            })?;
            reference.results(&module, inputs)
        };
        Ok(Self {
            plain: magnitudes(false)?,
            enlarged: magnitudes(true)?,
        })
    }

    /// The bound of each element of a parameter. One that is not finite promises nothing.
    pub fn of_parameter(&self, number: usize) -> impl Iterator<Item = f64> {
        let pairs = numbers(&self.enlarged[number]).zip(numbers(&self.plain[number]));
        pairs.map(|(enlarged, plain)| (enlarged - plain).abs())
    }

    /// Refuses results outside their bounds. Counts those that changed, and of them the bounded.
    pub fn check(
        &self,
        signature: &Signature,
        [inputs, found, expected]: [&[Array]; 3],
    ) -> Result<(u64, u64)> {
        let (mut changed, mut bounded) = (0, 0);
        for (number, parameter) in signature.parameters.iter().enumerate() {
            let [before, found, expected] =
                [inputs, found, expected].map(|all| numbers(&all[number]));
            for (position, before, found, expected, bound) in
                izip!(0.., before, found, expected, self.of_parameter(number))
            {
                let error = (found - expected).abs();
                if bound.is_finite() && (error > bound || error.is_nan()) {
                    return Err(Diagnostic::new(format!(
                        "element {position} of `{}` is {found:e}, not within {bound:.1e} of {expected:e}",
                        parameter.name
                    )));
                }
                changed += u64::from(found != before);
                bounded += u64::from(found != before && bound.is_finite());
            }
        }
        Ok((changed, bounded))
    }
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
