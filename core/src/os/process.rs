//! This process: its user, its limits, and the files that its code comes from.

use std::{
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
};

use itertools::Itertools;

/// Whether a file belongs to this process's user, and nobody else may write it.
pub fn is_private(file: &Metadata) -> bool {
    // SAFETY: this call has no preconditions.
    file.uid() == unsafe { libc::geteuid() } && file.mode() & 0o022 == 0
}

/// The maximum file size in bytes, as set by `ulimit -f`. Writing past it would kill the process.
pub fn file_size_limit() -> u64 {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: the pointer is to a live `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &raw mut limit) };
    limit.rlim_cur
}

/// For each code address, a fingerprint (inode, size and change time) of the executable or library
/// mapped there, which changes when that file is rebuilt. Returns `None` if one of the files has
/// been replaced since it was loaded.
pub fn mapped_files<const N: usize>(addresses: [usize; N]) -> Option<Vec<String>> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    addresses
        .into_iter()
        .map(|address| file_behind(&maps, address))
        .collect()
}

fn file_behind(maps: &str, address: usize) -> Option<String> {
    let line = maps.lines().find(|line| {
        let ends = line.split(['-', ' ']).take(2);
        let ends = ends.flat_map(|end| usize::from_str_radix(end, 16));
        let range = ends.collect_tuple();
        range.is_some_and(|(start, end)| (start..end).contains(&address))
    })?;
    let file = fs::metadata(&line[line.find('/')?..]).ok()?;
    let (inode, bytes) = (file.ino(), file.len());
    let changed = (file.ctime(), file.ctime_nsec());
    Some(format!("{inode} {bytes} {changed:?}"))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_rebuilt_compiler_is_another() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let maps = format!("1000-2000 r-xp 0 08:01 7    {}", file.path().display());
        let before = file_behind(&maps, 0x1800).unwrap();
        file.write_all(b"new code").unwrap();
        assert_ne!(file_behind(&maps, 0x1800).unwrap(), before);
        assert_eq!(file_behind(&maps, 0x2000), None);
        assert_eq!(file_behind(&(maps + " (deleted)"), 0x1800), None);
    }
}
