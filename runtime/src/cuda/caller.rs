//! Work in a caller's context and on its stream, with its memory.

use std::ops::Deref;

use cudarc::driver::sys::{self, CUpointer_attribute::*};
use halocline_core::diagnostic::Result;

use super::{
    Cuda,
    context::Context,
    driver::*,
    event::{Event, Pushed},
};

/// A caller's stream as a device. Its context is current on this thread for as long as this lives.
pub struct CallerStream {
    cuda: Cuda,
    _pushed: Option<Pushed>,
}

/// The number of the card that has the memory at `address`.
pub fn card_of(address: usize) -> Result<i32> {
    initialise()?;
    pointer_attribute(address, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
}

/// `T` must be the attribute's type.
fn pointer_attribute<T: Default>(address: usize, attribute: sys::CUpointer_attribute) -> Result<T> {
    // SAFETY: the driver refuses an address that it does not know.
    let query =
        |value: *mut T| unsafe { cuPointerGetAttribute(value.cast(), attribute, address as u64) };
    ask("find this memory", query)
}

impl CallerStream {
    /// Enters the thread's context or, if it has none or one of another `device`, that card's primary one.
    pub fn enter(device: Option<i32>, stream: usize) -> Result<Self> {
        let (context, _pushed) = Context::of_caller(device)?;
        Ok(Self {
            cuda: Cuda { context, stream },
            _pushed,
        })
    }

    /// What tells its context from all others.
    pub fn context_number(&self) -> u64 {
        self.context.number
    }

    /// The number of its card.
    pub fn card(&self) -> i32 {
        self.context.card
    }

    /// Whether kernels can use this address. One that touched any other would ruin the context, and
    /// be blamed only later.
    pub fn reaches(&self, address: usize) -> bool {
        let seen = pointer_attribute::<u64>(address, CU_POINTER_ATTRIBUTE_DEVICE_POINTER);
        // Another card's memory, without peer access, is out of reach even where the host's is not.
        seen.is_ok_and(|seen| seen == address as u64)
            || self.context.reaches_host && !self.is_device_memory(address)
    }

    /// Whether an address is of a card's own memory, or of managed memory. On the host's, such as a
    /// mapped file, atomics may be undefined.
    pub fn is_device_memory(&self, address: usize) -> bool {
        let kind = pointer_attribute::<u32>(address, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
        kind.is_ok_and(|kind| kind == sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as u32)
    }

    /// The point after all that is in the stream now. Waiting for it takes no core.
    pub fn fence(&self) -> Result<Event> {
        // SAFETY: the context is current, and the stream is one of its own.
        unsafe { Event::blocking(self.context.raw, self.stream) }
    }
}

impl Deref for CallerStream {
    type Target = Cuda;

    fn deref(&self) -> &Cuda {
        &self.cuda
    }
}
