//! Converts Python numbers to the bit patterns of scalar kernel arguments.

use halocline::{embed::FieldParameter, geometry::AXIS_NAMES, ir::Scalar};
use pyo3::{exceptions::PyOverflowError, prelude::*};

/// NumPy's name for a type.
pub fn dtype(element: Scalar) -> &'static str {
    match (element.is_float(), element.bits()) {
        (true, 32) => "float32",
        (true, _) => "float64",
        (false, 1) => "bool",
        (false, 8) => "int8",
        (false, 16) => "int16",
        (false, 32) => "int32",
        (false, _) => "int64",
    }
}

/// The axes of a field, such as "ijk" or "k".
pub fn axes(field: &FieldParameter) -> String {
    field.axes.iter().map(|axis| AXIS_NAMES[axis]).collect()
}

/// The bits of `number` as an `element`. A float is rounded. An integer type accepts only an
/// integer or a bool that fits.
pub fn bits(number: &Bound<PyAny>, element: Scalar) -> PyResult<u64> {
    match element {
        Scalar::F32 => return Ok((number.extract::<f64>()? as f32).to_bits().into()),
        Scalar::F64 => return Ok(number.extract::<f64>()?.to_bits()),
        _ => {}
    }
    // `numpy.bool_` does not convert to an integer, so try it as a bool.
    let truth = |error| number.extract::<bool>().map(i64::from).or(Err(error));
    let (integer, unused) = (number.extract::<i64>().or_else(truth)?, 64 - element.bits());
    let fits = match element {
        Scalar::Bool => integer >> 1 == 0,
        _ => integer << unused >> unused == integer,
    };
    let misfit = || PyOverflowError::new_err(format!("{integer} is no {}", dtype(element)));
    fits.then_some(integer as u64).ok_or_else(misfit)
}
