//! What the executor needs of a device.

use std::{any::Any, ops::Range, sync::Arc, time::Duration};

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    os::host::require_bytes,
    plan::{Extent, Plan},
    target::{GpuArch, Machine},
};

/// A CPU or a GPU that is open.
pub type Device = dyn Backend;

/// How long most devices must work before they have their full speed.
pub const WARM_UP: Duration = Duration::from_millis(100);

/// Memory, kernels and a clock on one kind of device. Work happens in the order asked for, but maybe later.
pub trait Backend: Send + Sync {
    /// The model of the processor or the card.
    fn name(&self) -> &str;

    /// What to compile for.
    fn machine(&self) -> Machine;

    /// The architecture of an NVIDIA card under CUDA.
    fn arch(&self) -> Option<GpuArch> {
        None
    }

    /// Whether the host's cores do its work, as they do for a CPU and for a software Vulkan device.
    fn is_host(&self) -> bool;

    /// Where its results may differ from the interpreter's under strict arithmetic.
    fn caveats(&self) -> &[String] {
        &[]
    }

    /// The bytes that can still be allocated.
    fn available_bytes(&self) -> Result<usize>;

    /// The size of the largest buffer that it allows.
    fn max_buffer_bytes(&self) -> usize {
        usize::MAX
    }

    /// A buffer of zeros that starts at a multiple of [`halocline_core::plan::ALIGNMENT`].
    fn allocate(&self, bytes: usize) -> Result<Buffer>;

    /// Lends `work` the address of so many aligned bytes, until the launches that it submits are done.
    fn with_scratch(&self, bytes: usize, work: &mut dyn FnMut(u64) -> Result<()>) -> Result<()> {
        work(self.allocate(bytes)?.address)
    }

    /// Stores the bytes that `fill` writes at `addresses`. Those that it leaves stay, or become zeros.
    ///
    /// # Safety
    /// The addresses must lie in one live buffer that nothing else is using.
    unsafe fn write(&self, addresses: Range<u64>, fill: &mut dyn FnMut(&mut [u8])) -> Result<()>;

    /// Shows `look` what `addresses` hold once the work before is done.
    ///
    /// # Safety
    /// They must lie in one live buffer that nothing else is writing.
    unsafe fn read(&self, addresses: Range<u64>, look: &mut dyn FnMut(&[u8])) -> Result<()>;

    /// Copies bytes within the device.
    ///
    /// # Safety
    /// Source and destination must lie in two buffers, which live until the copy is done.
    unsafe fn copy(&self, from: Range<u64>, to: u64) -> Result<()>;

    /// Readies the code of some plans, whose kernels are then numbered one plan after the other.
    fn load(&self, plans: &[&Plan]) -> Result<Kernels>;

    /// For each kernel, the registers of a thread plus the words that it spills, if the device tells.
    fn register_demands(&self, _: &Kernels) -> Option<Vec<i32>> {
        None
    }

    /// Runs a batch of launches in turn.
    ///
    /// # Safety
    /// They must be launches of the plans that `kernels` were loaded from, with the addresses of live
    /// buffers of the planned sizes that nothing else is using.
    unsafe fn submit(&self, kernels: &Kernels, batch: &Batch) -> Result<()>;

    /// Waits for all work, and reports what went wrong in it.
    fn synchronize(&self) -> Result<()>;

    /// The point in time after the work asked for so far.
    fn mark(&self) -> Result<Box<dyn Mark>>;

    /// The most launches that can wait for their turn while the device works.
    fn queue_depth(&self) -> usize {
        0
    }

    /// How long it must work before it has its full speed.
    fn warm_up(&self) -> Duration {
        WARM_UP
    }
}

/// A point in a device's work.
pub trait Mark: Any + Send {
    /// Whether [`Self::seconds_since`] can answer without waiting.
    fn is_reached(&self) -> bool;

    /// Waits for this point, and gives the seconds from an earlier one of the same device.
    fn seconds_since(&self, start: &dyn Mark) -> Result<f64>;
}

/// Memory on a device, which is freed with this.
pub struct Buffer {
    address: u64,
    bytes: usize,
    _allocation: Box<dyn Any + Send + Sync>,
}

/// Code that a backend has loaded, in a form that only that backend knows.
#[derive(Clone)]
pub struct Kernels(Arc<dyn Any + Send + Sync>);

/// Launches in a row, with every argument resolved to a word.
#[derive(Clone, Default)]
pub struct Batch {
    /// The kernel and the extent of each launch, and where its arguments lie in `words`.
    pub(crate) launches: Vec<(usize, Extent, Range<usize>)>,
    pub(crate) words: Vec<u64>,
}

impl Device {
    /// Refuses to go on unless the device has this much memory left.
    pub fn require_memory(&self, needed: usize) -> Result<()> {
        require_bytes(needed as u128, self.available_bytes()?, self.name())
    }

    /// A buffer of zeros that `fill` has then changed.
    pub fn upload(&self, bytes: usize, mut fill: impl FnMut(&mut [u8])) -> Result<Buffer> {
        let buffer = self.allocate(bytes)?;
        // SAFETY: the buffer is new.
        unsafe { self.write(buffer.addresses(), &mut fill) }.map(|()| buffer)
    }

    /// Shows `look` what one of its buffers holds once the work before is done.
    pub fn download(&self, buffer: &Buffer, mut look: impl FnMut(&[u8])) -> Result<()> {
        // SAFETY: the buffer is alive, and kernels write it only in the device's order.
        unsafe { self.read(buffer.addresses(), &mut look) }
    }

    /// Copies one of its buffers to another of the same size.
    pub fn copy_buffer(&self, from: &Buffer, to: &mut Buffer) -> Result<()> {
        assert_eq!(from.bytes, to.bytes, "a copy must fit its destination");
        // SAFETY: the buffers are distinct, and are freed only after the work that uses them.
        unsafe { self.copy(from.addresses(), to.address) }
    }

    /// A new buffer with the contents of one of its own.
    pub fn duplicate(&self, buffer: &Buffer) -> Result<Buffer> {
        let mut copy = self.allocate(buffer.bytes)?;
        self.copy_buffer(buffer, &mut copy).map(|()| copy)
    }
}

impl Buffer {
    pub(crate) fn new(address: u64, bytes: usize, allocation: impl Any + Send + Sync) -> Self {
        Self {
            address,
            bytes,
            _allocation: Box::new(allocation),
        }
    }

    /// What a kernel is passed for it.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The addresses of its bytes.
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address + self.bytes as u64
    }
}

impl Kernels {
    pub(crate) fn new(own: impl Any + Send + Sync) -> Self {
        Self(Arc::new(own))
    }

    /// The backend's own form of them.
    pub(crate) fn own<T: Any>(&self) -> Result<&T> {
        let foreign = || Diagnostic::new("the kernels were loaded on another kind of device");
        self.0.downcast_ref().ok_or_else(foreign)
    }
}

impl Batch {
    /// The kernel, the extent and the arguments of each launch.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (usize, Extent, &[u64])> + Clone {
        let launches = self.launches.iter();
        launches.map(|(kernel, extent, words)| (*kernel, *extent, &self.words[words.clone()]))
    }
}

/// `mark` as the type of mark that its device makes.
pub fn own_mark<T: Mark>(mark: &dyn Mark) -> Result<&T> {
    let foreign = || Diagnostic::new("the two marks are of different devices");
    (mark as &dyn Any).downcast_ref().ok_or_else(foreign)
}

/// Zeros on the host, on their way to or from a GPU's `addresses`.
pub fn staging(addresses: &Range<u64>) -> Result<Vec<u8>> {
    let bytes = (addresses.end - addresses.start) as usize;
    bytemuck::allocation::try_zeroed_vec(bytes)
        .map_err(|()| Diagnostic::new(format!("cannot allocate {bytes} bytes on the host")))
}
