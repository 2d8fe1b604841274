//! Distributes a range of tasks over the threads of the current pool, with work stealing.
//!
//! Tasks are numbered in memory order, and thread `t` always starts with the `t`-th part of the
//! range. From one kernel to the next, it therefore finds its data in its own cache and on its own
//! NUMA node. A thread that finishes early steals from the others, since branches make some parts
//! slower.

use std::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use itertools::Itertools;
use rayon::prelude::*;

/// The number of chunks in each thread's part of the tasks. Idle threads steal whole chunks, so a
/// slow thread delays the launch by one chunk at most.
const CHUNKS_PER_THREAD: u64 = 8;

/// The number of chunks claimed from one thread's part. It fills a cache line, to avoid false
/// sharing.
#[derive(Default)]
#[repr(align(128))]
struct Taken(AtomicU64);

/// Calls `run` in parallel on disjoint ranges that cover `tasks`, and waits for all the calls.
pub(super) fn distribute(tasks: Range<u64>, run: impl Fn(Range<u64>) + Sync) {
    let threads = rayon::current_num_threads();
    let (count, chunks) = (
        u128::from(tasks.end - tasks.start),
        threads as u64 * CHUNKS_PER_THREAD,
    );
    let start = |chunk: u64| tasks.start + (count * u128::from(chunk) / u128::from(chunks)) as u64;
    let parts = (0..threads).map(|_| Taken::default()).collect_vec();
    // Unlike `rayon::broadcast`, a parallel iterator does not wait for a thread that is busy with
    // other work.
    (0..threads).into_par_iter().with_max_len(1).for_each(|_| {
        let thread = rayon::current_thread_index().unwrap_or(0);
        for part in (0..threads).map(|distance| (thread + distance) % threads) {
            let take = |taken| (taken < CHUNKS_PER_THREAD).then_some(taken + 1);
            while let Ok(taken) = parts[part].0.fetch_update(Relaxed, Relaxed, take) {
                let chunk = part as u64 * CHUNKS_PER_THREAD + taken;
                let own = start(chunk)..start(chunk + 1);
                if !own.is_empty() {
                    run(own);
                }
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    #[test]
    fn every_task_runs_once() {
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(3)
            .build()
            .unwrap();
        for tasks in [5..5, 5..6, 2..25, 7..1000] {
            let seen = Mutex::new(Vec::new());
            pool.install(|| distribute(tasks.clone(), |own| seen.lock().unwrap().extend(own)));
            let seen = seen.into_inner().unwrap().into_iter().sorted();
            assert!(seen.eq(tasks));
        }
    }
}
