//! Synchronises a GPU call with the caller's own work on the arrays, through streams and events.

use halocline_core::target::Vendor;
use halocline_runtime::{
    Backend,
    binding::View,
    gpu::{self, CallerStream, Event},
};

use super::{Fault, Result};

/// A CUDA or HIP stream, in the context that a call on its GPU would use.
#[derive(Clone, Copy)]
pub struct Stream {
    /// Whose stream it is.
    pub vendor: Vendor,
    /// The device ordinal, as in [`super::Place::Gpu`].
    pub device: Option<i32>,
    /// A `CUstream` or a `hipStream_t`.
    pub handle: usize,
}

/// An event that marks the end of a call's work in its stream.
pub struct Fence(Event);

/// The vendor and the ordinal of the GPU that owns the memory at `address`.
pub fn card_of(address: usize) -> Result<(Vendor, i32)> {
    gpu::card_of(address).map_err(Fault::Arguments.of())
}

impl Stream {
    /// Records a fence after all work now in the stream. Returns `None` during graph capture,
    /// when nothing actually runs.
    ///
    /// # Safety
    /// The stream must be alive, and its context must outlive the fence.
    pub unsafe fn fence(self) -> Result<Option<Fence>> {
        let fence = CallerStream::enter(self.vendor, self.device, self.handle).and_then(|gpu| {
            (!gpu.is_capturing()?)
                .then(|| gpu.fence().map(Fence))
                .transpose()
        });
        fence.map_err(Fault::Device.of())
    }

    /// Waits for the work now in the stream, and reads the number that `view` holds.
    ///
    /// # Safety
    /// The stream must be alive, and `view` must begin with a live element on its GPU.
    pub unsafe fn read_number(self, view: &View) -> Result<u64> {
        let (start, mut bytes) = (view.address as u64, [0; 8]);
        let mut look = |found: &[u8]| bytes[..found.len()].copy_from_slice(found);
        let gpu = CallerStream::enter(self.vendor, self.device, self.handle);
        // SAFETY: guaranteed by this function's caller.
        gpu.and_then(|gpu| unsafe {
            gpu.read(start..start + view.element.bytes() as u64, &mut look)
        })
        .map_err(Fault::Device.of())?;
        Ok(u64::from_le_bytes(bytes))
    }

    /// Makes all future work in the stream `later` wait for the work now in this stream.
    ///
    /// # Safety
    /// Both streams must be alive.
    pub unsafe fn precede(self, later: usize) -> Result<()> {
        let gpu = CallerStream::enter(self.vendor, self.device, self.handle);
        // SAFETY: the caller guarantees that both streams are alive.
        let ordered = gpu.and_then(|gpu| unsafe { gpu.fence()?.precede(later) });
        ordered.map_err(Fault::Device.of())
    }
}

impl Fence {
    /// Blocks until the work before the fence has finished or failed.
    pub fn wait(&self) {
        // The error is ignored here, since the caller's next call to the GPU reports it.
        let _ = self.0.wait();
    }
}
