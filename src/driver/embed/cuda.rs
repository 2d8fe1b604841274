//! Launches in a caller's CUDA context, on a caller's stream.

use std::{
    ffi::c_void,
    ops::Range,
    ptr::null_mut,
    sync::{Arc, LazyLock},
};

use cudarc::driver::sys::{self, CUpointer_attribute::*};
use halocline_core::{diagnostic::Result, plan::Launch, target::GpuArch};

use super::memo::Memo;
use crate::{
    driver::cache::Key,
    runtime::{
        cuda,
        cuda::{
            card,
            driver::*,
            event::{Event, Pushed},
            kernel,
        },
    },
};

/// The primary context of each card that we have had to retain.
static PRIMARIES: LazyLock<Memo<Card, Handle>> = LazyLock::new(Memo::default);

/// By [`number_of`].
static CONTEXTS: LazyLock<Memo<u64, Context>> = LazyLock::new(Memo::default);

/// What we hold in one context. It stays until the context ends, since work in a stream, or in a
/// graph that the caller has captured, may need it long after any call.
struct Context {
    number: u64,
    card: Card,
    arch: GpuArch,
    /// Whether its kernels can reach all of the host's memory.
    reaches_host: bool,
    /// The memory pool for temporaries, if the card has such.
    pool: Option<Handle>,
    /// By their PTX.
    modules: Memo<String, Handle>,
}

/// A context that is current on this thread for as long as this lives.
pub struct Current {
    context: Arc<Context>,
    raw: Handle,
    stream: Handle,
    _pushed: Option<Pushed>,
}

/// Two events around some work in a stream.
pub struct Interval([Event; 2]);

/// The functions of a plan.
pub struct Kernels(Vec<Handle>);

/// Memory for the temporaries of one call. It goes back in the order of the stream.
pub struct Block<'a> {
    pub address: u64,
    lender: &'a Current,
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

impl Context {
    /// For the current context.
    fn new(number: u64) -> Result<Self> {
        let card = current_card()?;
        Ok(Self {
            number,
            card,
            arch: card::arch(card)?,
            reaches_host: card::reaches_host(card),
            pool: memory_pool(card).ok(),
            modules: Memo::default(),
        })
    }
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

impl Current {
    /// The thread's context or, if it has none or one of another `device`, that card's primary one.
    pub fn enter(device: Option<i32>, stream: Handle) -> Result<Self> {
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
        let number = number_of(raw)?;
        Ok(Self {
            context: CONTEXTS.get_or(&number, || Context::new(number))?,
            raw,
            stream,
            _pushed: pushed,
        })
    }

    pub fn number(&self) -> u64 {
        self.context.number
    }

    pub fn arch(&self) -> GpuArch {
        self.context.arch
    }

    /// The number of the context's card.
    pub fn card(&self) -> i32 {
        self.context.card
    }

    /// Whether the stream's work goes into a graph, and does not run.
    pub fn is_capturing(&self) -> Result<bool> {
        // SAFETY: the stream is the caller's.
        let query = |status| unsafe { cuStreamIsCapturing(self.stream, status) };
        ask("query a stream", query).map(|status| status != 0)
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

    /// The point after all that is in the stream now.
    pub fn fence(&self) -> Result<Event> {
        // SAFETY: the context is current, and the stream is the caller's.
        unsafe { Event::blocking(self.raw, self.stream) }
    }

    /// Puts an event in the stream before what `work` puts there, and another after it.
    pub fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<Interval> {
        // SAFETY: as for a fence.
        let mark = || unsafe { Event::timed(self.raw, self.stream) };
        let start = mark()?;
        work()?;
        Ok(Interval([start, mark()?]))
    }

    /// What these addresses hold once the work in the stream is done.
    ///
    /// # Safety
    /// They must be of live memory.
    pub unsafe fn download(&self, from: Range<usize>) -> Result<Vec<u8>> {
        // SAFETY: the caller's promise.
        unsafe { cuda::download(from.start as u64, from.len(), self.stream) }
    }

    /// Assembles `ptx`, unless this context has it already, and finds its kernels.
    pub fn load(&self, ptx: &str, names: &[String]) -> Result<Kernels> {
        let key = Key::of(&ptx).to_string();
        let function = |name: &String| {
            let module = self
                .context
                .modules
                .get_or(&key, || kernel::assemble(ptx))?;
            // SAFETY: the module is never unloaded.
            unsafe { kernel::find(*module, name) }
        };
        names
            .iter()
            .map(function)
            .collect::<Result<_>>()
            .map(Kernels)
    }

    /// Memory that is this call's alone, whatever other streams and threads are doing.
    pub fn borrow(&self, bytes: usize) -> Result<Block<'_>> {
        // SAFETY: the pool is of the current context's card, and the stream is the caller's.
        let allocate = |address| unsafe {
            match self.context.pool {
                Some(pool) => cuMemAllocFromPoolAsync(address, bytes, pool, self.stream),
                None => cuMemAlloc_v2(address, bytes),
            }
        };
        let address = match bytes {
            0 => 0,
            _ => ask("allocate the temporaries", allocate)?,
        };
        Ok(Block {
            address,
            lender: self,
        })
    }

    /// Puts a copy in the stream.
    ///
    /// # Safety
    /// Both ends must be memory that lives until it is done.
    pub unsafe fn copy(&self, from: Range<usize>, to: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { cuMemcpyDtoDAsync_v2(to, from.start as u64, from.len(), self.stream) }
            .check("copy an input")
    }

    /// Puts one kernel in the stream. `pointers` is room to work in.
    ///
    /// # Safety
    /// `launch` must be of the plan that `kernels` were loaded from, in this context, and `words`
    /// its arguments, with the addresses of memory that lives until the kernel is done.
    pub unsafe fn launch(
        &self,
        kernels: &Kernels,
        launch: &Launch,
        words: &[u64],
        pointers: &mut Vec<*mut c_void>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            kernel::launch(
                kernels.0[launch.kernel],
                &launch.extent,
                self.stream,
                words,
                pointers,
            )
        }
    }
}

impl Drop for Block<'_> {
    fn drop(&mut self) {
        if self.address == 0 {
            return;
        }
        let (address, stream) = (self.address, self.lender.stream);
        // SAFETY: only work that is already in the stream uses the memory. If the driver fails
        // here, it tells the caller's next call of it.
        let _ = unsafe {
            if self.lender.context.pool.is_some() {
                cuMemFreeAsync(address, stream)
            } else {
                let _ = cuStreamSynchronize(stream);
                cuMemFree_v2(address)
            }
        };
    }
}

impl Interval {
    /// Whether the work is done, so that [`Self::seconds`] would not wait.
    pub fn is_over(&self) -> bool {
        self.0[1].is_reached()
    }

    /// Waits for the work, and tells how long it took.
    pub fn seconds(&self) -> Result<f64> {
        self.0[0].seconds_to(&self.0[1])
    }
}
