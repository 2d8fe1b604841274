//! Orders a call on a GPU against what its caller does with the arrays before and after it.

use halocline_runtime::cuda::{self, CallerStream, Event};

use super::{Fault, Result};

/// A stream of a card, in the context that a call on that card has.
#[derive(Clone, Copy)]
pub struct Stream {
    /// As in [`super::Place::Cuda`].
    pub device: Option<i32>,
    /// A `CUstream`.
    pub handle: usize,
}

/// The point in a stream after a call.
pub struct Fence(Event);

/// The number of the card that has the memory at `address`.
pub fn card_of(address: usize) -> Result<i32> {
    cuda::card_of(address).map_err(Fault::Arguments.of())
}

impl Stream {
    /// The point after all that is in it now. While it is captured in a graph, nothing runs and there
    /// is none.
    ///
    /// # Safety
    /// The stream must be alive, and its context must outlive the fence.
    pub unsafe fn fence(self) -> Result<Option<Fence>> {
        let fence = CallerStream::enter(self.device, self.handle).and_then(|gpu| {
            (!gpu.is_capturing()?)
                .then(|| gpu.fence().map(Fence))
                .transpose()
        });
        fence.map_err(Fault::Device.of())
    }

    /// Makes what the stream `later` gets from now on wait for all that is in this one.
    ///
    /// # Safety
    /// Both streams must be alive.
    pub unsafe fn precede(self, later: usize) -> Result<()> {
        let gpu = CallerStream::enter(self.device, self.handle);
        // SAFETY: the caller's promise.
        let ordered = gpu.and_then(|gpu| unsafe { gpu.fence()?.precede(later) });
        ordered.map_err(Fault::Device.of())
    }
}

impl Fence {
    /// Waits until the work before it has ended, be it with an error.
    pub fn wait(&self) {
        // The caller's next call of the driver reports such an error.
        let _ = self.0.wait();
    }
}
