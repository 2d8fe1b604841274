//! Executes plans. Nothing here knows of MLIR.

pub(crate) mod cpu;
pub(crate) mod cuda;
mod guarded;
mod host_buffer;
mod instance;
mod jit;
mod listing;
mod partition;
pub(crate) mod repack;
mod vulkan;

use std::time::Duration;

use halocline_core::{
    array::Array,
    diagnostic::{Diagnostic, Result},
    plan::{Argument, FORMAT, Launch, Plan},
    target::{GpuArch, Machine},
};
pub(crate) use instance::{Arguments, Instance};
pub(crate) use listing::Listed;
pub(crate) use vulkan::Vulkan;

const WARM_UP: Duration = Duration::from_millis(100);

/// Something that runs plans.
pub(crate) enum Device {
    Cpu(cpu::Cpu),
    Cuda(cuda::Cuda),
    Vulkan(Box<Vulkan>),
}

/// What running and timing need of a device. Work happens in the order asked for, but maybe later.
pub(crate) trait Backend {
    /// Memory that starts at a multiple of [`halocline_core::plan::ALIGNMENT`].
    type Buffer;
    /// The code of a plan, ready to launch.
    type Kernels;
    /// Launches that can be made again as one.
    type Recording;

    /// The device as messages and results name it.
    fn name(&self) -> &str;

    /// The bytes that can still be allocated.
    fn available_bytes(&self) -> Result<usize>;

    /// A buffer of zeros, whose size is a multiple of its alignment.
    fn allocate(&self, bytes: usize) -> Result<Self::Buffer>;

    /// What a kernel is passed for this buffer.
    fn address(&self, buffer: &Self::Buffer) -> u64;

    /// A buffer of zeros that `fill` has then changed.
    fn upload(&self, bytes: usize, fill: impl FnOnce(&mut [u8])) -> Result<Self::Buffer> {
        let mut buffer = self.allocate(bytes)?;
        self.overwrite(&mut buffer, fill).map(|()| buffer)
    }

    /// Gives a buffer the bytes that `fill` writes. Those that it leaves stay, or become zeros.
    fn overwrite(&self, buffer: &mut Self::Buffer, fill: impl FnOnce(&mut [u8])) -> Result<()>;

    /// Shows what a buffer holds once the work before is done.
    fn download(&self, buffer: &Self::Buffer, read: impl FnOnce(&[u8])) -> Result<()>;

    /// Copies between two buffers of one size.
    fn copy(&self, from: &Self::Buffer, to: &mut Self::Buffer) -> Result<()>;

    /// Readies a plan's code, or refuses it if it is for another device.
    fn load(&self, plan: &Plan) -> Result<Self::Kernels>;

    /// For each kernel, the registers of a thread plus the words that it spills, if the device tells.
    fn register_demands(&self, _: &Self::Kernels) -> Option<Vec<i32>> {
        None
    }

    /// Runs one kernel, which has work for so many `points` if that is known.
    ///
    /// # Safety
    /// `launch` must be of the plan that `kernels` were loaded from, and `words` its arguments,
    /// with the addresses of live buffers of the planned sizes that nothing else is using.
    unsafe fn launch(
        &self,
        kernels: &Self::Kernels,
        launch: &Launch,
        words: &[u64],
        points: Option<i64>,
    ) -> Result<()>;

    /// Makes the launches of a plan in turn, with the `word` for each argument.
    ///
    /// # Safety
    /// As for each [`Self::launch`].
    unsafe fn launch_all(
        &self,
        kernels: &Self::Kernels,
        plan: &Plan,
        points: Option<i64>,
        word: impl Fn(Argument) -> u64,
    ) -> Result<()> {
        plan.launches.iter().try_for_each(|launch| {
            let words: Vec<u64> = launch.arguments.iter().copied().map(&word).collect();
            // SAFETY: the caller's promise.
            unsafe { self.launch(kernels, launch, &words, points) }
        })
    }

    /// Notes the launches that `work` asks for, and makes none; if the device can do so.
    fn record(&self, work: impl FnOnce() -> Result<()>) -> Result<Option<Self::Recording>>;

    /// Makes the launches of a recording.
    ///
    /// # Safety
    /// As for each [`Self::launch`] in it.
    unsafe fn replay(&self, recording: &Self::Recording) -> Result<()>;

    /// Waits for all work, and reports what went wrong in it.
    fn synchronize(&self) -> Result<()>;
}

/// A device that can tell when it reached a point in its work.
pub(crate) trait Clock {
    /// The most launches that can wait for their turn.
    const QUEUE_DEPTH: usize;

    /// Such a point.
    type Mark;

    /// The point after the work asked for so far.
    fn mark(&self) -> Result<Self::Mark>;

    /// Waits for both points, and returns the seconds between them.
    fn seconds(&self, start: &Self::Mark, end: &Self::Mark) -> Result<f64>;

    /// How long it must work before it has its full speed.
    fn warm_up(&self) -> Duration {
        WARM_UP
    }

    /// What to compile a copy for, if [`Backend::copy`] is too slow to measure the memory by.
    fn slow_copier(&self) -> Option<Machine> {
        None
    }
}

impl Device {
    /// The architecture of the first NVIDIA GPU.
    pub fn cuda_arch() -> Option<GpuArch> {
        cuda::Cuda::arch_at_hand()
    }

    /// All cores of the host.
    pub fn cpu() -> Self {
        Self::Cpu(cpu::Cpu::new())
    }

    /// The model of the processor or the card.
    pub fn name(&self) -> &str {
        match self {
            Self::Cpu(cpu) => cpu.name(),
            Self::Cuda(cuda) => cuda.name(),
            Self::Vulkan(vulkan) => vulkan.name(),
        }
    }

    /// Where its results may differ from the interpreter's under strict arithmetic.
    pub fn caveats(&self) -> &[String] {
        match self {
            Self::Vulkan(vulkan) => &vulkan.caveats,
            _ => &[],
        }
    }

    /// What to compile for.
    pub fn machine(&self) -> Machine {
        match self {
            Self::Cpu(_) => Machine::Cpu,
            Self::Cuda(_) => Machine::Cuda,
            Self::Vulkan(vulkan) => Machine::Vulkan(vulkan.profile),
        }
    }

    /// The architecture of the card; off CUDA, the default one.
    pub fn arch(&self) -> GpuArch {
        match self {
            Self::Cpu(_) | Self::Vulkan(_) => GpuArch::default(),
            Self::Cuda(cuda) => cuda.arch(),
        }
    }

    /// Runs a plan on one array for each parameter, and updates the fields that it writes.
    pub fn run(&self, plan: &Plan, arrays: &mut [Array]) -> Result<()> {
        match self {
            Self::Cpu(cpu) => run(cpu, plan, arrays),
            Self::Cuda(cuda) => run(cuda, plan, arrays),
            Self::Vulkan(vulkan) => run(&**vulkan, plan, arrays),
        }
    }

    /// Runs as [`Self::run`] does, but slowly, and fails if a kernel writes where it must not.
    pub fn run_guarded(&self, plan: &Plan, arrays: &mut [Array]) -> Result<()> {
        match self {
            Self::Cpu(cpu) => guarded::run(cpu, plan, arrays),
            Self::Cuda(cuda) => guarded::run(cuda, plan, arrays),
            Self::Vulkan(vulkan) => guarded::run(&**vulkan, plan, arrays),
        }
    }
}

pub(crate) fn run(backend: &impl Backend, plan: &Plan, arrays: &mut [Array]) -> Result<()> {
    let loaded = Loaded::new(backend, plan)?;
    let mut instance = Instance::new(&loaded, Arguments::upload(backend, plan, arrays)?)?;
    instance.run()?;
    instance.finish()?.read_back(backend, plan, arrays)
}

/// A plan whose code is on a device.
pub(crate) struct Loaded<'a, B: Backend> {
    backend: &'a B,
    pub plan: &'a Plan,
    pub kernels: B::Kernels,
}

impl<'a, B: Backend> Loaded<'a, B> {
    pub fn new(backend: &'a B, plan: &'a Plan) -> Result<Self> {
        if plan.format != FORMAT {
            let message = format!("the plan has format {}, not {FORMAT}", plan.format);
            return Err(Diagnostic::new(message).note("compile the program again"));
        }
        Ok(Self {
            backend,
            plan,
            kernels: backend.load(plan)?,
        })
    }
}

/// Zeros on the host, on their way to or from a GPU.
pub(crate) fn staging(bytes: usize) -> Result<Vec<u8>> {
    bytemuck::allocation::try_zeroed_vec(bytes)
        .map_err(|()| Diagnostic::new(format!("cannot allocate {bytes} bytes on the host")))
}

/// Refuses to go on unless the device has this much memory left.
pub(crate) fn require_memory(backend: &impl Backend, needed: usize) -> Result<()> {
    halocline_core::os::host::require_bytes(
        needed as u128,
        backend.available_bytes()?,
        backend.name(),
    )
}
