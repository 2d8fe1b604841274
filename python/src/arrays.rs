//! Reads an array's memory layout, from the buffer protocol or `__cuda_array_interface__`.

use halocline::{
    embed::{MAX_RANK, View},
    ir::Scalar,
};
use pyo3::{buffer::PyUntypedBuffer, exceptions::PyTypeError, intern, prelude::*};

/// The character for native byte order in the format strings of `struct` and NumPy.
const NATIVE: u8 = if cfg!(target_endian = "big") {
    b'>'
} else {
    b'<'
};

/// An array as described by `__cuda_array_interface__`.
pub struct CudaArray {
    pub view: View,
    /// The CUDA stream in which the array's library may still have work pending on it.
    pub stream: Option<usize>,
}

impl CudaArray {
    /// Reads an object's `__cuda_array_interface__`, or returns `None` if it has none.
    pub fn of(array: &Bound<PyAny>) -> PyResult<Option<Self>> {
        let Some(all) = array.getattr_opt(intern!(array.py(), "__cuda_array_interface__"))? else {
            return Ok(None);
        };
        let optional = |key| all.call_method1("get", (key,));
        if !optional("mask")?.is_none() {
            return Err(unfit(
                "it has a mask; on a GPU, mark what is missing with NaN".to_owned(),
            ));
        }
        let element = match *all.get_item("typestr")?.extract::<String>()?.as_bytes() {
            [_, b'b', b'1'] => Some(Scalar::Bool),
            [
                NATIVE | b'|' | b'=',
                kind @ (b'f' | b'i'),
                bytes @ b'1'..=b'8',
            ] => number(kind == b'f', usize::from(bytes - b'0')),
            _ => None,
        };
        let element = element.ok_or_else(foreign_elements)?;
        let shape: Vec<i64> = all.get_item("shape")?.extract()?;
        let dense = |n: usize| shape[n + 1..].iter().product::<i64>() * element.bytes() as i64;
        let strides: Option<Vec<i64>> = optional("strides")?.extract()?;
        let strides = strides.unwrap_or_else(|| (0..shape.len()).map(dense).collect());
        let (address, is_read_only): (usize, bool) = all.get_item("data")?.extract()?;
        Ok(Some(Self {
            view: view(
                address,
                element,
                shape.into_iter().zip(strides),
                !is_read_only,
            )?,
            stream: optional("stream")?.extract()?,
        }))
    }
}

/// The `TypeError` for an object that is not a supported array.
pub fn unfit(reason: String) -> PyErr {
    PyTypeError::new_err(reason)
}

/// Builds a [`View`] from each dimension's size and its stride in bytes.
pub fn view(
    address: usize,
    element: Scalar,
    dimensions: impl ExactSizeIterator<Item = (i64, i64)>,
    is_writable: bool,
) -> PyResult<View> {
    let (rank, bytes) = (dimensions.len(), element.bytes() as i64);
    if rank > MAX_RANK {
        return Err(unfit(format!("it has more than {MAX_RANK} dimensions")));
    }
    let (mut shape, mut strides) = ([0; MAX_RANK], [0; MAX_RANK]);
    for (dimension, (size, stride)) in dimensions.enumerate() {
        if size > 1 && stride % bytes != 0 {
            let reason = format!("its stride of {stride} bytes is no multiple of its elements");
            return Err(unfit(reason));
        }
        (shape[dimension], strides[dimension]) = (size, stride / bytes);
    }
    Ok(View {
        address,
        element,
        rank,
        shape,
        strides,
        origin: None,
        is_writable,
    })
}

/// The float or signed integer type that is `bytes` wide.
pub fn number(is_float: bool, bytes: usize) -> Option<Scalar> {
    use Scalar::{F32, F64, I8, I16, I32, I64};
    let mut all = [F64, F32, I64, I32, I16, I8].into_iter();
    all.find(|each| (each.is_float(), each.bytes()) == (is_float, bytes))
}

/// The error for an unsupported dtype.
pub fn foreign_elements() -> PyErr {
    let known = "bool, int8, int16, int32, int64, float32 or float64";
    unfit(format!(
        "its dtype is not {known} in the machine's byte order"
    ))
}

/// Builds a [`View`] from a buffer of Python's buffer protocol.
pub fn of_buffer(buffer: &PyUntypedBuffer) -> PyResult<View> {
    if buffer.suboffsets().is_some() {
        return Err(unfit("it is an array of pointers".to_owned()));
    }
    let element =
        element(buffer.format().to_bytes(), buffer.item_size()).ok_or_else(foreign_elements)?;
    let dimensions = buffer.shape().iter().zip(buffer.strides());
    let dimensions = dimensions.map(|(&size, &stride)| (size as i64, stride as i64));
    let address = buffer.buf_ptr().expose_provenance();
    view(address, element, dimensions, !buffer.readonly())
}

/// The type that a format of Python's `struct` module names.
fn element(format: &[u8], bytes: usize) -> Option<Scalar> {
    let ([letter] | [b'@' | b'=' | NATIVE, letter]) = format else {
        return None;
    };
    match letter {
        b'?' => Some(Scalar::Bool),
        b'f' | b'd' => number(true, bytes),
        b'b' | b'h' | b'i' | b'l' | b'q' | b'n' => number(false, bytes),
        _ => None,
    }
}
