//! The arrays that one call borrows: where they are, and for how long they must be kept.

use halocline::{
    Source,
    embed::{self, Parameter, Place, Stream, View},
};
use pyo3::{buffer::PyUntypedBuffer, ffi, intern, prelude::*, sync::PyOnceLock, types::PyType};

use crate::{
    arrays::{self, CudaArray, unfit},
    dlpack,
    errors::raise,
    scalars,
};

/// The arrays of one call. Their memory stays theirs until [`Self::settle`], and on a GPU until the
/// kernels have ended.
pub struct Loans<'py> {
    py: Python<'py>,
    /// Where the first array is, and so must all be.
    pub place: Option<Place>,
    stream: Option<Bound<'py, PyAny>>,
    buffers: Vec<PyUntypedBuffer>,
    /// What keeps the arrays that need only outlast the call itself.
    brief: Vec<Bound<'py, PyAny>>,
    /// What keeps the arrays whose library might reuse their memory while a kernel still reads it.
    lasting: Vec<Bound<'py, PyAny>>,
    /// The type of the arrays, if any, whose library frees them in the order of the call's stream.
    ordered_type: Option<Bound<'py, PyType>>,
    /// The other streams that `__cuda_array_interface__` has named.
    producers: Vec<usize>,
    /// The `halocline._wrappers.Unwrapper` of this call, once an array has needed one.
    unwrapper: Option<Bound<'py, PyAny>>,
}

/// The point in a stream after a call.
#[pyclass(frozen)]
struct Fence(embed::Fence);

#[pymethods]
impl Fence {
    fn wait(&self, py: Python) {
        py.detach(|| self.0.wait());
    }
}

impl<'py> Loans<'py> {
    /// For a call on `stream`, or else on the current one of the first array's library.
    pub fn new(py: Python<'py>, stream: Option<Bound<'py, PyAny>>) -> Self {
        Self {
            py,
            place: None,
            stream,
            buffers: Vec::new(),
            brief: Vec::new(),
            lasting: Vec::new(),
            ordered_type: None,
            producers: Vec::new(),
            unwrapper: None,
        }
    }

    /// Borrows the array of one more field.
    pub fn view(&mut self, array: &Bound<'py, PyAny>, parameter: &Parameter) -> PyResult<View> {
        // SAFETY: the object is alive, and so is its type.
        let is_python_class =
            unsafe { ffi::PyType_GetFlags(array.get_type_ptr()) } & ffi::Py_TPFLAGS_HEAPTYPE != 0;
        // NumPy's own type is a built-in one, so calls on that, or on a GPU, never leave Rust here.
        let interface = intern!(self.py, "__cuda_array_interface__");
        if !is_python_class || array.get_type().hasattr(interface)? {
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

    /// By the buffer protocol, which is the quickest; by DLPack; or by `__cuda_array_interface__`.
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
        let device =
            Some(embed::card_of(view.address).map_err(|why| unfit(why.diagnostic.message))?);
        let own = self.stream_at(array, device, producer)?;
        if let Some((handle, own)) = producer.zip(own).filter(|(theirs, own)| theirs != own) {
            // SAFETY: the interface promises that its stream lives as long as the array.
            unsafe { Stream { device, handle }.precede(own) }.map_err(|why| self.failed(why))?;
            self.producers.push(handle);
        }
        self.keep(array, array.clone());
        Ok(view)
    }

    fn keep(&mut self, array: &Bound<'py, PyAny>, keeper: Bound<'py, PyAny>) {
        let is_ordered = |ty: &Bound<PyType>| array.is_instance(ty).unwrap_or(false);
        match self.place == Some(Place::Cpu) || self.ordered_type.as_ref().is_some_and(is_ordered) {
            true => self.brief.push(keeper),
            false => self.lasting.push(keeper),
        }
    }

    /// Notes that an array is on this card, or on the host, and that it has this `producer` stream.
    /// Gives the call's stream, if it has one.
    fn stream_at(
        &mut self,
        array: &Bound<'py, PyAny>,
        card: Option<i32>,
        producer: Option<usize>,
    ) -> PyResult<Option<usize>> {
        static CHOOSE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let place = match (self.place, card) {
            (Some(place), _) => place,
            (None, None) => Place::Cpu,
            (None, device) => {
                let choose = CHOOSE.import(self.py, "halocline._streams", "choose")?;
                let stream;
                (stream, self.ordered_type) = choose
                    .call1((&self.stream, array, device, producer))?
                    .extract()?;
                Place::Cuda { device, stream }
            }
        };
        self.place = Some(place);
        let (device, stream) = match place {
            Place::Cpu | Place::Vulkan => (None, None),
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

    /// Gives the arrays back after a call, which `has_run` unless it was refused or failed on the way.
    pub fn settle(self, has_run: bool) -> PyResult<()> {
        static HOLD: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        if let Some(Place::Cuda {
            device,
            stream: handle,
        }) = self.place
            && !self.lasting.is_empty()
        {
            let stream = Stream { device, handle };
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
                hold.call1((&self.lasting, Fence(fence)))?;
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
