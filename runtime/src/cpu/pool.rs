//! The thread pool that runs CPU kernels, and the rule that sets its size.

use std::{
    env, process,
    sync::{Mutex, OnceLock},
    thread,
};

use halocline_core::os::{floats, stack};
use rayon::{ThreadPool, ThreadPoolBuilder};

const MAX_THREADS: usize = 1024;

/// The number of cores allotted to this process, when several MPI ranks run on one host.
static RANK_CORES: OnceLock<usize> = OnceLock::new();

/// The number of threads in the pool: `RAYON_NUM_THREADS` if set, or else this process's cores,
/// capped by `OMP_NUM_THREADS`, which is how a model limits each rank. `c/helpers.c` has the same
/// rule.
pub fn threads() -> usize {
    let all = || thread::available_parallelism().map_or(1, usize::from);
    let cores = || RANK_CORES.get().copied().unwrap_or_else(all);
    let allowed = || setting("OMP_NUM_THREADS").map_or_else(cores, |openmp| openmp.min(cores()));
    setting("RAYON_NUM_THREADS").unwrap_or_else(allowed)
}

/// Limits this process to `cores` cores, both for kernels and for Rayon's global pool.
pub(crate) fn limit_to(cores: usize) {
    let _ = RANK_CORES.set(cores);
    // This fails if the host program has already built the global pool, whose size then stands.
    let _ = ThreadPoolBuilder::new()
        .num_threads(threads())
        .build_global();
}

/// This process's thread pool, created on first use. Returns `None` if only one thread is wanted,
/// or if threads cannot be started.
///
/// Threads do not survive `fork`, so a child makes its own, and must never drop its parent's.
pub(super) fn get() -> Option<&'static ThreadPool> {
    static POOL: Mutex<Option<(u32, Option<&'static ThreadPool>)>> = Mutex::new(None);
    let process = process::id();
    let mut known = POOL.lock().ok()?;
    if let Some((_, pool)) = known.filter(|&(owner, _)| owner == process) {
        return pool;
    }
    // New threads inherit the floating-point environment.
    let (threads, _floats) = (threads(), floats::Standard::enter());
    let builder = ThreadPoolBuilder::new().stack_size(stack::THREAD_BYTES);
    let pool = (threads > 1).then(|| builder.num_threads(threads).build().ok());
    let pool = pool.flatten().map(|pool| &*Box::leak(Box::new(pool)));
    *known = Some((process, pool));
    pool
}

/// The leading integer of an environment variable, capped at [`MAX_THREADS`]. Returns `None` if it
/// is missing or 0.
fn setting(variable: &str) -> Option<usize> {
    let text = env::var(variable).ok()?;
    let digits = text.chars().map_while(|letter| letter.to_digit(10));
    let number = digits.fold(0, |all, digit| (10 * all + digit as usize).min(MAX_THREADS));
    (number > 0).then_some(number)
}
