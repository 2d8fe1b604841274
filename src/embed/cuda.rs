//! Launches in a caller's CUDA context, on a caller's stream.

use std::{
    ffi::{CString, c_void},
    ops::Range,
    ptr::null_mut,
    sync::{Arc, LazyLock},
};

use cudarc::driver::{result, sys};
use halocline_dialects::diagnostic::{Diagnostic, Result};

use super::memo::Memo;
use crate::{
    cache::Key,
    emit::GpuArch,
    plan::{Extent, Launch},
    runtime::cuda::{arch_of, failed, require_driver},
};

/// `cuCtxGetId`, which drivers have from CUDA 12 on.
type GetId = unsafe extern "C" fn(sys::CUcontext, *mut u64) -> sys::CUresult;

static DRIVER: LazyLock<Result<Driver>> = LazyLock::new(Driver::load);

/// Handles are kept as numbers here, since the driver lets any thread use them.
struct Driver {
    get_id: Option<GetId>,
    /// The primary context of each card that we have had to retain.
    primaries: Memo<sys::CUdevice, usize>,
    contexts: Memo<u64, Context>,
}

/// What we hold in one context. It stays until the context ends, since work in a stream, or in a
/// graph that the caller has captured, may need it long after any call.
struct Context {
    number: u64,
    card: sys::CUdevice,
    arch: GpuArch,
    /// The memory pool for temporaries, if the card has such.
    pool: Option<usize>,
    /// By their PTX.
    modules: Memo<String, usize>,
}

/// A context that is current on this thread for as long as this lives.
pub struct Current {
    context: Arc<Context>,
    raw: sys::CUcontext,
    stream: sys::CUstream,
    _pushed: Option<Pushed>,
}

/// Puts the caller's context back.
struct Pushed;

/// Two events around some work in a stream.
pub struct Interval {
    context: usize,
    events: [usize; 2],
}

/// The functions of a plan.
pub struct Kernels(Vec<usize>);

/// Memory for the temporaries of one call. It goes back in the order of the stream.
pub struct Block<'a> {
    pub address: u64,
    lender: &'a Current,
}

/// What a function of the driver leaves behind the pointer that it is given.
fn ask<T>(action: &str, mut value: T, call: impl FnOnce(*mut T) -> sys::CUresult) -> Result<T> {
    call(&raw mut value).result().map_err(failed(action))?;
    Ok(value)
}

impl Driver {
    fn load() -> Result<Self> {
        require_driver()?;
        result::init().map_err(failed("find a GPU"))?;
        Ok(Self {
            // SAFETY: the library is present and stays loaded, and the function has this type.
            get_id: unsafe { sys::culib().get(b"cuCtxGetId") }.ok().map(|f| *f),
            primaries: Memo::default(),
            contexts: Memo::default(),
        })
    }

    fn primary(&self, card: sys::CUdevice) -> Result<sys::CUcontext> {
        // SAFETY: the driver has named this card.
        let retain = || unsafe { result::primary_ctx::retain(card) }.map(|raw| raw as usize);
        let retained = self.primaries.get_or(&card, retain);
        Ok(*retained.map_err(failed("open the GPU"))? as sys::CUcontext)
    }

    /// What tells a context from all others. Its handle may be that of one that has ended.
    fn number(&self, context: sys::CUcontext) -> Result<u64> {
        self.get_id.map_or(Ok(context as u64), |get_id| {
            // SAFETY: the context is current, so it is alive.
            ask("name a context", 0, |id| unsafe { get_id(context, id) })
        })
    }
}

fn current_card() -> Result<sys::CUdevice> {
    // SAFETY: the pointer is to a live number.
    ask("name the GPU", 0, |card| unsafe {
        sys::cuCtxGetDevice(card)
    })
}

impl Context {
    /// For the current context.
    fn new(number: u64) -> Result<Self> {
        let card = current_card()?;
        let too_old = || Diagnostic::new("the GPU is too old: sm_70 or later is needed");
        Ok(Self {
            number,
            card,
            arch: arch_of(card).ok_or_else(too_old)?,
            pool: memory_pool(card).ok(),
            modules: Memo::default(),
        })
    }
}

/// A pool that keeps what it has once been asked for, unlike a card's default one.
fn memory_pool(card: sys::CUdevice) -> Result<usize> {
    let properties = sys::CUmemPoolProps {
        allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        handleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
        location: sys::CUmemLocation {
            type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
            id: card,
        },
        win32SecurityAttributes: null_mut(),
        reserved: [0; 64],
    };
    // SAFETY: the properties outlive the call.
    let create = |pool| unsafe { sys::cuMemPoolCreate(pool, &raw const properties) };
    let pool = ask("make a memory pool", null_mut(), create)?;
    let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    // SAFETY: this attribute is a number of 64 bits.
    let keep =
        |bytes: *mut u64| unsafe { sys::cuMemPoolSetAttribute(pool, threshold, bytes.cast()) };
    ask("make a memory pool", u64::MAX, keep).map(|_| pool as usize)
}

impl Current {
    /// The thread's context or, if it has none or one of another `device`, that card's primary one.
    pub fn enter(device: Option<i32>, stream: usize) -> Result<Self> {
        let driver = DRIVER.as_ref().map_err(Clone::clone)?;
        let card = result::device::get(device.unwrap_or(0)).map_err(failed("find the GPU"))?;
        let own = result::ctx::get_current().map_err(failed("name the current context"))?;
        let (raw, pushed) = match own {
            Some(raw) if device.is_none() || current_card()? == card => (raw, None),
            _ => {
                let raw = driver.primary(card)?;
                // SAFETY: we have retained this context.
                (raw, Some(unsafe { Pushed::enter(raw) }?))
            }
        };
        let number = driver.number(raw)?;
        Ok(Self {
            context: driver.contexts.get_or(&number, || Context::new(number))?,
            raw,
            stream: stream as sys::CUstream,
            _pushed: pushed,
        })
    }

    pub fn number(&self) -> u64 {
        self.context.number
    }

    pub fn arch(&self) -> GpuArch {
        self.context.arch
    }

    /// The number of the context's card.
    pub fn card(&self) -> i32 {
        self.context.card
    }

    /// Whether the stream's work goes into a graph, and does not run.
    pub fn is_capturing(&self) -> Result<bool> {
        let none = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the stream is the caller's.
        let query = |status| unsafe { sys::cuStreamIsCapturing(self.stream, status) };
        ask("query a stream", none, query).map(|status| status != none)
    }

    /// Puts an event in the stream before what `work` puts there, and another after it.
    pub fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<Interval> {
        let mut interval = Interval {
            context: self.raw as usize,
            events: [0; 2],
        };
        for event in &mut interval.events {
            let created = result::event::create(sys::CUevent_flags::CU_EVENT_DEFAULT);
            *event = created.map_err(failed("create an event"))? as usize;
        }
        let record = |event: usize| {
            // SAFETY: the event is of the current context, and the stream is the caller's.
            unsafe { result::event::record(event as _, self.stream) }
                .map_err(failed("record an event"))
        };
        record(interval.events[0])?;
        work()?;
        record(interval.events[1]).map(|()| interval)
    }

    /// What these addresses hold once the work in the stream is done.
    ///
    /// # Safety
    /// They must be of live memory.
    pub unsafe fn download(&self, from: Range<usize>) -> Result<Vec<u8>> {
        let mut bytes = vec![0u8; from.len()];
        // SAFETY: the caller's promise, and the copy is done before `bytes` can go.
        let copied = unsafe {
            result::memcpy_dtoh_async(&mut bytes, from.start as u64, self.stream)
                .and(result::stream::synchronize(self.stream))
        };
        copied.map(|()| bytes).map_err(failed("copy from the GPU"))
    }

    /// Assembles `ptx`, unless this context has it already, and finds its kernels.
    pub fn load(&self, ptx: &str, names: &[String]) -> Result<Kernels> {
        let assemble = || {
            let text = CString::new(ptx).unwrap_or_default();
            // SAFETY: the text ends in a NUL, and outlives the call.
            let module = unsafe { result::module::load_data(text.as_ptr().cast()) };
            module.map(|module| module as usize)
        };
        let key = Key::of(&ptx).to_string();
        let function = |name: &String| {
            let module = self.context.modules.get_or(&key, assemble);
            let module = *module.map_err(failed("assemble the kernels"))? as sys::CUmodule;
            let name = CString::new(name.as_str()).unwrap_or_default();
            // SAFETY: the module is never unloaded.
            let function = unsafe { result::module::get_function(module, name) };
            Ok(function.map_err(failed("find a kernel"))? as usize)
        };
        names
            .iter()
            .map(function)
            .collect::<Result<_>>()
            .map(Kernels)
    }

    /// Memory that is this call's alone, whatever other streams and threads are doing.
    pub fn borrow(&self, bytes: usize) -> Result<Block<'_>> {
        // SAFETY: the pool is of the current context's card, and the stream is the caller's.
        let allocate = |address| unsafe {
            match self.context.pool {
                Some(pool) => sys::cuMemAllocFromPoolAsync(address, bytes, pool as _, self.stream),
                None => sys::cuMemAlloc_v2(address, bytes),
            }
        };
        let address = match bytes {
            0 => 0,
            _ => ask("allocate the temporaries", 0, allocate)?,
        };
        Ok(Block {
            address,
            lender: self,
        })
    }

    /// Puts a copy in the stream.
    ///
    /// # Safety
    /// Both ends must be memory that lives until it is done.
    pub unsafe fn copy(&self, from: Range<usize>, to: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { result::memcpy_dtod_async(to, from.start as u64, from.len(), self.stream) }
            .map_err(failed("copy an input"))
    }

    /// Puts one kernel in the stream. `pointers` is room to work in.
    ///
    /// # Safety
    /// `launch` must be of the plan that `kernels` were loaded from, in this context, and `words`
    /// its arguments, with the addresses of memory that lives until the kernel is done.
    pub unsafe fn launch(
        &self,
        kernels: &Kernels,
        launch: &Launch,
        words: &mut [u64],
        pointers: &mut Vec<*mut c_void>,
    ) -> Result<()> {
        let Extent::Grid { blocks, threads } = launch.extent else {
            return Err(Diagnostic::new("a GPU cannot launch a range of tasks"));
        };
        pointers.clear();
        pointers.extend(words.iter_mut().map(|word| (&raw mut *word).cast()));
        let (kernel, stream) = (kernels.0[launch.kernel] as sys::CUfunction, self.stream);
        // SAFETY: the caller's promise. The driver reads as many bytes of a word as it needs.
        unsafe { result::launch_kernel(kernel, blocks.into(), threads.into(), 0, stream, pointers) }
            .map_err(failed("launch a kernel"))
    }
}

impl Drop for Block<'_> {
    fn drop(&mut self) {
        if self.address == 0 {
            return;
        }
        let (address, stream) = (self.address, self.lender.stream);
        // SAFETY: only work that is already in the stream uses the memory. If the driver fails
        // here, it tells the caller's next call of it.
        let _ = unsafe {
            match self.lender.context.pool {
                Some(_) => result::free_async(address, stream),
                None => result::stream::synchronize(stream).and(result::free_sync(address)),
            }
        };
    }
}

impl Interval {
    /// Whether the work is done, so that [`Self::seconds`] would not wait.
    pub fn is_over(&self) -> bool {
        // SAFETY: the event is ours.
        let query = |_pushed| {
            unsafe { sys::cuEventQuery(self.events[1] as _) }
                .result()
                .is_ok()
        };
        self.enter().is_ok_and(query)
    }

    /// Waits for the work, and tells how long it took.
    pub fn seconds(&self) -> Result<f64> {
        let (_pushed, [start, end]) = (self.enter()?, self.events.map(|it| it as sys::CUevent));
        // SAFETY: the events are ours, and have been recorded.
        let milliseconds = unsafe {
            result::event::synchronize(end).and_then(|()| result::event::elapsed(start, end))
        };
        Ok(f64::from(milliseconds.map_err(failed("time its work"))?) / 1e3)
    }

    fn enter(&self) -> Result<Pushed> {
        // SAFETY: a context must outlive the profiles of its calls.
        unsafe { Pushed::enter(self.context as _) }
    }
}

impl Drop for Interval {
    fn drop(&mut self) {
        let Ok(_pushed) = self.enter() else {
            return;
        };
        for event in self.events.into_iter().filter(|&event| event != 0) {
            // SAFETY: the event is ours. The driver keeps it for as long as a stream needs it.
            let _ = unsafe { result::event::destroy(event as _) };
        }
    }
}

impl Pushed {
    /// Makes a context current.
    ///
    /// # Safety
    /// The context must be alive.
    unsafe fn enter(context: sys::CUcontext) -> Result<Self> {
        // SAFETY: the caller's promise.
        let entered = unsafe { sys::cuCtxPushCurrent_v2(context) }.result();
        entered.map(|()| Self).map_err(failed("enter a context"))
    }
}

impl Drop for Pushed {
    fn drop(&mut self) {
        // SAFETY: the context on top of this thread's stack is the one that we pushed.
        let _ = unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
    }
}
