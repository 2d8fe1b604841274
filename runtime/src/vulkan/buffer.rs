//! Vulkan buffers: device-local ones, and host-visible ones for transfers.

use std::{slice, sync::Arc};

use ash::vk::{self, MemoryPropertyFlags as MemoryFlags};
use halocline_core::{
    diagnostic::{Diagnostic, Result},
    plan::ALIGNMENT,
};

use super::{
    failed,
    queue::{Placement, Queue},
};

/// A buffer with an allocation of its own.
pub struct Buffer {
    queue: Arc<Queue>,
    pub handle: vk::Buffer,
    memory: vk::DeviceMemory,
    /// The byte offset of the usable range within the allocation, chosen to align `address`.
    pub start: u64,
    pub address: u64,
    pub bytes: u64,
}

/// A buffer that the host can read and write.
pub struct HostBuffer(pub Buffer);

/// The index of a memory type in the bit mask `allowed` that has the first of `kinds`, or failing
/// that the second, and so on.
pub fn memory_type(
    memory: &vk::PhysicalDeviceMemoryProperties,
    allowed: u32,
    kinds: &[MemoryFlags],
) -> Option<usize> {
    kinds.iter().find_map(|&kind| {
        let mut types = memory.memory_types_as_slice().iter().enumerate();
        types.position(|(n, ty)| allowed >> n & 1 == 1 && ty.property_flags.contains(kind))
    })
}

impl Buffer {
    /// Allocates an uninitialised buffer, in device-local memory if possible.
    pub fn on_device(queue: &Arc<Queue>, bytes: usize) -> Result<Self> {
        Self::new(
            queue,
            bytes as u64,
            &[MemoryFlags::DEVICE_LOCAL, MemoryFlags::empty()],
        )
    }

    fn new(queue: &Arc<Queue>, bytes: u64, kinds: &[MemoryFlags]) -> Result<Self> {
        use vk::BufferUsageFlags as Usage;
        let (size, most) = (
            bytes.saturating_add(ALIGNMENT as u64),
            queue.offer.buffer_bytes,
        );
        if size > most {
            let name = &queue.physical.name;
            let limit = format!("the `maxMemoryAllocationSize` of {name} is {most}");
            let error = Diagnostic::new(format!("a buffer needs {size} bytes, but {limit}"));
            return Err(error.note("use a smaller domain, or f32"));
        }
        let (device, action) = (&queue.device, format!("allocate {size} bytes"));
        let usage = Usage::STORAGE_BUFFER
            | Usage::SHADER_DEVICE_ADDRESS
            | Usage::TRANSFER_SRC
            | Usage::TRANSFER_DST;
        let request = vk::BufferCreateInfo::default().size(size).usage(usage);
        let mut buffer = Self {
            // SAFETY: the device was opened with the `bufferDeviceAddress` feature.
            handle: unsafe { device.create_buffer(&request, None) }.map_err(failed(&action))?,
            queue: queue.clone(),
            memory: vk::DeviceMemory::null(),
            start: 0,
            address: 0,
            bytes,
        };
        // SAFETY: the buffer is this device's.
        let needs = unsafe { device.get_buffer_memory_requirements(buffer.handle) };
        let ty = memory_type(
            &queue.physical.memory(&queue.offer).0,
            needs.memory_type_bits,
            kinds,
        );
        let ty = ty.ok_or_else(|| failed(&action)(vk::Result::ERROR_FEATURE_NOT_PRESENT))?;
        let mut addressed =
            vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
        let request = vk::MemoryAllocateInfo::default()
            .allocation_size(needs.size)
            .memory_type_index(ty as u32)
            .push_next(&mut addressed);
        // SAFETY: the memory meets the buffer's requirements, and is bound to no other buffer.
        let first = unsafe {
            buffer.memory = device
                .allocate_memory(&request, None)
                .map_err(failed(&action))?;
            let bound = device.bind_buffer_memory(buffer.handle, buffer.memory, 0);
            bound.map_err(failed(&action))?;
            device.get_buffer_device_address(
                &vk::BufferDeviceAddressInfo::default().buffer(buffer.handle),
            )
        };
        buffer.address = first.next_multiple_of(ALIGNMENT as u64);
        buffer.start = buffer.address - first;
        let Self { handle, start, .. } = buffer;
        queue.buffers().insert(
            buffer.address,
            Placement {
                handle,
                start,
                bytes,
            },
        );
        Ok(buffer)
    }

    pub fn clear(&self) -> Result<()> {
        // SAFETY: the range lies in the buffer, whose `drop` waits for the queue.
        (self.queue).push(|device, commands| unsafe {
            device.cmd_fill_buffer(commands, self.handle, 0, vk::WHOLE_SIZE, 0);
        })
    }
}

impl HostBuffer {
    pub fn new(queue: &Arc<Queue>, bytes: usize) -> Result<Self> {
        let visible = MemoryFlags::HOST_VISIBLE | MemoryFlags::HOST_COHERENT;
        Buffer::new(
            queue,
            bytes as u64,
            &[visible | MemoryFlags::HOST_CACHED, visible],
        )
        .map(Self)
    }

    /// Waits for all queued work, maps the buffer, and calls `access` on its bytes.
    pub fn open<T>(&mut self, access: impl FnOnce(&mut [u8]) -> T) -> Result<T> {
        let Buffer {
            queue,
            memory,
            start,
            bytes,
            ..
        } = &self.0;
        queue.finish()?;
        // SAFETY: the memory is visible and coherent, the device is idle, and `&mut` keeps others
        // out.
        unsafe {
            let mapped = queue
                .device
                .map_memory(*memory, *start, *bytes, Default::default());
            let first = mapped.map_err(failed("map its memory"))?;
            let value = access(slice::from_raw_parts_mut(first.cast(), *bytes as usize));
            queue.device.unmap_memory(*memory);
            Ok(value)
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // An error here means that the device is lost, which the next call will report.
        let _ = self.queue.finish();
        self.queue.buffers().remove(&self.address);
        // SAFETY: the queue has finished, so no pending command uses these objects.
        unsafe {
            self.queue.device.destroy_buffer(self.handle, None);
            self.queue.device.free_memory(self.memory, None);
        }
    }
}
