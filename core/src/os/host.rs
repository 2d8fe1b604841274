//! The cores and the memory of the host that this process may use. Under a batch system or in a
//! container, those are the job's and not the node's.

use std::{
    fs,
    path::Path,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
};

use itertools::Itertools;

use crate::diagnostic::{Diagnostic, Result};

/// The size of an ordinary page of memory.
pub const PAGE_BYTES: usize = 4096;

/// The number of 64-bit words in a CPU affinity mask: enough for Linux's maximum of 8,192 cores.
const MASK_WORDS: usize = 128;

/// The number of the job's MPI ranks that run on this host.
static RANKS: AtomicUsize = AtomicUsize::new(1);

/// The file names of the cgroup memory controller, which differ between cgroup v1 and v2.
struct Controller {
    /// The controller's name in `/proc/self/cgroup`, which is also its folder under the cgroup
    /// root. It is empty in v2.
    name: &'static str,
    limit: &'static str,
    /// The prefix of the line in `memory.stat` that gives the bytes in use. The page cache does not
    /// count, since the kernel can reclaim it.
    used: &'static str,
}

const CONTROLLERS: [Controller; 2] = [
    Controller {
        name: "",
        limit: "memory.max",
        used: "anon ",
    },
    Controller {
        name: "memory",
        limit: "memory.limit_in_bytes",
        used: "total_rss ",
    },
];

/// The processor's model name, from `/proc/cpuinfo`.
pub fn processor() -> Option<String> {
    figure("/proc/cpuinfo", "model name")
}

/// The host name, or an empty string if it cannot be read.
pub fn name() -> Vec<u8> {
    fs::read("/proc/sys/kernel/hostname").unwrap_or_default()
}

/// The size in bytes of one core's L2 cache, if the C library knows it.
pub fn core_cache_bytes() -> Option<usize> {
    // SAFETY: this call has no preconditions.
    let bytes = unsafe { libc::sysconf(libc::_SC_LEVEL2_CACHE_SIZE) };
    (bytes > 0).then_some(bytes as usize)
}

/// The value for `key` in a file of `key: value` lines, such as `/proc/cpuinfo`.
fn figure(path: &str, key: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let mut entries = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = entries.find(|(name, _)| name.trim() == key)?;
    Some(value.trim().to_owned())
}

/// The value of a file's line `key: N kB`, converted to bytes.
fn bytes(path: &str, key: &str) -> Option<usize> {
    Some(
        figure(path, key)?
            .strip_suffix(" kB")?
            .parse::<usize>()
            .ok()?
            * 1024,
    )
}

/// The bytes that this process can still allocate, assuming that other ranks allocate no more.
pub fn available_bytes() -> usize {
    room_of_job().min(room_in_address_space())
}

/// The bytes that this rank may allocate: the job's free memory, divided equally among the ranks on
/// this host. It assumes that all ranks ask before any of them has allocated.
pub fn memory_per_rank() -> usize {
    (room_of_job() / RANKS.load(Relaxed)).min(room_in_address_space())
}

fn room_of_job() -> usize {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = [
        bytes("/proc/meminfo", "MemAvailable"),
        room_in_groups(Path::new("/sys/fs/cgroup"), &groups),
    ];
    limits
        .into_iter()
        .flatten()
        .fold(isize::MAX as usize, usize::min)
}

/// The bytes of address space still available under `ulimit -v`.
fn room_in_address_space() -> usize {
    let mut limit = libc::rlimit {
        rlim_cur: libc::RLIM_INFINITY,
        rlim_max: 0,
    };
    // SAFETY: the pointer is to a live `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &raw mut limit) };
    (limit.rlim_cur as usize).saturating_sub(bytes("/proc/self/status", "VmSize").unwrap_or(0))
}

/// Records how many of the job's MPI ranks run on this host, for [`memory_per_rank`].
pub fn set_local_ranks(ranks: usize) {
    RANKS.store(ranks, Relaxed);
}

/// The free bytes under the tightest memory limit among the cgroups in `groups` (the text of
/// `/proc/self/cgroup`) and their ancestors. Ancestors matter because Slurm puts the limit on the
/// job's group, several levels above the task's.
fn room_in_groups(root: &Path, groups: &str) -> Option<usize> {
    let room_under = |line: &str| {
        let (names, group) = line.split_once(':')?.1.split_once(':')?;
        let is_named = |each: &&Controller| names.split(',').any(|name| name == each.name);
        let controller = CONTROLLERS.iter().find(is_named)?;
        let lineage = Path::new(group.trim_start_matches('/')).ancestors();
        let folders = lineage.map(|group| root.join(controller.name).join(group));
        folders.filter_map(|folder| controller.room(&folder)).min()
    };
    groups.lines().filter_map(room_under).min()
}

impl Controller {
    /// The free bytes under one cgroup's memory limit, or `None` if it has no limit.
    fn room(&self, group: &Path) -> Option<usize> {
        let read = |name| fs::read_to_string(group.join(name)).ok();
        let limit: usize = read(self.limit)?.trim().parse().ok()?;
        let figures = read("memory.stat")?;
        let used = figures
            .lines()
            .find_map(|line| line.strip_prefix(self.used))?;
        Some(limit.saturating_sub(used.parse().ok()?))
    }
}

/// Fails with an out-of-memory error if `needed` exceeds the `available` bytes of the device called
/// `name`.
pub fn require_bytes(needed: u128, available: usize, name: &str) -> Result<()> {
    if needed <= available as u128 {
        return Ok(());
    }
    let message = format!("{needed} bytes of memory are needed, but {name} has {available} free");
    Err(Diagnostic::new(message).note("use a smaller domain, or f32"))
}

/// Fails unless the host has `needed` bytes free. Linux overcommits memory, so an allocation that
/// is too large may succeed, and the process be killed when it uses it.
pub fn require_host_memory(needed: u128) -> Result<()> {
    /// Requests up to this size skip the check, which has to read several files.
    const LARGE_BYTES: u128 = 64 << 20;
    match needed > LARGE_BYTES {
        true => require_bytes(needed, available_bytes(), "the host"),
        false => Ok(()),
    }
}

/// The CPU affinity mask: one bit for each core that this process may run on.
pub fn affinity() -> [u64; MASK_WORDS] {
    let mut mask = [0; MASK_WORDS];
    // SAFETY: the mask has this size.
    unsafe { libc::sched_getaffinity(0, size_of_val(&mask), mask.as_mut_ptr().cast()) };
    mask
}

/// The cgroup's CPU quota in cores, if it is lower than the number of cores in the affinity mask.
pub fn core_quota() -> Option<usize> {
    let allowed = thread::available_parallelism().ok()?.get();
    (allowed < cores(&affinity()).count()).then_some(allowed)
}

fn has_core(mask: &[u64], core: usize) -> bool {
    mask[core / 64] >> (core % 64) & 1 == 1
}

fn cores(mask: &[u64]) -> impl Iterator<Item = usize> {
    (0..64 * mask.len()).filter(|&core| has_core(mask, core))
}

/// The number of threads for a rank with the affinity mask `own`, given the masks of `all` ranks on
/// its host. Each core is divided among the ranks that may run on it, and a cgroup `quota` is
/// divided equally among all ranks.
pub fn threads_per_rank(own: &[u64], all: &[&[u64]], quota: Option<usize>) -> usize {
    let sharers = |core| all.iter().filter(|mask| has_core(mask, core)).count();
    let by_sharers = cores(own).map(sharers).counts();
    let share: usize = by_sharers
        .into_iter()
        .map(|(sharers, cores)| cores / sharers)
        .sum();
    quota
        .map_or(share, |quota| share.min(quota / all.len()))
        .max(1)
}

/// Asks the system to back the whole pages of `memory` with huge pages, which spare TLB misses.
pub fn prefer_huge_pages(memory: &mut [u8]) {
    let skipped = memory.as_ptr().align_offset(PAGE_BYTES).min(memory.len());
    let pages = &mut memory[skipped..];
    let bytes = pages.len() / PAGE_BYTES * PAGE_BYTES;
    // SAFETY: the pages lie within `memory`, and this advice does not change their contents.
    unsafe { libc::madvise(pages.as_mut_ptr().cast(), bytes, libc::MADV_HUGEPAGE) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_divide_the_cores_that_the_job_has() {
        let (eight, low, high): (&[u64], &[u64], &[u64]) = (&[0xff00], &[0x0f], &[0xf0]);
        assert_eq!(threads_per_rank(eight, &[eight; 4], None), 2);
        assert_eq!(threads_per_rank(low, &[low, high], None), 4);
        assert_eq!(threads_per_rank(low, &[low, low, high], None), 2);
        assert_eq!(threads_per_rank(eight, &[eight; 2], Some(6)), 3);
        assert_eq!(threads_per_rank(low, &[low; 9], None), 1);
    }

    #[test]
    fn the_limit_of_a_job_binds_its_tasks() {
        let root = tempfile::tempdir().unwrap();
        for (group, file, limit, used) in [
            ("job", "memory.max", "1000", "anon 300"),
            ("job/task", "memory.max", "max", "anon 100"),
            (
                "memory/job",
                "memory.limit_in_bytes",
                "900",
                "total_rss 400",
            ),
        ] {
            let group = root.path().join(group);
            fs::create_dir_all(&group).unwrap();
            fs::write(group.join(file), limit).unwrap();
            fs::write(group.join("memory.stat"), used).unwrap();
        }
        let room = |groups| room_in_groups(root.path(), groups);
        assert_eq!(room("0::/job/task"), Some(700));
        assert_eq!(room("5:cpu:/\n4:memory:/job/task"), Some(500));
        assert_eq!(room("0::/other"), None);
    }
}
