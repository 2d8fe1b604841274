//! Runs kernels on an NVIDIA GPU, through its driver alone, which is loaded at run time.

use std::sync::{Arc, LazyLock};

use cudarc::{
    driver::{
        CudaContext, CudaEvent, CudaFunction, CudaGraph, CudaSlice, CudaStream, DevicePtr,
        DriverError, LaunchConfig, PushKernelArg, result, sys,
    },
    nvrtc::Ptx,
};
use halocline_dialects::diagnostic::{Diagnostic, Result};
use halocline_passes::plan::hardware::Datasheet;

use super::{Backend, Clock, staging};
use crate::{
    emit::GpuArch,
    plan::{Code, Extent, Launch, Plan},
};

/// A card, and the one stream that orders all our work on it.
pub(crate) struct Cuda {
    context: Arc<CudaContext>,
    stream: Arc<CudaStream>,
    name: String,
    arch: GpuArch,
}

impl Cuda {
    /// The name of each card that the driver shows, and its architecture unless that is too old.
    pub fn cards() -> Result<Vec<(String, Result<GpuArch>)>> {
        require_driver()?;
        let count = result::init().and_then(|()| result::device::get_count());
        let numbers = 0..count.map_err(failed("find a GPU"))?;
        numbers
            .map(|number| describe(number).map_err(failed("describe a GPU")))
            .collect()
    }

    /// Opens one of [`Self::cards`].
    pub fn open(number: usize) -> Result<Self> {
        let context = CudaContext::new(number).map_err(failed("open the GPU"))?;
        // SAFETY: there is only one stream, which orders every use of every buffer.
        unsafe { context.disable_event_tracking() };
        let (name, arch) = describe(number as i32).map_err(failed("describe the GPU"))?;
        Ok(Self {
            arch: arch?,
            stream: context.new_stream().map_err(failed("create a stream"))?,
            context,
            name,
        })
    }

    /// The architecture of the first card, if there is one. Opening it takes longer than compiling.
    pub fn arch_at_hand() -> Option<GpuArch> {
        require_driver().ok()?;
        arch_of(result::init().and_then(|()| result::device::get(0)).ok()?)
    }

    /// What the driver reports of the first card, if there is one.
    pub fn datasheet_at_hand() -> Option<Datasheet> {
        static FIRST: LazyLock<Option<Datasheet>> = LazyLock::new(|| {
            require_driver().ok()?;
            datasheet_of(result::init().and_then(|()| result::device::get(0)).ok()?)
        });
        *FIRST
    }

    pub fn arch(&self) -> GpuArch {
        self.arch
    }
}

impl Backend for Cuda {
    type Buffer = CudaSlice<u8>;
    type Kernels = Vec<CudaFunction>;
    type Recording = CudaGraph;

    fn name(&self) -> &str {
        &self.name
    }

    fn available_bytes(&self) -> Result<usize> {
        // Buffers are freed in the order of the stream, and count until it has caught up.
        self.synchronize()?;
        let memory = self.context.mem_get_info();
        Ok(memory.map_err(failed("measure its memory"))?.0)
    }

    fn allocate(&self, bytes: usize) -> Result<Self::Buffer> {
        let buffer = self.stream.alloc_zeros(bytes);
        buffer.map_err(failed(&format!("allocate {bytes} bytes")))
    }

    fn address(&self, buffer: &Self::Buffer) -> u64 {
        buffer.device_ptr(&self.stream).0
    }

    fn overwrite(&self, buffer: &mut Self::Buffer, fill: impl FnOnce(&mut [u8])) -> Result<()> {
        let mut staged = staging(buffer.len())?;
        fill(&mut staged);
        let copied = self.stream.memcpy_htod(&staged, buffer);
        copied.map_err(failed("copy to the GPU"))?;
        self.synchronize()
    }

    fn download(&self, buffer: &Self::Buffer, read: impl FnOnce(&[u8])) -> Result<()> {
        let mut staged = staging(buffer.len())?;
        let copied = self.stream.memcpy_dtoh(buffer, &mut staged);
        copied.map_err(failed("copy from the GPU"))?;
        self.synchronize()?;
        read(&staged);
        Ok(())
    }

    fn copy(&self, from: &Self::Buffer, to: &mut Self::Buffer) -> Result<()> {
        let copied = self.stream.memcpy_dtod(from, to);
        copied.map_err(failed("copy on the GPU"))
    }

    fn load(&self, plan: &Plan) -> Result<Self::Kernels> {
        let Code::Ptx { arch, text } = &plan.code else {
            return Err(Diagnostic::new("the plan is not for a GPU"));
        };
        if *arch > self.arch {
            let message = format!("code for {arch} does not run on {}", self.name);
            return Err(Diagnostic::new(message).note(format!("compile for {}", self.arch)));
        }
        if plan.kernels.is_empty() {
            return Ok(Vec::new());
        }
        let module = self.context.load_module(Ptx::from_src(text));
        let module = module.map_err(failed("assemble the kernels"))?;
        let function = |name: &String| module.load_function(name).map_err(failed("find a kernel"));
        plan.kernels.iter().map(function).collect()
    }

    fn register_demands(&self, kernels: &Self::Kernels) -> Option<Vec<i32>> {
        let words = |each: &CudaFunction| {
            Some(each.num_regs().ok()? + each.local_size_bytes().ok()? / size_of::<u32>() as i32)
        };
        kernels.iter().map(words).collect()
    }

    unsafe fn launch(
        &self,
        kernels: &Self::Kernels,
        launch: &Launch,
        words: &[u64],
        _: Option<i64>,
    ) -> Result<()> {
        let Extent::Grid { blocks, threads } = launch.extent else {
            return Err(Diagnostic::new("a GPU cannot launch a range of tasks"));
        };
        let mut call = self.stream.launch_builder(&kernels[launch.kernel]);
        // The driver reads as many bytes as the parameter has, and the low ones come first.
        for word in words {
            call.arg(word);
        }
        let shape = LaunchConfig {
            grid_dim: blocks.into(),
            block_dim: threads.into(),
            shared_mem_bytes: 0,
        };
        // SAFETY: the caller's promise. Buffers are freed on this stream, so after the kernel.
        let launched = unsafe { call.launch(shape) };
        launched.map(drop).map_err(failed("launch a kernel"))
    }

    fn record(&self, work: impl FnOnce() -> Result<()>) -> Result<Option<CudaGraph>> {
        let begun = self
            .stream
            .begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
        begun.map_err(failed("record a graph"))?;
        let outcome = work();
        let graph = self.stream.end_capture(sys::CUgraphInstantiate_flags(0));
        outcome.and(graph.map_err(failed("record a graph")))
    }

    unsafe fn replay(&self, graph: &CudaGraph) -> Result<()> {
        graph.launch().map_err(failed("launch a graph"))
    }

    fn synchronize(&self) -> Result<()> {
        self.stream.synchronize().map_err(failed("finish its work"))
    }
}

impl Clock for Cuda {
    const QUEUE_DEPTH: usize = 1024;
    type Mark = CudaEvent;

    fn mark(&self) -> Result<CudaEvent> {
        let timed = Some(sys::CUevent_flags::CU_EVENT_DEFAULT);
        let event = self.stream.record_event(timed);
        event.map_err(failed("record an event"))
    }

    fn seconds(&self, start: &CudaEvent, end: &CudaEvent) -> Result<f64> {
        let milliseconds = start.elapsed_ms(end).map_err(failed("time its work"))?;
        Ok(f64::from(milliseconds) / 1e3)
    }
}

/// Loads the driver's library, without which every call into it would panic.
pub(crate) fn require_driver() -> Result<()> {
    let missing = || Diagnostic::new("there is no CUDA driver: `libcuda.so.1` cannot be loaded");
    // SAFETY: we must trust its initialisers.
    let is_present = unsafe { sys::is_culib_present() };
    is_present.then_some(()).ok_or_else(missing)
}

/// The architecture of a card that the driver has named, unless it is too old.
pub(crate) fn arch_of(card: sys::CUdevice) -> Option<GpuArch> {
    use sys::CUdevice_attribute::{
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as MAJOR,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as MINOR,
    };
    // SAFETY: the driver refuses a card that it does not know.
    let number = |part| unsafe { result::device::get_attribute(card, part) }.ok();
    GpuArch::of_card(number(MAJOR)? as u32, number(MINOR)? as u32)
}

fn datasheet_of(card: sys::CUdevice) -> Option<Datasheet> {
    use sys::CUdevice_attribute::*;
    let figure = |attribute| {
        // SAFETY: the driver refuses a card that it does not know.
        let number = unsafe { result::device::get_attribute(card, attribute) };
        number.ok().filter(|&number| number > 0).map(f64::from)
    };
    // Clocks are in kHz, the bus's width is in bits, and memory transfers twice in a cycle.
    let transfers = 2e3 * figure(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?;
    let bus_bytes = figure(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)? / 8.0;
    Some(Datasheet {
        cores: figure(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        clock_hertz: 1e3 * figure(CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?,
        memory_bytes_per_second: transfers * bus_bytes,
        l2_bytes: figure(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
        threads_per_core: figure(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
        f64_slowdown: figure(CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO)?,
    })
}

/// One of [`Cuda::cards`].
fn describe(number: i32) -> std::result::Result<(String, Result<GpuArch>), DriverError> {
    let card = result::device::get(number)?;
    let name = result::device::get_name(card)?;
    let too_old = || Diagnostic::new(format!("{name} is too old: sm_70 or later is needed"));
    let arch = arch_of(card).ok_or_else(too_old);
    Ok((name, arch))
}

pub(crate) fn failed(action: &str) -> impl Fn(DriverError) -> Diagnostic {
    move |error| {
        let reason = error.error_string().unwrap_or(c"unknown error");
        let (reason, code) = (reason.to_string_lossy(), error.0 as u32);
        Diagnostic::new(format!(
            "the CUDA driver could not {action}: {reason} (error {code})"
        ))
    }
}
