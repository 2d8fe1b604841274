//! Shares a range of tasks among the threads of the current pool.
//!
//! Tasks are numbered in the order of memory, and thread `t` always begins with the `t`-th part of them.
//! So it finds its data in its own cache and on its own NUMA node, from kernel to kernel. A thread that
//! has finished helps the others, since branches make some parts slower.

use std::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use itertools::Itertools;
use rayon::prelude::*;

/// The shares of each thread's part. A thread that falls behind holds the others up by one at most.
const SHARES_PER_THREAD: u64 = 8;

/// The shares of one part that have been taken, in a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Taken(AtomicU64);

/// Calls `run` on ranges that together hold each of `tasks` once, and waits for all calls to end.
pub(super) fn share_out(tasks: Range<u64>, run: impl Fn(Range<u64>) + Sync) {
    let threads = rayon::current_num_threads();
    let (count, shares) = (
        u128::from(tasks.end - tasks.start),
        threads as u64 * SHARES_PER_THREAD,
    );
    let start = |share: u64| tasks.start + (count * u128::from(share) / u128::from(shares)) as u64;
    let parts = (0..threads).map(|_| Taken::default()).collect_vec();
    // Unlike a broadcast, this does not wait for a thread that is busy elsewhere.
    (0..threads).into_par_iter().with_max_len(1).for_each(|_| {
        let thread = rayon::current_thread_index().unwrap_or(0);
        for part in (0..threads).map(|distance| (thread + distance) % threads) {
            let take = |taken| (taken < SHARES_PER_THREAD).then_some(taken + 1);
            while let Ok(taken) = parts[part].0.fetch_update(Relaxed, Relaxed, take) {
                let share = part as u64 * SHARES_PER_THREAD + taken;
                let own = start(share)..start(share + 1);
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
            pool.install(|| share_out(tasks.clone(), |own| seen.lock().unwrap().extend(own)));
            let seen = seen.into_inner().unwrap().into_iter().sorted();
            assert!(seen.eq(tasks));
        }
    }
}
