//! The threads that run kernels, and the one rule for how many there are.

use std::{
    env, process,
    sync::{Mutex, OnceLock},
    thread,
};

use halocline_core::os::{floats, stack};
use rayon::{ThreadPool, ThreadPoolBuilder};

const MAX_THREADS: usize = 1024;

/// This rank's share of the cores, where several ranks run on one host.
static SHARE: OnceLock<usize> = OnceLock::new();

/// The threads of a large launch: `RAYON_NUM_THREADS`, or else this process's cores, up to
/// `OMP_NUM_THREADS`, which says how many a model's rank has. `c/helpers.c` has the same rule.
pub fn threads() -> usize {
    let all = || thread::available_parallelism().map_or(1, usize::from);
    let cores = || SHARE.get().copied().unwrap_or_else(all);
    let allowed = || setting("OMP_NUM_THREADS").map_or_else(cores, |openmp| openmp.min(cores()));
    setting("RAYON_NUM_THREADS").unwrap_or_else(allowed)
}

/// Leaves this process only so many cores, for kernels and for the rest of its parallel work.
pub(crate) fn limit_to(cores: usize) {
    let _ = SHARE.set(cores);
    // A program that calls us may have made the global pool, and then knows best.
    let _ = ThreadPoolBuilder::new()
        .num_threads(threads())
        .build_global();
}

/// The pool of this process, if it is to have more than one thread and can start them.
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

/// The number with which a variable begins, unless that is 0.
fn setting(variable: &str) -> Option<usize> {
    let text = env::var(variable).ok()?;
    let digits = text.chars().map_while(|letter| letter.to_digit(10));
    let number = digits.fold(0, |all, digit| (10 * all + digit as usize).min(MAX_THREADS));
    (number > 0).then_some(number)
}
