//! Launches on the host: small work on the caller's thread, the rest on a pool of our own.

use std::{
    env, process,
    sync::{
        Mutex,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    os::{floats::Standard, stack},
    plan::Plan,
};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::runtime::{cpu, cpu::Buffer};

/// Launches of so many points are worth waking the pool for, however little each computes.
const MANY_POINTS: i64 = 1 << 16;

/// So are those that have taken so long on one thread, so many times in a row.
const LONG: Duration = Duration::from_micros(60);
const LONG_RUNS: u32 = 3;

const MAX_THREADS: usize = 1024;

pub struct Kernels {
    pub code: cpu::Kernels,
    launches: u32,
    /// How many of the latest runs took long.
    long_runs: AtomicU32,
}

/// Memory for temporaries. It grows to the most that any call has needed.
#[derive(Default)]
pub struct Arena(Option<Buffer>);

impl Kernels {
    pub fn load(plan: &Plan) -> Result<Self> {
        // A kernel that is launched many times may do only a level each time.
        let (kernels, launches) = (plan.kernels.len() as i64, plan.launches.len().max(1) as i64);
        let points = plan.signature.domain.into_iter();
        let is_large = points.fold(kernels, i64::saturating_mul) / launches >= MANY_POINTS;
        Ok(Self {
            code: cpu::Kernels::load(plan)?,
            launches: launches as u32,
            long_runs: AtomicU32::new(if is_large { LONG_RUNS } else { 0 }),
        })
    }

    /// Runs `launches` where that is quickest, and tells it how many threads it has.
    pub fn on_threads(&self, launches: impl FnOnce(usize) -> Result<()> + Send) -> Result<()> {
        // The threads of a new pool inherit it.
        let _floats = Standard::enter();
        let long_runs = self.long_runs.load(Relaxed);
        if long_runs >= LONG_RUNS {
            return match pool() {
                Some(pool) => pool.install(|| launches(pool.current_num_threads())),
                None => stack::with_room(|| launches(1)),
            };
        }
        let start = Instant::now();
        stack::with_room(|| launches(1))?;
        let is_long = start.elapsed() > LONG * self.launches;
        if is_long || long_runs > 0 {
            let in_a_row = if is_long { long_runs + 1 } else { 0 };
            self.long_runs.store(in_a_row, Relaxed);
        }
        Ok(())
    }
}

impl Arena {
    /// The address of at least so many aligned bytes.
    pub fn reserve(&mut self, bytes: usize) -> Result<u64> {
        if self.0.as_ref().map_or(0, |held| held.bytes().len()) < bytes {
            self.0 = None;
            self.0 = Some(Buffer::zeros(bytes)?);
        }
        Ok(self.0.as_ref().map_or(0, Buffer::address))
    }
}

/// Works in a pool with as many threads as large launches have.
pub fn on_all_threads<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T> {
    if let Some(pool) = pool() {
        return Ok(pool.install(work));
    }
    let single = ThreadPoolBuilder::new().num_threads(1).build();
    let single = single.map_err(|why| Diagnostic::new(format!("cannot start a thread: {why}")))?;
    Ok(single.install(work))
}

/// The pool of this process, if it is to have more than one thread and can start them.
///
/// Threads do not survive `fork`, so a child makes its own, and must never drop its parent's.
fn pool() -> Option<&'static ThreadPool> {
    static POOL: Mutex<Option<(u32, Option<&'static ThreadPool>)>> = Mutex::new(None);
    let process = process::id();
    let mut known = POOL.lock().ok()?;
    if let Some((_, pool)) = known.filter(|&(owner, _)| owner == process) {
        return pool;
    }
    let threads = thread_count();
    let builder = ThreadPoolBuilder::new().stack_size(stack::THREAD_BYTES);
    let pool = (threads > 1).then(|| builder.num_threads(threads).build().ok());
    let pool = pool.flatten().map(|pool| &*Box::leak(Box::new(pool)));
    *known = Some((process, pool));
    pool
}

/// As in `library/runtime/helpers.c`. OpenMP's variable says how many cores a model's rank has.
fn thread_count() -> usize {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let shared = || setting("OMP_NUM_THREADS").map_or(cores, |openmp| openmp.min(cores));
    setting("RAYON_NUM_THREADS").unwrap_or_else(shared)
}

/// The number with which a variable begins, unless that is 0.
fn setting(variable: &str) -> Option<usize> {
    let text = env::var(variable).ok()?;
    let digits = text.chars().map_while(|letter| letter.to_digit(10));
    let number = digits.fold(0, |all, digit| (10 * all + digit as usize).min(MAX_THREADS));
    (number > 0).then_some(number)
}
