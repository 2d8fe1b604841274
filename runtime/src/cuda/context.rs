//! CUDA contexts: a card's primary one that we open for ourselves, or the one that a caller works in.

use std::{
    ptr::null_mut,
    sync::{Arc, LazyLock},
};

use cudarc::driver::sys;
use halocline_core::{diagnostic::Result, target::GpuArch};

use super::{card, driver::*, event::Pushed};
use crate::{backend::Kernels, memo::Memo};

/// The primary context of each card that we have had to retain for a caller.
static PRIMARIES: LazyLock<Memo<Card, Handle>> = LazyLock::new(Memo::default);

/// Callers' contexts, by [`number_of`].
static CALLERS: LazyLock<Memo<u64, Context>> = LazyLock::new(Memo::default);

pub struct Context {
    pub raw: Handle,
    /// What tells it from all other contexts, past ones too.
    pub number: u64,
    pub card: Card,
    pub name: String,
    pub arch: GpuArch,
    /// Whether its kernels can reach all of the host's memory.
    pub reaches_host: bool,
    pub owner: Owner,
}

pub enum Owner {
    /// We have retained it, and release it with the last thing that was made in it.
    Us {
        /// The one stream that orders all our work.
        stream: Handle,
        /// Whether memory can be allocated and freed in the order of that stream.
        has_pools: bool,
    },
    /// What we make in it stays until it ends, since work in a stream, or in a graph that the caller has
    /// captured, may need it long after any call.
    Caller {
        /// The memory pool for temporaries, if the card has such.
        pool: Option<Handle>,
        /// By a hash of their PTX.
        kernels: Memo<Vec<u8>, Kernels>,
    },
}

impl Context {
    /// Opens the primary context of a card, makes it current, and gives it with a new stream.
    pub fn open(card: Card) -> Result<(Self, Handle)> {
        let action = format!("open {}", card::name(card)?);
        card::arch(card)?;
        // SAFETY: the driver has named this card, and the context is current when the stream is made.
        unsafe {
            let raw = ask(&action, |raw| cuDevicePrimaryCtxRetain(raw, card))?;
            cuCtxSetCurrent(raw).check("enter a context")?;
            let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING;
            let stream = ask("create a stream", |stream| cuStreamCreate(stream, flags))?;
            let has_pools = card::has_pools(card);
            Ok((
                Self::new(raw, card, Owner::Us { stream, has_pools })?,
                stream,
            ))
        }
    }

    /// The thread's current context or, if it has none or one of another `device`, that card's primary
    /// one, which is then current for as long as the guard lives.
    pub fn of_caller(device: Option<i32>) -> Result<(Arc<Self>, Option<Pushed>)> {
        let card = card::numbered(device.unwrap_or(0))?;
        // SAFETY: it only asks.
        let own = ask("name the current context", |own| unsafe {
            cuCtxGetCurrent(own)
        })?;
        let (raw, pushed) = if own != 0 && (device.is_none() || current_card()? == card) {
            (own, None)
        } else {
            // SAFETY: the driver has named this card.
            let retain = |raw| unsafe { cuDevicePrimaryCtxRetain(raw, card) };
            let raw = *PRIMARIES.get_or(&card, || ask("open the GPU", retain))?;
            // SAFETY: we have retained this context.
            (raw, Some(unsafe { Pushed::enter(raw) }?))
        };
        let describe = || {
            let card = current_card()?;
            let (pool, kernels) = (memory_pool(card).ok(), Memo::default());
            Self::new(raw, card, Owner::Caller { pool, kernels })
        };
        Ok((CALLERS.get_or(&number_of(raw)?, describe)?, pushed))
    }

    fn new(raw: Handle, card: Card, owner: Owner) -> Result<Self> {
        Ok(Self {
            raw,
            number: number_of(raw)?,
            card,
            name: card::name(card)?,
            arch: card::arch(card)?,
            reaches_host: card::reaches_host(card),
            owner,
        })
    }

    /// Makes our own context this thread's. A caller's is current already.
    pub fn enter(&self) -> Result<()> {
        match self.owner {
            // SAFETY: we have retained the context.
            Owner::Us { .. } => unsafe { cuCtxSetCurrent(self.raw) }.check("enter a context"),
            Owner::Caller { .. } => Ok(()),
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if let Owner::Us { stream, .. } = self.owner {
            // SAFETY: all that was made in the context holds it, and so is gone.
            unsafe {
                let _ = self.enter().map(|()| cuStreamDestroy_v2(stream));
                let _ = cuDevicePrimaryCtxRelease_v2(self.card);
            }
        }
    }
}

/// What tells the current context from all others. Its handle may be that of one that has ended.
fn number_of(context: Handle) -> Result<u64> {
    let mut number = context as u64;
    // SAFETY: the context is current, so it is alive.
    match unsafe { cuCtxGetId(context, &raw mut number) } {
        // Before CUDA 12, the handle must do.
        Status::UNSUPPORTED => Ok(number),
        status => status.check("name a context").map(|()| number),
    }
}

fn current_card() -> Result<Card> {
    // SAFETY: it only asks.
    ask("name the GPU", |card| unsafe { cuCtxGetDevice(card) })
}

/// A pool that keeps what it has once been asked for, unlike a card's default one.
fn memory_pool(card: Card) -> Result<Handle> {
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
    let pool = ask("make a memory pool", |pool| unsafe {
        cuMemPoolCreate(pool, &raw const properties)
    })?;
    let (threshold, mut bytes) = (
        sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
        u64::MAX,
    );
    // SAFETY: this attribute is a number of 64 bits.
    unsafe { cuMemPoolSetAttribute(pool, threshold, (&raw mut bytes).cast()) }
        .check("make a memory pool")?;
    Ok(pool)
}
