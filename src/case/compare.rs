//! Whether results agree with the interpreter's.

use halocline_dialects::{
    diagnostic::{Diagnostic, Result},
    ir::Scalar,
};
use halocline_passes::analysis::{Parameter, Signature};
use itertools::Itertools;
use rayon::prelude::*;

use super::number::Number;
use crate::array::{Array, SHARE_BYTES};

/// Under `--math fast`, one point in so many may be further off, as limiters may flip.
const POINTS_PER_OUTLIER: usize = 100_000;

/// Compares every array: bit for bit with all NaNs as one, or, if `fast_math`, within a tolerance.
pub fn check(
    signature: &Signature,
    found: &[Array],
    expected: &[Array],
    fast_math: bool,
) -> Result<()> {
    let mut arrays = itertools::izip!(&signature.parameters, found, expected);
    arrays
        .try_for_each(|(parameter, found, expected)| compare(parameter, found, expected, fast_math))
}

/// The same for one array.
pub fn compare(
    parameter: &Parameter,
    found: &Array,
    expected: &Array,
    fast_math: bool,
) -> Result<()> {
    let [ours, theirs] = [found, expected].map(|array| array.bytes().par_chunks(SHARE_BYTES));
    if ours.zip_eq(theirs).all(|(ours, theirs)| ours == theirs) {
        return Ok(());
    }
    let (element, count) = (parameter.element, expected.count());
    let at = |array: &Array, n: usize| {
        Number::load(
            element,
            &array.bytes()[n * element.bytes()..][..element.bytes()],
        )
    };
    let tolerance = (fast_math && element.is_float()).then(|| {
        let sizes = (0..count)
            .into_par_iter()
            .map(|n| at(expected, n).to_f64().abs());
        let largest = sizes
            .filter(|size| size.is_finite())
            .reduce(|| 0.0, f64::max);
        largest * if element == Scalar::F32 { 1e-4 } else { 1e-12 }
    });
    let differs = |&n: &usize| match (at(found, n), at(expected, n)) {
        (Number::Integer(a), Number::Integer(b)) => a != b,
        (a, b) => {
            let (a, b) = (a.to_f64(), b.to_f64());
            let is_close = tolerance.is_some_and(|tolerance| (a - b).abs() <= tolerance);
            a.to_bits() != b.to_bits() && !(a.is_nan() && b.is_nan()) && !is_close
        }
    };
    let wrong = (0..count).into_par_iter().filter(differs).count();
    if wrong <= tolerance.map_or(0, |_| count / POINTS_PER_OUTLIER) {
        return Ok(());
    }
    let first = (0..count).find(differs).unwrap_or(0);
    let mut rest = first;
    let index = expected.shape().iter().map(|size| {
        let position = rest % size;
        rest /= size;
        position
    });
    let name = &parameter.name;
    Err(Diagnostic::new(format!(
        "the check failed: `{name}` differs from the interpreter's at {wrong} of {count} points"
    ))
    .note(format!(
        "element [{}] is {}, not {}",
        index.format(", "),
        at(found, first),
        at(expected, first)
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(found: &[f64], expected: &[f64], fast_math: bool) -> Result<()> {
        let array = |values: &[f64]| {
            let mut array = Array::zeros(Scalar::F64, &[values.len()]).unwrap();
            array
                .bytes_mut()
                .copy_from_slice(bytemuck::cast_slice(values));
            array
        };
        let parameter = Parameter {
            name: "u".to_owned(),
            element: Scalar::F64,
            field: None,
        };
        compare(&parameter, &array(found), &array(expected), fast_math)
    }

    #[test]
    fn strict_math_tells_zeros_apart_but_not_nans() {
        assert!(verdict(&[f64::NAN], &[-f64::NAN], false).is_ok());
        let error = verdict(&[1.0, 0.0], &[1.0, -0.0], false).unwrap_err();
        assert_eq!(error.notes[0].0, "element [1] is 0.0, not -0.0");
    }

    #[test]
    fn fast_math_allows_small_errors_and_rare_large_ones() {
        assert!(verdict(&[100.0, 5e-11], &[100.0, 0.0], true).is_ok());
        assert!(verdict(&[100.0, 2e-10], &[100.0, 0.0], true).is_err());
        assert!(verdict(&[f64::INFINITY, 1.0], &[f64::INFINITY, 0.0], true).is_err());
        let expected = vec![1.0; POINTS_PER_OUTLIER];
        let mut found = expected.clone();
        found[7] = f64::NAN;
        assert!(verdict(&found, &expected, true).is_ok());
        found[8] = 2.0;
        assert!(verdict(&found, &expected, true).is_err());
    }
}
