//! Borrows the arrays of one call: finds their device and stream, and keeps them alive long enough.

use halocline::{
    Source,
    embed::{self, Parameter, Place, Stream, Vendor, View},
};
use pyo3::{buffer::PyUntypedBuffer, ffi, intern, prelude::*, sync::PyOnceLock, types::PyType};

use crate::{
    arrays::{self, CudaArray, unfit},
    dlpack,
    errors::raise,
    scalars,
};

/// The borrowed arrays of one call. Their memory is kept alive until [`Self::release`], and on a
/// GPU until the kernels have ended.
pub struct Loans<'py> {
    py: Python<'py>,
    /// The device of the first array. All others must be on the same one.
    pub place: Option<Place>,
    stream: Option<Bound<'py, PyAny>>,
    buffers: Vec<PyUntypedBuffer>,
    /// The owners of the arrays that need stay alive only until the call returns.
    until_return: Vec<Bound<'py, PyAny>>,
    /// The owners of the GPU arrays that must stay alive until the kernels end, since their library
    /// might otherwise reuse the memory.
    until_kernels_end: Vec<Bound<'py, PyAny>>,
    /// The array type, if any, whose memory is freed in the order of the call's stream, and so
    /// cannot be reused too early.
    ordered_type: Option<Bound<'py, PyType>>,
    /// The streams, other than the call's, that arrays have named in `__cuda_array_interface__`.
    producers: Vec<usize>,
    /// The `halocline._wrappers.Unwrapper` of this call, once an array has needed one.
    unwrapper: Option<Bound<'py, PyAny>>,
}

/// [`Loans`] that outlive a call from Python.
pub struct Parked {
    place: Option<Place>,
    buffers: Vec<PyUntypedBuffer>,
    keepers: [Vec<Py<PyAny>>; 2],
    producers: Vec<usize>,
}

/// An event that marks the end of a call's work in its stream.
#[pyclass(frozen)]
struct Fence(embed::Fence);

#[pymethods]
impl Fence {
    fn wait(&self, py: Python) {
        py.detach(|| self.0.wait());
    }
}

impl<'py> Loans<'py> {
    /// Prepares for a call on `stream`, or else on the current stream of the first array's library.
    pub fn new(py: Python<'py>, stream: Option<Bound<'py, PyAny>>) -> Self {
        Self {
            py,
            place: None,
            stream,
            buffers: Vec::new(),
            until_return: Vec::new(),
            until_kernels_end: Vec::new(),
            ordered_type: None,
            producers: Vec::new(),
            unwrapper: None,
        }
    }

    /// Borrows the array for a field, unwrapping a masked, xarray or ctypes array first.
    pub fn view(&mut self, array: &Bound<'py, PyAny>, parameter: &Parameter) -> PyResult<View> {
        if is_bare(array)? {
            return self.borrow(array);
        }
        let unwrapper = match self.unwrapper.take() {
            Some(unwrapper) => unwrapper,
            None => self
                .py
                .import("halocline._wrappers")?
                .call_method0("Unwrapper")?,
        };
        let field = parameter.field.as_ref().expect("it is a field");
        let about = (array, &parameter.name, scalars::axes(field), field.written);
        let bare = self
            .unwrapper
            .insert(unwrapper)
            .call_method1(intern!(self.py, "unwrap"), about)?;
        self.borrow(&bare)
    }

    /// Borrows an array that needs no unwrapping. `None` for any other object.
    pub fn view_bare(&mut self, array: &Bound<'py, PyAny>) -> Option<View> {
        is_bare(array).ok()?.then(|| self.borrow(array).ok())?
    }

    /// Borrows an array whose dimensions have no axes to match names with, and so is not unwrapped.
    pub fn view_as_is(&mut self, array: &Bound<'py, PyAny>) -> PyResult<View> {
        if !is_bare(array)? && array.hasattr(intern!(self.py, "mask"))? {
            return Err(unfit("it needs a plain array, without a mask".to_owned()));
        }
        self.borrow(array)
    }

    /// Keeps loans that have no unwrapper beyond the current call from Python.
    pub fn park(self) -> Parked {
        let unbind = |all: Vec<Bound<'py, PyAny>>| all.into_iter().map(Bound::unbind).collect();
        Parked {
            place: self.place,
            buffers: self.buffers,
            keepers: [self.until_return, self.until_kernels_end].map(unbind),
            producers: self.producers,
        }
    }

    /// Borrows an array by the first protocol that it supports: the buffer protocol, which is the
    /// fastest, then DLPack, then `__cuda_array_interface__`.
    fn borrow(&mut self, array: &Bound<'py, PyAny>) -> PyResult<View> {
        // SAFETY: the object is alive.
        let has_buffer = unsafe { ffi::PyObject_CheckBuffer(array.as_ptr()) } != 0;
        if let Some(Ok(buffer)) = has_buffer.then(|| PyUntypedBuffer::get(array)) {
            self.stream_at(array, None, None)?;
            let view = arrays::of_buffer(&buffer);
            self.buffers.push(buffer);
            return view;
        }
        if let Some(locate) = array.getattr_opt(intern!(self.py, "__dlpack_device__"))? {
            let stream = self.stream_at(array, dlpack::card(locate.call0()?.extract()?)?, None)?;
            let (capsule, view) = dlpack::borrow(array, stream)?;
            self.keep(array, capsule);
            return Ok(view);
        }
        let Some(CudaArray {
            view,
            stream: producer,
        }) = CudaArray::of(array)?
        else {
            let kind = array.get_type().name()?;
            return Err(unfit(format!("it needs an array, not a `{kind}`")));
        };
        let card = embed::card_of(view.address).map_err(|why| unfit(why.diagnostic.message))?;
        let own = self.stream_at(array, Some(card), producer)?;
        if let Some((handle, own)) = producer
            .zip(own)
            .filter(|(theirs, own)| *theirs != own.handle)
        {
            // SAFETY: the interface promises that its stream lives as long as the array.
            unsafe { Stream { handle, ..own }.precede(own.handle) }
                .map_err(|why| self.failed(why))?;
            self.producers.push(handle);
        }
        self.keep(array, array.clone());
        Ok(view)
    }

    fn keep(&mut self, array: &Bound<'py, PyAny>, keeper: Bound<'py, PyAny>) {
        let is_ordered = |ty: &Bound<PyType>| array.is_instance(ty).unwrap_or(false);
        match self.place == Some(Place::Cpu) || self.ordered_type.as_ref().is_some_and(is_ordered) {
            true => self.until_return.push(keeper),
            false => self.until_kernels_end.push(keeper),
        }
    }

    /// Checks that an array on the GPU `card` (`None` for the host) is on the same device as the
    /// earlier ones. The first array chooses the call's stream, which may be its `producer`.
    /// Returns that stream, or `None` on the host.
    fn stream_at(
        &mut self,
        array: &Bound<'py, PyAny>,
        card: Option<(Vendor, i32)>,
        producer: Option<usize>,
    ) -> PyResult<Option<Stream>> {
        static CHOOSE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let place = match (self.place, card) {
            (Some(place), _) => place,
            (None, None) => Place::Cpu,
            (None, Some((vendor, device))) => {
                let choose = CHOOSE.import(self.py, "halocline._streams", "choose")?;
                let stream;
                (stream, self.ordered_type) = choose
                    .call1((&self.stream, array, device, producer))?
                    .extract()?;
                Place::Gpu {
                    vendor,
                    device: Some(device),
                    stream,
                }
            }
        };
        self.place = Some(place);
        let stream = place.stream();
        let device = stream.and_then(|stream| Some((stream.vendor, stream.device?)));
        if device == card {
            return Ok(stream);
        }
        let name = |card| match card {
            None => "the host".to_owned(),
            Some((Vendor::Nvidia, number)) => format!("GPU {number}"),
            Some((Vendor::Amd, number)) => format!("AMD's GPU {number}"),
        };
        let (own, others) = (name(card), name(device));
        Err(unfit(format!(
            "it is on {own}, but the arrays before it are on {others}"
        )))
    }

    /// Releases the arrays after a call, on a GPU only once its kernels end. If the call `has_run`,
    /// also writes masked outputs back.
    pub fn release(self, has_run: bool) -> PyResult<()> {
        static HOLD: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        if let Some(stream) = self.place.and_then(Place::stream)
            && !self.until_kernels_end.is_empty()
        {
            // SAFETY: the streams have just been used, and the arrays keep their context alive.
            let fence = unsafe {
                (self
                    .producers
                    .iter()
                    .try_for_each(|&producer| stream.precede(producer)))
                .and_then(|()| stream.fence())
            };
            if let Some(fence) = fence.map_err(|why| self.failed(why))? {
                let hold = HOLD.import(self.py, "halocline._streams", "hold")?;
                hold.call1((&self.until_kernels_end, Fence(fence)))?;
            }
        }
        if let Some(unwrapper) = self.unwrapper.filter(|_| has_run) {
            unwrapper.call_method0(intern!(self.py, "write_back"))?;
        }
        Ok(())
    }

    fn failed(&self, error: embed::Error) -> PyErr {
        raise(self.py, &Source::new("", ""), error)
    }
}

impl Parked {
    pub fn resume(self, py: Python<'_>) -> Loans<'_> {
        let bind = |all: Vec<Py<PyAny>>| all.into_iter().map(|each| each.into_bound(py)).collect();
        let Self {
            place,
            buffers,
            keepers,
            producers,
        } = self;
        let [until_return, until_kernels_end] = keepers.map(bind);
        Loans {
            place,
            buffers,
            until_return,
            until_kernels_end,
            producers,
            ..Loans::new(py, None)
        }
    }
}

/// The number in a GPU's array without dimensions, once the work now in `stream` is done.
#[pyfunction]
pub fn read_number<'py>(
    array: &Bound<'py, PyAny>,
    stream: Bound<'py, PyAny>,
) -> PyResult<scalars::Value> {
    let mut loans = Loans::new(array.py(), Some(stream));
    let view = loans.view_as_is(array)?;
    let stream = loans
        .place
        .and_then(Place::stream)
        .filter(|_| view.rank == 0);
    let stream = stream.ok_or_else(|| unfit("it needs one number on a GPU".to_owned()))?;
    // SAFETY: `loans` keeps the array alive, and the caller its stream.
    let bits = array.py().detach(|| unsafe { stream.read_number(&view) });
    Ok(scalars::value(
        bits.map_err(|why| loans.failed(why))?,
        view.element,
    ))
}

/// Whether an array cannot be a masked, xarray or ctypes array. `numpy.ndarray` is a static type, so
/// neither it nor a GPU array goes through the Python unwrapper.
fn is_bare(array: &Bound<PyAny>) -> PyResult<bool> {
    // SAFETY: the object is alive, and so is its type.
    let flags = unsafe { ffi::PyType_GetFlags(array.get_type_ptr()) };
    let interface = intern!(array.py(), "__cuda_array_interface__");
    Ok(flags & ffi::Py_TPFLAGS_HEAPTYPE == 0 || array.get_type().hasattr(interface)?)
}
