//! Reads DLPack's capsules, of version 1 and from before there were versions.
//!
//! A capsule is never consumed here, so its own destructor gives the array back.

use std::{ffi::c_void, slice};

use halocline::{embed::View, ir::Scalar};
use pyo3::{
    exceptions::PyTypeError,
    intern,
    prelude::*,
    types::{PyCapsule, PyDict},
};

use crate::arrays::{foreign_elements, number, unfit, view};

const READ_ONLY: u64 = 1;
const IS_COPY: u64 = 2;

/// DLPack's name for the stream that CUDA calls 0.
const LEGACY_STREAM: usize = 1;

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    _manager: [*mut c_void; 2],
    flags: u64,
    tensor: Tensor,
}

/// `DLTensor`, with which a `DLManagedTensor` begins.
#[repr(C)]
struct Tensor {
    data: *mut c_void,
    _device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. Without them, the last dimension is the fastest and there are no gaps.
    strides: *const i64,
    byte_offset: u64,
}

/// The number of the GPU that `__dlpack_device__` names, or nothing for the host.
pub fn card((kind, number): (i32, i32)) -> PyResult<Option<i32>> {
    const CPU: i32 = 1;
    const CUDA: i32 = 2;
    const PINNED: i32 = 3;
    const MANAGED: i32 = 13;
    match kind {
        CPU | PINNED => Ok(None),
        CUDA | MANAGED => Ok(Some(number)),
        _ => Err(unfit("it is neither on the host nor on a CUDA GPU".into())),
    }
}

/// An array's memory, and the capsule that keeps it. On a GPU, `stream` then waits for the work
/// that the array's library has begun on it.
pub fn borrow<'py>(
    array: &Bound<'py, PyAny>,
    stream: Option<usize>,
) -> PyResult<(Bound<'py, PyAny>, View)> {
    let (py, keywords) = (array.py(), PyDict::new(array.py()));
    let export = || array.call_method(intern!(py, "__dlpack__"), (), Some(&keywords));
    keywords.set_item(intern!(py, "stream"), stream.map(|s| s.max(LEGACY_STREAM)))?;
    keywords.set_item(intern!(py, "max_version"), (1, 0))?;
    let exported = match export() {
        Err(error) if error.is_instance_of::<PyTypeError>(py) => {
            keywords.del_item(intern!(py, "max_version"))?;
            export()
        }
        outcome => outcome,
    }?;
    let capsule = exported.cast::<PyCapsule>()?;
    let view = if capsule.is_valid_checked(Some(c"dltensor")) {
        let tensor = capsule.pointer_checked(Some(c"dltensor"))?.cast::<Tensor>();
        // SAFETY: a capsule of this name holds such a tensor.
        unsafe { tensor.as_ref().view(!says_read_only(array)) }
    } else {
        let held = capsule.pointer_checked(Some(c"dltensor_versioned"))?;
        // SAFETY: likewise; and of another version, only the version is read.
        unsafe {
            let held = held.cast::<Versioned>().as_ptr();
            match (*held).version[0] {
                1 => (*held)
                    .tensor
                    .view((*held).flags & (READ_ONLY | IS_COPY) == 0),
                other => Err(unfit(format!("it is of DLPack {other}, not 1"))),
            }
        }
    }?;
    Ok((exported, view))
}

/// A capsule without a version cannot say so, but an array on a GPU has another way.
fn says_read_only(array: &Bound<PyAny>) -> bool {
    let interface = array.getattr(intern!(array.py(), "__cuda_array_interface__"));
    let flag = interface.and_then(|all| all.get_item("data")?.get_item(1)?.is_truthy());
    flag.unwrap_or(false)
}

impl Tensor {
    /// # Safety
    /// Its pointers must be as DLPack says.
    unsafe fn view(&self, is_writable: bool) -> PyResult<View> {
        const INTEGER: u8 = 0;
        const FLOAT: u8 = 2;
        const BOOL: u8 = 6;
        let element = match (self.code, self.bits, self.lanes) {
            (BOOL, 8, 1) => Some(Scalar::Bool),
            (INTEGER | FLOAT, bits, 1) => number(self.code == FLOAT, usize::from(bits) / 8),
            _ => None,
        };
        let element = element.ok_or_else(foreign_elements)?;
        let list = |first: *const i64| {
            // SAFETY: the caller's promise.
            (!first.is_null()).then(|| unsafe { slice::from_raw_parts(first, self.rank as usize) })
        };
        let (shape, strides) = (list(self.shape).unwrap_or_default(), list(self.strides));
        let dimensions = shape.iter().enumerate().map(|(n, &size)| {
            let stride = strides.map_or_else(|| shape[n + 1..].iter().product(), |all| all[n]);
            // As addresses do, so that a negative stride may have been divided as an unsigned one.
            (size, stride.wrapping_mul(element.bytes() as i64))
        });
        let address = self.data.expose_provenance() + self.byte_offset as usize;
        view(address, element, dimensions, is_writable)
    }
}
