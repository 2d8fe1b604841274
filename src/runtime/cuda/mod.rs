//! Runs kernels on an NVIDIA GPU, through its driver alone, which is loaded at run time.

pub(crate) mod card;
pub(crate) mod driver;
pub(crate) mod event;
pub(crate) mod kernel;

use std::sync::{Arc, LazyLock};

use cudarc::driver::sys::{
    CUfunction_attribute::{CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, CU_FUNC_ATTRIBUTE_NUM_REGS},
    CUstream_flags, CUstreamCaptureMode,
};
use halocline_core::{
    diagnostic::{Diagnostic, Result},
    plan::{Code, Launch, Plan},
    target::{Datasheet, GpuArch},
};

pub(crate) use self::driver::is_installed;
use self::{driver::*, event::Event};
use super::{Backend, Clock, staging};

/// A card that is open.
pub(crate) struct Cuda {
    queue: Arc<Queue>,
    name: String,
    arch: GpuArch,
}

/// A card's primary context, and the one stream that orders all our work in it.
struct Queue {
    card: Card,
    context: Handle,
    stream: Handle,
    has_pools: bool,
}

/// Memory on the card. It is freed in the order of the stream, so after the kernels that use it.
pub(crate) struct Buffer {
    address: u64,
    bytes: usize,
    queue: Arc<Queue>,
}

/// The kernels of a plan, with the module that holds them if there are any.
pub(crate) struct Kernels {
    functions: Vec<Handle>,
    _module: Option<Owned>,
}

/// A module or a graph, which goes before its context does.
pub(crate) struct Owned {
    handle: Handle,
    destroy: unsafe fn(Handle) -> Status,
    queue: Arc<Queue>,
}

impl Cuda {
    /// The name of each card that the driver shows, and its architecture unless that is too old.
    pub fn cards() -> Result<Vec<(String, Result<GpuArch>)>> {
        driver::initialise()?;
        // SAFETY: it only asks.
        let count = ask("find a GPU", |count| unsafe { cuDeviceGetCount(count) })?;
        let describe = |card| Ok((card::name(card)?, card::arch(card)));
        (0..count)
            .map(|number| describe(card::numbered(number)?))
            .collect()
    }

    /// Opens one of [`Self::cards`].
    pub fn open(number: usize) -> Result<Self> {
        let card = card::numbered(number as i32)?;
        let (name, arch) = (card::name(card)?, card::arch(card)?);
        let queue = Queue::open(card, &name)?.into();
        Ok(Self { queue, name, arch })
    }

    /// The architecture of the first card, if there is one. Opening it takes longer than compiling.
    pub fn arch_at_hand() -> Option<GpuArch> {
        card::numbered(0).and_then(card::arch).ok()
    }

    /// What the driver reports of the first card, if there is one.
    pub fn datasheet_at_hand() -> Option<Datasheet> {
        static FIRST: LazyLock<Option<Datasheet>> =
            LazyLock::new(|| card::datasheet(card::numbered(0).ok()?));
        *FIRST
    }

    pub fn arch(&self) -> GpuArch {
        self.arch
    }

    fn own(&self, handle: Handle, destroy: unsafe fn(Handle) -> Status) -> Owned {
        Owned {
            handle,
            destroy,
            queue: self.queue.clone(),
        }
    }
}

impl Queue {
    fn open(card: Card, name: &str) -> Result<Self> {
        // SAFETY: the driver has named this card.
        let retain = |context| unsafe { cuDevicePrimaryCtxRetain(context, card) };
        let mut queue = Self {
            card,
            context: ask(&format!("open {name}"), retain)?,
            stream: 0,
            has_pools: card::has_pools(card),
        };
        queue.enter()?;
        // SAFETY: the context is current.
        let create =
            |stream| unsafe { cuStreamCreate(stream, CUstream_flags::CU_STREAM_NON_BLOCKING) };
        queue.stream = ask("create a stream", create)?;
        Ok(queue)
    }

    /// Makes the context this thread's, and gives the stream.
    fn enter(&self) -> Result<Handle> {
        // SAFETY: we have retained the context.
        unsafe { cuCtxSetCurrent(self.context) }.check("enter a context")?;
        Ok(self.stream)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: all that was made in the context holds this queue, and so is gone.
        unsafe {
            if let Ok(stream @ 1..) = self.enter() {
                let _ = cuStreamDestroy_v2(stream);
            }
            let _ = cuDevicePrimaryCtxRelease_v2(self.card);
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: only work that is already in the stream uses the memory.
        let _ = self.queue.enter().map(|stream| unsafe {
            if self.queue.has_pools {
                return cuMemFreeAsync(self.address, stream);
            }
            let _ = cuStreamSynchronize(stream);
            cuMemFree_v2(self.address)
        });
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the handle is ours. The driver waits for the launches that still need it.
        let _ = self
            .queue
            .enter()
            .map(|_| unsafe { (self.destroy)(self.handle) });
    }
}

impl Backend for Cuda {
    type Buffer = Buffer;
    type Kernels = Kernels;
    type Recording = Owned;

    fn name(&self) -> &str {
        &self.name
    }

    fn available_bytes(&self) -> Result<usize> {
        // Buffers are freed in the order of the stream, and count until it has caught up.
        self.synchronize()?;
        // SAFETY: it only asks.
        ask("measure its memory", |free| unsafe {
            cuMemGetInfo_v2(free, &mut 0)
        })
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        let (stream, action) = (self.queue.enter()?, format!("allocate {bytes} bytes"));
        // SAFETY: the context is current. The driver has no allocations of 0 bytes.
        let address = ask(&action, |address| unsafe {
            match self.queue.has_pools {
                true => cuMemAllocAsync(address, bytes.max(1), stream),
                false => cuMemAlloc_v2(address, bytes.max(1)),
            }
        })?;
        let buffer = Buffer {
            address,
            bytes,
            queue: self.queue.clone(),
        };
        // SAFETY: the buffer has this size.
        unsafe { cuMemsetD8Async(address, 0, bytes, stream) }.check(&action)?;
        Ok(buffer)
    }

    fn address(&self, buffer: &Buffer) -> u64 {
        buffer.address
    }

    fn overwrite(&self, buffer: &mut Buffer, fill: impl FnOnce(&mut [u8])) -> Result<()> {
        let mut staged = staging(buffer.bytes)?;
        fill(&mut staged);
        // SAFETY: both have this size, and the copy is done before `staged` goes.
        unsafe {
            cuMemcpyHtoDAsync_v2(
                buffer.address,
                staged.as_ptr(),
                buffer.bytes,
                self.queue.enter()?,
            )
        }
        .check("copy to the GPU")?;
        self.synchronize()
    }

    fn download(&self, buffer: &Buffer, read: impl FnOnce(&[u8])) -> Result<()> {
        // SAFETY: the buffer is alive, and the stream is of the current context.
        read(&unsafe { download(buffer.address, buffer.bytes, self.queue.enter()?) }?);
        Ok(())
    }

    fn copy(&self, from: &Buffer, to: &mut Buffer) -> Result<()> {
        assert!(from.bytes <= to.bytes, "a copy must fit its destination");
        // SAFETY: both are alive, and large enough.
        unsafe { cuMemcpyDtoDAsync_v2(to.address, from.address, from.bytes, self.queue.enter()?) }
            .check("copy on the GPU")
    }

    fn load(&self, plan: &Plan) -> Result<Kernels> {
        let Code::Ptx { arch, text } = &plan.code else {
            return Err(Diagnostic::new("the plan is not for a GPU"));
        };
        if *arch > self.arch {
            let message = format!("code for {arch} does not run on {}", self.name);
            return Err(Diagnostic::new(message).note(format!("compile for {}", self.arch)));
        }
        if plan.kernels.is_empty() {
            return Ok(Kernels {
                functions: Vec::new(),
                _module: None,
            });
        }
        self.queue.enter()?;
        let module = self.own(kernel::assemble(text)?, cuModuleUnload);
        // SAFETY: the module has just been loaded.
        let function = |name: &String| unsafe { kernel::find(module.handle, name) };
        Ok(Kernels {
            functions: plan.kernels.iter().map(function).collect::<Result<_>>()?,
            _module: Some(module),
        })
    }

    fn register_demands(&self, kernels: &Kernels) -> Option<Vec<i32>> {
        self.queue.enter().ok()?;
        let words = |&function: &Handle| {
            let [registers, spilled] = [
                CU_FUNC_ATTRIBUTE_NUM_REGS,
                CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES,
            ]
            .map(|which| {
                // SAFETY: the function's module is loaded.
                ask("describe a kernel", |value| unsafe {
                    cuFuncGetAttribute(value, which, function)
                })
                .ok()
            });
            Some(registers? + spilled? / size_of::<u32>() as i32)
        };
        kernels.functions.iter().map(words).collect()
    }

    unsafe fn launch(
        &self,
        kernels: &Kernels,
        launch: &Launch,
        words: &[u64],
        _: Option<i64>,
    ) -> Result<()> {
        let (function, stream) = (kernels.functions[launch.kernel], self.queue.enter()?);
        // SAFETY: the caller's promise. Buffers are freed on this stream, so after the kernel.
        unsafe { kernel::launch(function, &launch.extent, stream, words, &mut Vec::new()) }
    }

    fn record(&self, work: impl FnOnce() -> Result<()>) -> Result<Option<Owned>> {
        const ACTION: &str = "record a graph";
        let (stream, mode) = (
            self.queue.enter()?,
            CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
        );
        // SAFETY: the stream is ours, and its capture ends here whatever `work` gives.
        unsafe {
            cuStreamBeginCapture_v2(stream, mode).check(ACTION)?;
            let outcome = work();
            let graph = ask(ACTION, |graph| cuStreamEndCapture(stream, graph));
            let graph = outcome.and(graph.map(|graph| self.own(graph, cuGraphDestroy)))?;
            let executable = ask(ACTION, |made| {
                cuGraphInstantiateWithFlags(made, graph.handle, 0)
            })?;
            Ok(Some(self.own(executable, cuGraphExecDestroy)))
        }
    }

    unsafe fn replay(&self, graph: &Owned) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { cuGraphLaunch(graph.handle, self.queue.enter()?) }.check("launch a graph")
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is ours.
        unsafe { cuStreamSynchronize(self.queue.enter()?) }.check("finish its work")
    }
}

impl Clock for Cuda {
    const QUEUE_DEPTH: usize = 1024;
    type Mark = Event;

    fn mark(&self) -> Result<Event> {
        // SAFETY: the stream is ours, and its context is now current.
        unsafe { Event::timed(self.queue.context, self.queue.enter()?) }
    }

    fn seconds(&self, start: &Event, end: &Event) -> Result<f64> {
        start.seconds_to(end)
    }
}

/// What the GPU's memory holds from `address` on, once the work in `stream` is done.
///
/// # Safety
/// The memory must be alive, and the stream of the current context.
pub(crate) unsafe fn download(address: u64, bytes: usize, stream: Handle) -> Result<Vec<u8>> {
    let mut staged = staging(bytes)?;
    // SAFETY: the caller's promise, and the copy is done before `staged` can go.
    unsafe {
        cuMemcpyDtoHAsync_v2(staged.as_mut_ptr(), address, bytes, stream)
            .check("copy from the GPU")?;
        cuStreamSynchronize(stream).check("finish its work")?;
    }
    Ok(staged)
}
