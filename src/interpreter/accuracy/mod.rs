//! Checks the results of a compiled run against the interpreter's, for `--check` and the fuzzer.
//!
//! Under `--math strict` the bits must be identical. Under `--math fast` each element must lie
//! within a fixed tolerance or, where the program is ill-conditioned, within the rounding error at
//! that point. That error comes from the error bound in `bound.rs` if the program has one, and is
//! otherwise estimated by interpreting the program with random noise added to each operation.

mod bound;

use halocline_core::{
    array::Array,
    diagnostic::{Diagnostic, Result},
    signature::Signature,
};
use halocline_dialects::ir::Module;
use halocline_passes::pipeline::run_pass;
use itertools::{Itertools, izip};

pub use self::bound::ErrorBounds;
use crate::io::case::compare;

/// Stop interpreting with noise after this many consecutive runs that explain no further outlier.
/// One run is not enough, because noise flips a nearly tied comparison only half of the time.
const FRUITLESS_RUNS: usize = 8;

/// An error counts as gross if it exceeds this fraction of the largest magnitude in the expected
/// arrays. Such an element has no meaningful digits left.
const GROSS_ERROR: f64 = 1e-3;

/// At most one element in this many may have a gross error. With more, rounding could explain any
/// result, so passing the check would prove nothing.
const POINTS_PER_GROSS_ERROR: usize = 100;

/// The reference against which results are checked: a program, and a way to interpret it.
#[derive(Clone, Copy)]
pub struct Reference<'r> {
    pub signature: &'r Signature,
    pub module: &'r Module,
    /// Interprets the given module (`module` or a transformed copy) in place on the arrays, for as
    /// many time steps as the run being checked.
    pub run: &'r dyn Fn(&Module, &mut Vec<Array>) -> Result<()>,
}

/// An element of a result that differs from the interpreter's by more than the fixed tolerance.
struct Outlier {
    parameter: usize,
    position: usize,
    /// The absolute difference from the interpreter's value; NaN if just one of the two is NaN.
    error: f64,
}

impl Reference<'_> {
    /// Fails unless `found`, the results of a run on `inputs`, agrees with the interpreter. Also
    /// fails if the run computed nothing but NaN, since agreement would then prove nothing.
    pub fn check(self, inputs: Vec<Array>, found: &[Array], fast_math: bool) -> Result<()> {
        let has_substance = compare::require_numbers(self.signature, &inputs, found);
        self.compare(inputs, found, fast_math).and(has_substance)
    }

    /// Like [`Self::check`], but accepts results that are all NaN, as those of a single call taken
    /// out of a model may legitimately be.
    pub fn compare(self, inputs: Vec<Array>, found: &[Array], fast_math: bool) -> Result<()> {
        let kept = fast_math.then(|| copies(&inputs)).transpose()?;
        let mut expected = inputs;
        (self.run)(self.module, &mut expected)?;
        match (
            compare::check(self.signature, found, &expected, fast_math),
            kept,
        ) {
            (Err(mismatch), Some(inputs)) => {
                self.accept_if_rounding(mismatch, &inputs, found, &expected)
            }
            (verdict, _) => verdict,
        }
    }

    /// Succeeds if rounding error accounts for every element outside the fixed tolerance.
    /// `mismatch` is the error that the comparison within that tolerance reported.
    fn accept_if_rounding(
        self,
        mismatch: Diagnostic,
        inputs: &[Array],
        found: &[Array],
        expected: &[Array],
    ) -> Result<()> {
        let sizes = expected
            .iter()
            .filter(|array| array.element().is_float())
            .flat_map(numbers);
        let largest = sizes
            .map(f64::abs)
            .filter(|size| size.is_finite())
            .fold(0.0, f64::max);
        let mut outliers = Vec::new();
        for (parameter, found, expected) in izip!(0.., found, expected) {
            let own = compare::mismatches(found, expected, true)
                .into_iter()
                .map(|position| {
                    let error = (number(found, position) - number(expected, position)).abs();
                    Outlier {
                        parameter,
                        position,
                        error,
                    }
                });
            let own = own.collect_vec();
            let gross = own
                .iter()
                .filter(|each| each.error.is_nan() || each.error > GROSS_ERROR * largest);
            if gross.count() > found.count().div_ceil(POINTS_PER_GROSS_ERROR) {
                return Err(mismatch.note(
                    "if the program is chaotic, fast mode cannot be checked over so many steps",
                ));
            }
            outliers.extend(own);
        }
        if let Ok(bounds) = ErrorBounds::of(self, inputs) {
            let all = (0..found.len())
                .map(|n| bounds.of_parameter(n).collect_vec())
                .collect_vec();
            outliers.retain(|each| {
                let bound = all[each.parameter][each.position];
                !(bound.is_finite() && each.error <= bound)
            });
        }
        let (mut seed, mut fruitless) = (0, 0);
        while !outliers.is_empty() && fruitless < FRUITLESS_RUNS {
            let mut module = self.module.clone();
            run_pass(&mut module, "stencil-add-noise", [("seed", seed)])?;
            seed += 1;
            let (noisy, before) = (self.results(&module, inputs)?, outliers.len());
            outliers.retain(|each| !each.is_explained(&noisy, expected));
            fruitless = if outliers.len() < before {
                0
            } else {
                fruitless + 1
            };
        }
        let Some(&Outlier {
            parameter,
            position,
            ..
        }) = outliers.first()
        else {
            return Ok(());
        };
        let count = outliers
            .iter()
            .filter(|each| each.parameter == parameter)
            .count();
        let arrays = [&found[parameter], &expected[parameter]];
        let error = compare::mismatch(
            &self.signature.parameters[parameter],
            arrays,
            count,
            position,
        );
        Err(error.note("that is more than rounding explains"))
    }

    /// Interprets `module`, a transformed copy of the program, on a copy of `inputs`.
    fn results(self, module: &Module, inputs: &[Array]) -> Result<Vec<Array>> {
        let mut arrays = copies(inputs)?;
        (self.run)(module, &mut arrays).map(|()| arrays)
    }
}

impl Outlier {
    /// Whether the noisy run deviates from the expected value by at least half of this error. The
    /// factor of two is slack for a flipped comparison, which shifts the noisy and the compiled
    /// result by the same amount, give or take the noise.
    fn is_explained(&self, noisy: &[Array], expected: &[Array]) -> bool {
        let [noisy, expected] =
            [noisy, expected].map(|all| number(&all[self.parameter], self.position));
        noisy.is_finite() != expected.is_finite() || self.error <= 2.0 * (noisy - expected).abs()
    }
}

fn copies(arrays: &[Array]) -> Result<Vec<Array>> {
    arrays.iter().map(Array::try_clone).collect()
}

fn number(array: &Array, position: usize) -> f64 {
    compare::element(array, position).to_f64()
}

fn numbers(array: &Array) -> impl Iterator<Item = f64> {
    (0..array.count()).map(|position| number(array, position))
}

#[cfg(test)]
mod tests {
    use crate::{Program, ReadOptions, Source};

    /// Computes `r = value` with the interpreter, multiplies one element by `factor`, and returns
    /// the outcome of checking that result as fast mode would.
    fn verdict(value: &str, factor: f64) -> Result<(), String> {
        let text = format!("stencil s(in a[i], in b[i], out r[i]) {{ r = {value} }}");
        let program =
            Program::read(&Source::new("s.stencil", &text), &ReadOptions::default()).unwrap();
        let mut found = program.reference(program.case().unwrap()).unwrap();
        bytemuck::cast_slice_mut::<u8, f64>(found.arrays[2].bytes_mut())[7] *= factor;
        program
            .check(program.case().unwrap(), &found, true)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn rounding_excuses_only_what_it_can_cause() {
        // The first expression has an error bound. The second divides by a computed value, so it is
        // judged by runs with noise.
        for value in ["(a + 1e6 * b) - 1e6 * b", "1 / ((a + 1e6 * b) - 1e6 * b)"] {
            assert_eq!(verdict(value, 1.0 + 1e-10), Ok(()));
            for factor in [1.0001, f64::NAN] {
                assert!(
                    verdict(value, factor)
                        .unwrap_err()
                        .contains("at 1 of 64 points")
                );
            }
        }
        assert!(verdict("a / b", 1.0 + 1e-10).is_err());
    }
}
