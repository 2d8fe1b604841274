//! Runs kernels on any Vulkan device. They reach buffers by address, so nothing is bound.

mod buffer;
mod kernel;
mod physical;
mod queue;
mod timestamp;

use std::{
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::Ordering},
    time::Duration,
};

use ash::vk;
use halocline_core::{
    diagnostic::{Diagnostic, Result},
    plan::{ALIGNMENT, Code, Extent, Launch, Plan},
    target::{Machine, Profile},
};

pub(super) use self::physical::Physical;
use self::{
    buffer::{Buffer, Window},
    kernel::Kernel,
    queue::Queue,
    timestamp::Timestamp,
};
use super::{Backend, Clock, WARM_UP, cpu::Cpu, staging};

/// The bytes that pass between the host and the device at a time.
const WINDOW_BYTES: usize = 8 << 20;

/// The most that one command can write into a buffer.
const TABLE_BYTES: usize = 64 << 10;

pub(crate) struct Vulkan {
    queue: Arc<Queue>,
    /// What to compile for. A probe fills in what the device does not tell.
    pub profile: Profile,
    /// Where its results may differ from those of the other targets.
    pub caveats: Vec<String>,
    window: Mutex<Window>,
    /// The arguments of a kernel that has too many for the push constants.
    table: Buffer,
    /// A kernel sets this if the device has cut one of its loops short.
    alarm: Mutex<Window>,
}

impl Vulkan {
    pub(super) fn open(physical: Physical) -> Result<Self> {
        let queue = Arc::new(Queue::open(physical)?);
        let mut alarm = Window::new(&queue, ALIGNMENT)?;
        alarm.open(|bytes| bytes.fill(0))?;
        Ok(Self {
            profile: queue.offer.profile,
            caveats: Vec::new(),
            window: Mutex::new(Window::new(&queue, WINDOW_BYTES)?),
            table: Buffer::on_device(&queue, TABLE_BYTES)?,
            alarm: Mutex::new(alarm),
            queue,
        })
    }

    pub fn is_software(&self) -> bool {
        self.queue.physical.is_software()
    }

    /// The bytes of the largest buffer that it can make.
    pub fn buffer_bytes(&self) -> usize {
        self.queue.offer.buffer_bytes as usize - ALIGNMENT
    }

    fn fill_table(&self, words: &[u64]) -> Result<()> {
        let (table, bytes) = (&self.table, bytemuck::cast_slice(words));
        if bytes.len() > TABLE_BYTES {
            let (count, most) = (words.len(), TABLE_BYTES / size_of::<u64>());
            let message = format!("a kernel has {count} arguments, but Vulkan can pass {most}");
            return Err(Diagnostic::new(message));
        }
        // SAFETY: the bytes fit in the table, which waits for the queue before it goes.
        (self.queue).push(|device, commands| unsafe {
            device.cmd_update_buffer(commands, table.handle, table.start, bytes);
        })
    }
}

impl Backend for Vulkan {
    type Buffer = Buffer;
    type Kernels = Vec<Kernel>;
    /// Every launch is recorded, and none is made before the host waits or has recorded many.
    type Recording = Infallible;

    fn name(&self) -> &str {
        &self.queue.physical.name
    }

    fn available_bytes(&self) -> Result<usize> {
        let Queue {
            physical,
            offer,
            allocated,
            ..
        } = &*self.queue;
        let (memory, heaps) = physical.memory(offer);
        let ty = buffer::memory_type(&memory, !0, &[vk::MemoryPropertyFlags::DEVICE_LOCAL]);
        let heap = heaps[memory.memory_types[ty.unwrap_or(0)].heap_index as usize];
        let free = heap.saturating_sub(allocated.load(Ordering::Relaxed)) as usize;
        match self.is_software() {
            // The size of its heap is made up.
            true => Cpu::new().available_bytes(),
            false => Ok(free),
        }
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        let buffer = Buffer::on_device(&self.queue, bytes)?;
        buffer.clear().map(|()| buffer)
    }

    fn address(&self, buffer: &Buffer) -> u64 {
        buffer.address
    }

    fn overwrite(&self, buffer: &mut Buffer, fill: impl FnOnce(&mut [u8])) -> Result<()> {
        let mut staged = staging(buffer.bytes as usize)?;
        fill(&mut staged);
        let mut window = lock(&self.window);
        for (at, part) in (0..).step_by(WINDOW_BYTES).zip(staged.chunks(WINDOW_BYTES)) {
            window.open(|bytes| bytes[..part.len()].copy_from_slice(part))?;
            window.0.copy(0, buffer, at, part.len() as u64)?;
        }
        Ok(())
    }

    fn download(&self, buffer: &Buffer, read: impl FnOnce(&[u8])) -> Result<()> {
        let (mut staged, mut window) = (staging(buffer.bytes as usize)?, lock(&self.window));
        for (at, part) in (0..)
            .step_by(WINDOW_BYTES)
            .zip(staged.chunks_mut(WINDOW_BYTES))
        {
            buffer.copy(at, &window.0, 0, part.len() as u64)?;
            window.open(|bytes| part.copy_from_slice(&bytes[..part.len()]))?;
        }
        read(&staged);
        Ok(())
    }

    fn copy(&self, from: &Buffer, to: &mut Buffer) -> Result<()> {
        from.copy(0, to, 0, from.bytes)
    }

    fn load(&self, plan: &Plan) -> Result<Vec<Kernel>> {
        let Code::Spirv(shaders) = &plan.code else {
            return Err(Diagnostic::new("the plan is not for Vulkan"));
        };
        shaders
            .iter()
            .map(|shader| Kernel::new(&self.queue, shader))
            .collect()
    }

    unsafe fn launch(
        &self,
        kernels: &Vec<Kernel>,
        launch: &Launch,
        words: &[u64],
        _: Option<i64>,
    ) -> Result<()> {
        let Extent::Grid { blocks, .. } = launch.extent else {
            return Err(Diagnostic::new("a GPU cannot launch a range of tasks"));
        };
        let (kernel, mut words) = (&kernels[launch.kernel], words.to_vec());
        if kernel.watched {
            words.push(lock(&self.alarm).0.address);
        }
        if kernel.indirect {
            self.fill_table(&words)?;
            words = vec![self.table.address];
        }
        // SAFETY: the caller's promise.
        unsafe { kernel.dispatch(blocks, &words) }
    }

    fn record(&self, _: impl FnOnce() -> Result<()>) -> Result<Option<Infallible>> {
        Ok(None)
    }

    unsafe fn replay(&self, recording: &Infallible) -> Result<()> {
        match *recording {}
    }

    fn synchronize(&self) -> Result<()> {
        if lock(&self.alarm).open(|bytes| std::mem::take(&mut bytes[0]))? == 0 {
            return Ok(());
        }
        let error = Diagnostic::new(format!("{} has cut a loop short", self.name()));
        Err(error
            .note("it limits the iterations of all loops of a thread together; Mesa's limit is 65,535")
            .note("`--target cpu` has no such limit"))
    }
}

impl Clock for Vulkan {
    /// The device starts only when the launches are recorded, so nothing has to hold it back.
    const QUEUE_DEPTH: usize = 0;
    type Mark = Timestamp;

    fn mark(&self) -> Result<Timestamp> {
        Timestamp::now(&self.queue)
    }

    fn seconds(&self, start: &Timestamp, end: &Timestamp) -> Result<f64> {
        end.seconds_since(start)
    }

    /// A GPU's driver slows its clocks while it idles, and takes long to speed them up.
    fn warm_up(&self) -> Duration {
        match self.is_software() {
            true => WARM_UP,
            false => Duration::from_secs(1),
        }
    }

    /// A GPU's driver may copy with an engine that is made for the bus.
    fn slow_copier(&self) -> Option<Machine> {
        (!self.is_software()).then_some(Machine::Vulkan(self.profile))
    }
}

fn lock(window: &Mutex<Window>) -> MutexGuard<'_, Window> {
    window.lock().unwrap_or_else(PoisonError::into_inner)
}

fn failed(action: &str) -> impl Fn(vk::Result) -> Diagnostic {
    move |error| Diagnostic::new(format!("Vulkan could not {action}: VK_{error:?}"))
}
