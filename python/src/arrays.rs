//! Borrows the memory of Python's arrays: by the buffer protocol, which is quicker, or by DLPack.

use std::ffi::CStr;

use halocline::{
    embed::{MAX_RANK, Place, View},
    ir::Scalar,
};
use pyo3::{
    buffer::PyUntypedBuffer, exceptions::PyTypeError, ffi, intern, prelude::*, sync::PyOnceLock,
};

use crate::dlpack;

/// The arrays of one call. Their memory stays theirs for as long as this lives.
pub struct Loans<'py> {
    /// Where the first array is, and so must all be.
    pub place: Option<Place>,
    stream: Option<Bound<'py, PyAny>>,
    buffers: Vec<PyUntypedBuffer>,
    capsules: Vec<Bound<'py, PyAny>>,
}

impl<'py> Loans<'py> {
    /// For a call on `stream`, or else on the current one of the first array's library.
    pub fn new(stream: Option<Bound<'py, PyAny>>) -> Self {
        Self {
            place: None,
            stream,
            buffers: Vec::new(),
            capsules: Vec::new(),
        }
    }

    /// Borrows one more.
    pub fn view(&mut self, array: &Bound<'py, PyAny>) -> PyResult<View> {
        // SAFETY: the object is alive.
        let has_buffer = unsafe { ffi::PyObject_CheckBuffer(array.as_ptr()) } != 0;
        if let Some(Ok(buffer)) = has_buffer.then(|| PyUntypedBuffer::get(array)) {
            self.stream_at(array, None)?;
            let view = of_buffer(&buffer);
            self.buffers.push(buffer);
            return view;
        }
        let Some(locate) = array.getattr_opt(intern!(array.py(), "__dlpack_device__"))? else {
            let kind = array.get_type().name()?;
            return Err(unfit(format!("it needs an array, not a `{kind}`")));
        };
        let stream = self.stream_at(array, dlpack::card(locate.call0()?.extract()?)?)?;
        let (capsule, view) = dlpack::borrow(array, stream)?;
        self.capsules.push(capsule);
        Ok(view)
    }

    /// Notes that an array is on this card, or on the host. Gives the call's stream, if it has one.
    fn stream_at(&mut self, array: &Bound<PyAny>, card: Option<i32>) -> PyResult<Option<usize>> {
        static CHOOSE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let place = match (self.place, card) {
            (Some(place), _) => place,
            (None, None) => Place::Cpu,
            (None, device) => {
                let choose = CHOOSE.import(array.py(), "halocline._streams", "choose")?;
                let stream = choose.call1((&self.stream, array, device))?.extract()?;
                Place::Cuda { device, stream }
            }
        };
        self.place = Some(place);
        let (device, stream) = match place {
            Place::Cpu => (None, None),
            Place::Cuda { device, stream } => (device, Some(stream)),
        };
        if device == card {
            return Ok(stream);
        }
        let name = |card: Option<i32>| card.map_or("the host".into(), |n| format!("GPU {n}"));
        let (own, others) = (name(card), name(device));
        Err(unfit(format!(
            "it is on {own}, but the arrays before it are on {others}"
        )))
    }
}

/// The error for an object that is no array of a kind that programs take.
pub fn unfit(reason: String) -> PyErr {
    PyTypeError::new_err(reason)
}

/// An array with these sizes and strides, the latter in bytes.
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

/// The signed integer or the float of so many bytes.
pub fn number(is_float: bool, bytes: usize) -> Option<Scalar> {
    use Scalar::{F32, F64, I8, I16, I32, I64};
    let mut all = [F64, F32, I64, I32, I16, I8].into_iter();
    all.find(|each| (each.is_float(), each.bytes()) == (is_float, bytes))
}

/// The error for elements of a type that no field has.
pub fn foreign_elements() -> PyErr {
    let known = "bool, int8, int16, int32, int64, float32 or float64";
    unfit(format!(
        "its dtype is not {known} in the machine's byte order"
    ))
}

fn of_buffer(buffer: &PyUntypedBuffer) -> PyResult<View> {
    if buffer.suboffsets().is_some() {
        return Err(unfit("it is an array of pointers".to_owned()));
    }
    let element = element(buffer.format(), buffer.item_size()).ok_or_else(foreign_elements)?;
    let dimensions = buffer.shape().iter().zip(buffer.strides());
    let dimensions = dimensions.map(|(&size, &stride)| (size as i64, stride as i64));
    let address = buffer.buf_ptr().expose_provenance();
    view(address, element, dimensions, !buffer.readonly())
}

/// The type that a format of Python's `struct` module names.
fn element(format: &CStr, bytes: usize) -> Option<Scalar> {
    const NATIVE: u8 = if cfg!(target_endian = "big") {
        b'>'
    } else {
        b'<'
    };
    let ([letter] | [b'@' | b'=' | NATIVE, letter]) = format.to_bytes() else {
        return None;
    };
    match letter {
        b'?' => Some(Scalar::Bool),
        b'f' | b'd' => number(true, bytes),
        b'b' | b'h' | b'i' | b'l' | b'q' | b'n' => number(false, bytes),
        _ => None,
    }
}
