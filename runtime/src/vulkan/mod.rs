//! Runs kernels on any Vulkan device. They reach buffers by address, so nothing is bound.

mod buffer;
mod kernel;
mod physical;
mod queue;
mod timestamp;

use std::{
    ops::Range,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use ash::vk;
use halocline_core::{
    diagnostic::{Diagnostic, Result},
    os::host,
    plan::{ALIGNMENT, Code, Extent, Plan},
    target::{Machine, Profile},
};

pub(crate) use self::physical::Physical;
use self::{
    buffer::{Buffer, Window},
    kernel::Kernel,
    queue::Queue,
    timestamp::Timestamp,
};
use crate::backend::{self, Backend, Batch, Kernels, Mark, WARM_UP, staging};

/// The bytes that pass between the host and the device at a time.
const WINDOW_BYTES: usize = 8 << 20;

/// The most that one command can write into a buffer.
const TABLE_BYTES: usize = 64 << 10;

/// A Vulkan device that is open.
pub struct Vulkan {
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
    pub(crate) fn open(physical: Physical) -> Result<Self> {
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
    fn name(&self) -> &str {
        &self.queue.physical.name
    }

    fn machine(&self) -> Machine {
        Machine::Vulkan(self.profile)
    }

    fn is_host(&self) -> bool {
        self.queue.physical.is_software()
    }

    fn caveats(&self) -> &[String] {
        &self.caveats
    }

    fn available_bytes(&self) -> Result<usize> {
        // The size of a software device's heap is made up.
        if self.is_host() {
            return Ok(host::share_of_memory());
        }
        let (memory, heaps) = self.queue.physical.memory(&self.queue.offer);
        let ty = buffer::memory_type(&memory, !0, &[vk::MemoryPropertyFlags::DEVICE_LOCAL]);
        let heap = heaps[memory.memory_types[ty.unwrap_or(0)].heap_index as usize];
        let allocated = self.queue.buffers().values().map(|each| each.bytes).sum();
        Ok(heap.saturating_sub(allocated) as usize)
    }

    fn max_buffer_bytes(&self) -> usize {
        self.queue.offer.buffer_bytes as usize - ALIGNMENT
    }

    fn allocate(&self, bytes: usize) -> Result<backend::Buffer> {
        let own = Buffer::on_device(&self.queue, bytes)?;
        own.clear()
            .map(|()| backend::Buffer::new(own.address, bytes, own))
    }

    unsafe fn write(&self, addresses: Range<u64>, fill: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        let mut staged = staging(&addresses)?;
        fill(&mut staged);
        let mut window = lock(&self.window);
        for (at, part) in addresses
            .step_by(WINDOW_BYTES)
            .zip(staged.chunks(WINDOW_BYTES))
        {
            window.open(|bytes| bytes[..part.len()].copy_from_slice(part))?;
            self.queue
                .copy(window.0.address..window.0.address + part.len() as u64, at)?;
        }
        Ok(())
    }

    unsafe fn read(&self, addresses: Range<u64>, look: &mut dyn FnMut(&[u8])) -> Result<()> {
        let (mut staged, mut window) = (staging(&addresses)?, lock(&self.window));
        for (at, part) in addresses
            .step_by(WINDOW_BYTES)
            .zip(staged.chunks_mut(WINDOW_BYTES))
        {
            self.queue
                .copy(at..at + part.len() as u64, window.0.address)?;
            window.open(|bytes| part.copy_from_slice(&bytes[..part.len()]))?;
        }
        look(&staged);
        Ok(())
    }

    unsafe fn copy(&self, from: Range<u64>, to: u64) -> Result<()> {
        self.queue.copy(from, to)
    }

    fn load(&self, plans: &[&Plan]) -> Result<Kernels> {
        let mut kernels = Vec::new();
        for plan in plans {
            let Code::Spirv(shaders) = &plan.code else {
                return Err(Diagnostic::new("the plan is not for Vulkan"));
            };
            for shader in shaders {
                kernels.push(Kernel::new(&self.queue, shader)?);
            }
        }
        Ok(Kernels::new(kernels))
    }

    /// The launches go into a command buffer, and start when the host waits or that buffer is full.
    unsafe fn submit(&self, kernels: &Kernels, batch: &Batch) -> Result<()> {
        let kernels: &Vec<Kernel> = kernels.own()?;
        for (number, extent, words) in batch.iter() {
            let Extent::Grid { blocks, .. } = extent else {
                return Err(Diagnostic::new("a GPU cannot launch a range of tasks"));
            };
            let (kernel, mut words) = (&kernels[number], words.to_vec());
            if kernel.watched {
                words.push(lock(&self.alarm).0.address);
            }
            if kernel.indirect {
                self.fill_table(&words)?;
                words = vec![self.table.address];
            }
            // SAFETY: the caller's promise.
            unsafe { kernel.dispatch(blocks, &words) }?;
        }
        Ok(())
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

    fn mark(&self) -> Result<Box<dyn Mark>> {
        Ok(Box::new(Timestamp::now(&self.queue)?))
    }

    /// A GPU's driver slows its clocks while it idles, and takes long to speed them up.
    fn warm_up(&self) -> Duration {
        if self.is_host() {
            WARM_UP
        } else {
            Duration::from_secs(1)
        }
    }
}

fn lock(window: &Mutex<Window>) -> MutexGuard<'_, Window> {
    window.lock().unwrap_or_else(PoisonError::into_inner)
}

fn failed(action: &str) -> impl Fn(vk::Result) -> Diagnostic {
    move |error| Diagnostic::new(format!("Vulkan could not {action}: VK_{error:?}"))
}
