//! A bound on how far the results of fast mode may lie from the interpreter's.
//!
//! The program runs on magnitudes, with every difference made a sum, so that nothing cancels. It
//! runs so once more, with each result a little enlarged. The gap between the two bounds the
//! rounding errors of any way to work out the same polynomial. A function of exact numbers is one
//! more variable of that polynomial.

use halocline_core::{
    array::Array,
    diagnostic::{Diagnostic, Result},
    signature::Signature,
};
use halocline_passes::pipeline::run_pass;
use itertools::izip;

use super::{Reference, numbers};

/// The results of the two runs on magnitudes.
pub struct ErrorBounds {
    plain: Vec<Array>,
    enlarged: Vec<Array>,
}

impl ErrorBounds {
    /// Refuses a program with arithmetic whose errors have no such bound.
    pub fn of(reference: Reference, inputs: &[Array]) -> Result<Self> {
        let magnitudes = |enlarges: bool| {
            let mut module = reference.module.clone();
            run_pass(
                &mut module,
                "stencil-take-magnitudes",
                [("enlarge", enlarges)],
            )?;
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
