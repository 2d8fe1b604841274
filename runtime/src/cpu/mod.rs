//! Runs kernels on the host: small work on the caller's thread, the rest on a pool of our own.

mod memory;
mod partition;
pub mod pool;

use std::{
    cell::Cell,
    mem::transmute,
    ops::Range,
    ptr, slice,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    os::{floats, host, stack},
    plan::{Code, Extent, Plan},
    target::Machine,
};
use rayon::prelude::*;

use self::{memory::Allocation, partition::share_out};
use crate::backend::{Backend, Batch, Buffer, Kernels, Mark, own_mark};

/// A plan of this many points is worth waking the pool for, however little each point computes.
const MANY_POINTS: i64 = 1 << 16;

/// So is a plan whose points times the bytes of its code reach this, such as physics on a few columns.
const MUCH_WORK: i64 = 1 << 29;

/// Any other plan moves to the pool once its launches have taken twice this long on one thread for about
/// [`SLOW_RUNS`] runs, or longer than this for more runs.
const SLOW_LAUNCH: Duration = Duration::from_micros(60);
const SLOW_RUNS: u64 = 3;

type Kernel = unsafe extern "C" fn(begin: u64, end: u64, arguments: *const u64);

/// Loads an object file into this process. It is given from outside, since it takes LLVM.
pub type Linker = fn(&[u8]) -> Result<Box<dyn Library>>;

/// An object file that has been loaded.
pub trait Library: Send + Sync {
    /// The address of a symbol, which is valid for as long as the library lives.
    fn address(&self, symbol: &str) -> Result<usize>;
}

/// The host's processor.
pub struct Cpu {
    name: String,
    linker: Linker,
}

#[derive(Default)]
struct Functions {
    /// Each kernel, with the position of its plan in `modules`.
    kernels: Vec<(Kernel, usize)>,
    modules: Vec<Module>,
}

/// The code of one plan.
struct Module {
    library: Box<dyn Library>,
    /// The nanoseconds by which its recent launches on one thread have exceeded [`SLOW_LAUNCH`].
    overtime: AtomicU64,
    /// The most that one launch adds to that, so that one preempted run does not decide.
    cap: u64,
}

impl Cpu {
    /// All cores that this process may use.
    pub fn new(linker: Linker) -> Self {
        Self {
            name: Self::describe(),
            linker,
        }
    }

    /// The model of the processor, and the number of threads.
    pub fn describe() -> String {
        let (model, threads) = (host::processor().unwrap_or("CPU".into()), pool::threads());
        format!(
            "{model} ({threads} thread{})",
            if threads == 1 { "" } else { "s" }
        )
    }
}

impl Module {
    fn new(plan: &Plan, linker: Linker) -> Result<Self> {
        let Code::Object(object) = &plan.code else {
            return Err(Diagnostic::new("the plan is not for the CPU"));
        };
        let cap = SLOW_LAUNCH.as_nanos() as u64 * plan.kernels.len() as u64;
        let is_large = plan.points >= MANY_POINTS || plan.points * object.len() as i64 >= MUCH_WORK;
        let overtime = AtomicU64::new(if is_large { SLOW_RUNS * cap } else { 0 });
        Ok(Self {
            library: linker(object)?,
            overtime,
            cap,
        })
    }

    fn wants_threads(&self) -> bool {
        self.overtime.load(Relaxed) >= SLOW_RUNS * self.cap
    }

    /// Counts a launch that took so long on one thread.
    fn observe(&self, elapsed: Duration) {
        let [elapsed, slow] = [elapsed, SLOW_LAUNCH].map(|time| time.as_nanos() as u64);
        let before = self.overtime.load(Relaxed);
        let after = (before + elapsed.min(slow + self.cap)).saturating_sub(slow);
        // Threads that share a small stencil then write nothing that the others read.
        if after != before {
            self.overtime.store(after, Relaxed);
        }
    }
}

impl Functions {
    /// Makes the launches from number `first` on. It moves to the pool for the first that wants threads,
    /// and stays there, unless `is_in_pool` already.
    ///
    /// # Safety
    /// As for [`Backend::submit`].
    unsafe fn run(&self, batch: &Batch, first: usize, is_in_pool: bool) -> Result<()> {
        for (number, (kernel, extent, words)) in batch.iter().enumerate().skip(first) {
            let Extent::Tasks { begin, end } = extent else {
                return Err(Diagnostic::new("the CPU cannot launch a grid"));
            };
            let (kernel, module) = self.kernels[kernel];
            let module = &self.modules[module];
            // SAFETY: the caller's promise, and the tasks of a parallel loop are independent.
            let run = |tasks: Range<u64>| unsafe { kernel(tasks.start, tasks.end, words.as_ptr()) };
            if begin >= end {
                continue;
            } else if !module.wants_threads() {
                let start = Instant::now();
                run(begin..end);
                module.observe(start.elapsed());
            } else if is_in_pool {
                share_out(begin..end, run);
            } else if let Some(pool) = pool::get() {
                // SAFETY: the caller's promise.
                return pool.install(|| unsafe { self.run(batch, number, true) });
            } else {
                run(begin..end);
            }
        }
        Ok(())
    }
}

/// # Safety
/// The addresses must be of one live allocation, which nothing else uses while the slice lives.
unsafe fn bytes_mut<'b>(addresses: Range<u64>) -> &'b mut [u8] {
    let first = ptr::with_exposed_provenance_mut(addresses.start as usize);
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts_mut(first, (addresses.end - addresses.start) as usize) }
}

/// # Safety
/// The addresses must be of one live allocation, which nothing writes while the slice lives.
unsafe fn bytes<'b>(addresses: Range<u64>) -> &'b [u8] {
    let first = ptr::with_exposed_provenance(addresses.start as usize);
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts(first, (addresses.end - addresses.start) as usize) }
}

impl Backend for Cpu {
    fn name(&self) -> &str {
        &self.name
    }

    fn machine(&self) -> Machine {
        Machine::Cpu
    }

    fn is_host(&self) -> bool {
        true
    }

    fn available_bytes(&self) -> Result<usize> {
        Ok(host::share_of_memory())
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        Allocation::zeros(bytes).map(|own| Buffer::new(own.address, bytes, own))
    }

    /// Each thread keeps its scratch memory, which grows to the most that any of its calls has needed.
    fn with_scratch(&self, bytes: usize, work: &mut dyn FnMut(u64) -> Result<()>) -> Result<()> {
        thread_local!(static KEPT: Cell<Option<Allocation>> = const { Cell::new(None) });
        if bytes == 0 {
            return work(0);
        }
        // A thread that is ending may have dropped its own already.
        let kept = KEPT
            .try_with(Cell::take)
            .ok()
            .flatten()
            .filter(|own| own.length >= bytes);
        let scratch = kept.map_or_else(|| Allocation::zeros(bytes), Ok)?;
        let outcome = work(scratch.address);
        let _ = KEPT.try_with(|kept| kept.set(Some(scratch)));
        outcome
    }

    unsafe fn write(&self, addresses: Range<u64>, fill: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        // SAFETY: the caller's promise.
        let bytes = unsafe { bytes_mut(addresses) };
        memory::touch_first(bytes);
        fill(bytes);
        Ok(())
    }

    unsafe fn read(&self, addresses: Range<u64>, look: &mut dyn FnMut(&[u8])) -> Result<()> {
        // SAFETY: the caller's promise.
        look(unsafe { bytes(addresses) });
        Ok(())
    }

    unsafe fn copy(&self, from: Range<u64>, to: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        let (to, from) = unsafe { (bytes_mut(to..to + (from.end - from.start)), bytes(from)) };
        match (from.len() >= memory::LARGE_BYTES)
            .then(pool::get)
            .flatten()
        {
            Some(pool) => pool.install(|| {
                let chunk = from.len().div_ceil(pool.current_num_threads());
                let pairs = to.par_chunks_mut(chunk).zip(from.par_chunks(chunk));
                pairs.for_each(|(to, from)| to.copy_from_slice(from));
            }),
            None => to.copy_from_slice(from),
        }
        Ok(())
    }

    fn load(&self, plans: &[&Plan]) -> Result<Kernels> {
        let mut functions = Functions::default();
        for (number, plan) in plans.iter().enumerate() {
            let module = Module::new(plan, self.linker)?;
            for name in &plan.kernels {
                let address = module.library.address(name)?;
                // SAFETY: every kernel of an object file has this type.
                functions
                    .kernels
                    .push((unsafe { transmute::<usize, Kernel>(address) }, number));
            }
            functions.modules.push(module);
        }
        Ok(Kernels::new(functions))
    }

    unsafe fn submit(&self, kernels: &Kernels, batch: &Batch) -> Result<()> {
        let (functions, _floats) = (kernels.own::<Functions>()?, floats::Standard::enter());
        // SAFETY: the caller's promise.
        stack::with_room(|| unsafe { functions.run(batch, 0, false) })
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    fn mark(&self) -> Result<Box<dyn Mark>> {
        Ok(Box::new(Instant::now()))
    }
}

impl Mark for Instant {
    fn is_reached(&self) -> bool {
        true
    }

    fn seconds_since(&self, start: &dyn Mark) -> Result<f64> {
        Ok(self.duration_since(*own_mark(start)?).as_secs_f64())
    }
}
