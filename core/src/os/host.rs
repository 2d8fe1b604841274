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

/// The words of an affinity mask: room for 8,192 cores, the most that Linux has.
const MASK_WORDS: usize = 128;

/// The ranks of the job on this host.
static RANKS: AtomicUsize = AtomicUsize::new(1);

/// The files of the memory controller, in one version of control groups.
struct Controller {
    /// Its name in `/proc/self/cgroup`, which is also its folder under the root.
    name: &'static str,
    limit: &'static str,
    /// The line of `memory.stat` with the bytes in use. Cached files do not count, since they give way.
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

/// The model of the processor.
pub fn processor() -> Option<String> {
    figure("/proc/cpuinfo", "model name")
}

/// The name of this host, or nothing if the system does not tell.
pub fn name() -> Vec<u8> {
    fs::read("/proc/sys/kernel/hostname").unwrap_or_default()
}

/// The size of a core's L2 cache, if the C library knows it.
pub fn core_cache_bytes() -> Option<usize> {
    // SAFETY: this call has no conditions.
    let bytes = unsafe { libc::sysconf(libc::_SC_LEVEL2_CACHE_SIZE) };
    (bytes > 0).then_some(bytes as usize)
}

/// The value on the first line `key: value` of a file.
fn figure(path: &str, key: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let mut entries = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = entries.find(|(name, _)| name.trim() == key)?;
    Some(value.trim().to_owned())
}

/// The bytes on a line `key: N kB` of a file.
fn bytes(path: &str, key: &str) -> Option<usize> {
    Some(
        figure(path, key)?
            .strip_suffix(" kB")?
            .parse::<usize>()
            .ok()?
            * 1024,
    )
}

/// The bytes that this process can still allocate, if the other ranks take no more.
pub fn available_bytes() -> usize {
    room_of_job().min(room_in_address_space())
}

/// This rank's share of what is left. The ranks all ask before any has taken its own.
pub fn share_of_memory() -> usize {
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

/// What `ulimit -v` leaves.
fn room_in_address_space() -> usize {
    let mut limit = libc::rlimit {
        rlim_cur: libc::RLIM_INFINITY,
        rlim_max: 0,
    };
    // SAFETY: the pointer is to a live `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &raw mut limit) };
    (limit.rlim_cur as usize).saturating_sub(bytes("/proc/self/status", "VmSize").unwrap_or(0))
}

/// Notes how many ranks of the job are on this host.
pub fn share_memory_among(ranks: usize) {
    RANKS.store(ranks, Relaxed);
}

/// The bytes that the tightest limit leaves, of the control groups that `groups` lists and their
/// ancestors. Slurm puts the limit on the job, some levels above the task.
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
    /// The bytes that the limit of one group leaves, if it has one.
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

/// Refuses to go on unless `available` bytes, those of the device of this `name`, are enough.
pub fn require_bytes(needed: u128, available: usize, name: &str) -> Result<()> {
    if needed <= available as u128 {
        return Ok(());
    }
    let message = format!("{needed} bytes of memory are needed, but {name} has {available} free");
    Err(Diagnostic::new(message).note("use a smaller domain, or f32"))
}

/// Refuses to go on unless the host has this much memory left. The system grants more than it has,
/// and kills the process that uses it.
pub fn require_host_memory(needed: u128) -> Result<()> {
    /// Less than this is not worth the time that it takes to ask.
    const LARGE_BYTES: u128 = 64 << 20;
    match needed > LARGE_BYTES {
        true => require_bytes(needed, available_bytes(), "the host"),
        false => Ok(()),
    }
}

/// The cores that this process may run on, one bit each.
pub fn affinity() -> [u64; MASK_WORDS] {
    let mut mask = [0; MASK_WORDS];
    // SAFETY: the mask has this size.
    unsafe { libc::sched_getaffinity(0, size_of_val(&mask), mask.as_mut_ptr().cast()) };
    mask
}

/// The cores' worth of time that a control group allows, if that is less than the affinity does.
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

/// The threads for a rank with the affinity `own`, among `all` of its host. Each core is divided
/// among the ranks that may run on it, and a `quota` among them all.
pub fn share_of_cores(own: &[u64], all: &[&[u64]], quota: Option<usize>) -> usize {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_divide_the_cores_that_the_job_has() {
        let (eight, low, high): (&[u64], &[u64], &[u64]) = (&[0xff00], &[0x0f], &[0xf0]);
        assert_eq!(share_of_cores(eight, &[eight; 4], None), 2);
        assert_eq!(share_of_cores(low, &[low, high], None), 4);
        assert_eq!(share_of_cores(low, &[low, low, high], None), 2);
        assert_eq!(share_of_cores(eight, &[eight; 2], Some(6)), 3);
        assert_eq!(share_of_cores(low, &[low; 9], None), 1);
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
