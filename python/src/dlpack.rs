//! Reads DLPack's capsules, of version 1 and from before there were versions.
//!
//! A capsule is never consumed here, so its own destructor gives the array back.

use std::slice;

use dlpark::{
    DlpackFlags,
    ffi::{DLDataType, DLDataTypeCode, DLDeviceType, DLManagedTensorVersioned, DLTensor},
};
use halocline::{embed::View, ir::Scalar};
use pyo3::{
    exceptions::PyTypeError,
    intern,
    prelude::*,
    types::{PyCapsule, PyDict},
};

use crate::arrays::{foreign_elements, number, unfit, view};

/// The flags of an array that may not be written, or whose owner would not see the writes.
const UNWRITABLE: DlpackFlags = DlpackFlags::READ_ONLY.union(DlpackFlags::IS_COPIED);

/// DLPack's name for the stream that CUDA calls 0.
const LEGACY_STREAM: usize = 1;

/// The number of the GPU that `__dlpack_device__` names, or nothing for the host.
pub fn card((kind, number): (i32, i32)) -> PyResult<Option<i32>> {
    match DLDeviceType(kind.cast_unsigned()) {
        DLDeviceType::CPU | DLDeviceType::CUDAHOST => Ok(None),
        DLDeviceType::CUDA | DLDeviceType::CUDAMANAGED => Ok(Some(number)),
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
        let tensor = capsule
            .pointer_checked(Some(c"dltensor"))?
            .cast::<DLTensor>();
        // SAFETY: a capsule of this name holds a `DLManagedTensor`, which begins with its tensor.
        unsafe { view_of(tensor.as_ref(), !says_read_only(array)) }
    } else {
        let held = capsule.pointer_checked(Some(c"dltensor_versioned"))?;
        // SAFETY: likewise; and of another version, only the version is read.
        unsafe {
            let held = held.cast::<DLManagedTensorVersioned>().as_ptr();
            match (*held).version.major {
                1 => view_of(&(*held).dl_tensor, !(*held).flags.intersects(UNWRITABLE)),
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

/// # Safety
/// The tensor's pointers must be as DLPack says.
unsafe fn view_of(tensor: &DLTensor, is_writable: bool) -> PyResult<View> {
    let DLDataType { code, bits, lanes } = tensor.dtype;
    let element = match (code, bits, lanes) {
        (DLDataTypeCode::BOOL, 8, 1) => Some(Scalar::Bool),
        (DLDataTypeCode::INT, _, 1) => number(false, usize::from(bits) / 8),
        (DLDataTypeCode::FLOAT, _, 1) => number(true, usize::from(bits) / 8),
        _ => None,
    };
    let element = element.ok_or_else(foreign_elements)?;
    let list = |first: *mut i64| {
        // SAFETY: the caller's promise.
        (!first.is_null()).then(|| unsafe { slice::from_raw_parts(first, tensor.ndim as usize) })
    };
    let (shape, strides) = (list(tensor.shape).unwrap_or_default(), list(tensor.strides));
    let dimensions = shape.iter().enumerate().map(|(n, &size)| {
        // Without strides, the last dimension is the fastest and there are no gaps.
        let stride = strides.map_or_else(|| shape[n + 1..].iter().product(), |all| all[n]);
        // Wraps as addresses do, since a negative stride may have been divided as an unsigned one.
        (size, stride.wrapping_mul(element.bytes() as i64))
    });
    let address = tensor.data.expose_provenance() + tensor.byte_offset as usize;
    view(address, element, dimensions, is_writable)
}
