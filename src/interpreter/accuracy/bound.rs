//! A forward error bound on how far results under `--math fast` may lie from the interpreter's.
//!
//! The program is interpreted on absolute values, with every subtraction turned into an addition so
//! that nothing cancels. It is then interpreted that way again, with each operation's result
//! enlarged by a small multiple of the rounding unit. The difference between the two runs bounds
//! the rounding error of any order of evaluating the same polynomial. A function of exact
//! arguments, such as `sqrt` of a scalar parameter, is treated as one more variable of the
//! polynomial.

use halocline_core::{
    array::Array,
    diagnostic::{Diagnostic, Result},
    signature::Signature,
};
use halocline_passes::pipeline::run_pass;
use itertools::izip;

use super::{Reference, numbers};

/// Error bounds for every element of a program's results, stored as the results of the two runs on
/// absolute values. The bound of an element is the difference between them.
pub struct ErrorBounds {
    plain: Vec<Array>,
    enlarged: Vec<Array>,
}

impl ErrorBounds {
    /// Computes the bounds for these inputs. Fails if the program uses arithmetic whose error
    /// cannot be bounded this way, such as division by a computed value.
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

    /// The absolute error bound of each element of parameter `number`. An infinite or NaN bound
    /// means that nothing is known about that element.
    pub fn of_parameter(&self, number: usize) -> impl Iterator<Item = f64> {
        let pairs = numbers(&self.enlarged[number]).zip(numbers(&self.plain[number]));
        pairs.map(|(enlarged, plain)| (enlarged - plain).abs())
    }

    /// Fails if an element of `found` differs from `expected` by more than its bound. Otherwise
    /// returns how many elements the run changed, and how many of those have a finite bound.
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
