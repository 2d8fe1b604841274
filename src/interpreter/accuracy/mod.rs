//! Judges the results of a run by the interpreter's, for `--check` and for the fuzzer.
//!
//! Strict arithmetic must give the same bits. Fast arithmetic must lie within a plain tolerance or,
//! where the program is ill-conditioned, within the rounding error of that very point: its `bound` if
//! the program has one, and else what runs with random noise show of it.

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

/// Noisy runs end after so many in a row that explain nothing. Each flips a near tie half the time.
const FRUITLESS_RUNS: usize = 8;

/// An error of this share of the largest number of the run leaves a point without meaning...
const GROSS_ERROR: f64 = 1e-3;

/// ...and rounding may do that to no more than one point in so many, or the check has shown nothing.
const POINTS_PER_GROSS_ERROR: usize = 100;

/// A program as the interpreter runs it.
#[derive(Clone, Copy)]
pub struct Reference<'r> {
    pub signature: &'r Signature,
    pub module: &'r Module,
    /// Interprets `module`, or a rewriting of it, for as many steps as the run made.
    pub run: &'r dyn Fn(&Module, &mut Vec<Array>) -> Result<()>,
}

/// An element of a result that lies outside the plain tolerance.
struct Outlier {
    parameter: usize,
    position: usize,
    /// Its distance from the interpreter's; NaN if only one of the two is a number.
    error: f64,
}

impl Reference<'_> {
    /// Refuses what a run has `found`, unless the interpreter makes the same of its `inputs`.
    pub fn check(self, inputs: Vec<Array>, found: &[Array], fast_math: bool) -> Result<()> {
        let has_substance = compare::require_numbers(self.signature, &inputs, found);
        self.compare(inputs, found, fast_math).and(has_substance)
    }

    /// The same for a part of a model, which may rightly compute nothing but NaN.
    pub fn compare(self, inputs: Vec<Array>, found: &[Array], fast_math: bool) -> Result<()> {
        let kept = fast_math.then(|| copies(&inputs)).transpose()?;
        let mut expected = inputs;
        (self.run)(self.module, &mut expected)?;
        match (
            compare::check(self.signature, found, &expected, fast_math),
            kept,
        ) {
            (Err(mismatch), Some(inputs)) => {
                self.blame_rounding(mismatch, &inputs, found, &expected)
            }
            (verdict, _) => verdict,
        }
    }

    /// Accepts a `mismatch` if rounding explains every point of it.
    fn blame_rounding(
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

    /// What the interpreter makes of `inputs` with another form of the program.
    fn results(self, module: &Module, inputs: &[Array]) -> Result<Vec<Array>> {
        let mut arrays = copies(inputs)?;
        (self.run)(module, &mut arrays).map(|()| arrays)
    }
}

impl Outlier {
    /// Whether a noisy run has strayed at least half as far at this point. A comparison that flips
    /// moves both equally far, but for the noise.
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

    /// The verdict of fast mode on the interpreter's own results, with one of them enlarged.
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
        // The first has an error bound, and the second has none.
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
