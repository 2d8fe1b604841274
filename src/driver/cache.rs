//! Plans on disk, so that a program is compiled once. Whatever goes wrong here is a miss.

use std::{
    env, fmt,
    fs::{self, DirBuilder, File},
    io::{self, Read, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::LazyLock,
    time::SystemTime,
};

use halocline_core::{
    diagnostic::Result,
    os::process::{file_size_limit, is_private, mapped_files},
};
use inkwell::llvm_sys::core::LLVMContextCreate;
use itertools::Itertools;
use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

/// What trimming leaves of the plans together. No single one gets more than a sixteenth.
const CAPACITY_BYTES: u64 = 256 << 20;

/// What a file counts as at least, which bounds the time to list them all.
const LEAST_BYTES: u64 = 64 << 10;

/// The folder is trimmed about once for each such part of its capacity that is written.
const TRIMS_PER_CAPACITY: u64 = 16;

/// The ending of entries and of their drafts. No other file is ever removed.
const SUFFIX: &str = ".plan";

/// The files of this compiler and of its LLVM, which may be one. Without them nothing is kept.
static BUILD: LazyLock<Option<Vec<String>>> = LazyLock::new(|| {
    mapped_files([folder as *const (), LLVMContextCreate as *const ()].map(<*const ()>::addr))
});

/// A SHA-256 of all that something depends on. It displays as the name of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, serde::Deserialize)]
pub(crate) struct Key([u8; 32]);

/// A folder of plans. Each file is a checksum of its key and its text, and then that text.
pub(crate) struct Cache {
    folder: PathBuf,
    capacity: u64,
}

impl Key {
    pub fn of(parts: &impl Serialize) -> Self {
        let text = serde_json::to_vec(parts).expect("it is plain data");
        Self(Sha256::digest(text).into())
    }

    /// Whether it is among `some` of `all` equal shares of the keys.
    fn is_among(self, some: u64, all: u64) -> bool {
        bytemuck::pod_read_unaligned::<u64>(&self.0[..8]) % all < some
    }

    fn checksum(self, text: &[u8]) -> [u8; 32] {
        let hash = Sha256::new().chain_update(self.0).chain_update(text);
        hash.finalize().into()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:02x}", self.0.iter().format(""))
    }
}

/// The cache's folder for one kind of thing, made if need be. There is none if the cache is off,
/// or if anyone else could put files there.
pub(crate) fn folder(kind: &str) -> Option<PathBuf> {
    let path = |variable| env::var_os(variable).filter(|value| !value.is_empty());
    let absolute = |variable| {
        path(variable)
            .map(PathBuf::from)
            .filter(|p| p.is_absolute())
    };
    let root = match path("HALOCLINE_CACHE") {
        Some(word) if word == "off" => return None,
        Some(root) => root.into(),
        None => absolute("XDG_CACHE_HOME")
            .or_else(|| Some(absolute("HOME")?.join(".cache")))?
            .join("halocline"),
    };
    let folder = root.join(kind);
    let made = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder);
    let found = made.and_then(|()| folder.metadata()).ok()?;
    is_private(&found).then_some(folder)
}

impl Cache {
    /// The user's, unless there can be none.
    pub fn open() -> Option<Self> {
        BUILD.as_ref()?;
        Some(Self {
            folder: folder("plans")?,
            capacity: CAPACITY_BYTES,
        })
    }

    /// What this build has kept under `key`; or else what `compile` gives, which it keeps.
    pub fn get_or<T>(&self, key: Key, compile: impl FnOnce() -> Result<T>) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
    {
        let key = Key::of(&(key, &*BUILD));
        let path = self.folder.join(format!("{key}{SUFFIX}"));
        if let Some(plan) = read(&path, key) {
            return Ok(plan);
        }
        let plan = compile()?;
        let _ = self.write(&path, key, &plan);
        Ok(plan)
    }

    /// Readers see an entry whole or not at all. After a crash the checksum tells.
    fn write(&self, path: &Path, key: Key, plan: &impl Serialize) -> io::Result<()> {
        let text = serde_json::to_vec(plan)?;
        let entry = [&key.checksum(&text)[..], &text].concat();
        if entry.len() as u64 > (self.capacity / 16).min(file_size_limit()) {
            return Ok(());
        }
        let mut draft = tempfile::NamedTempFile::with_suffix_in(SUFFIX, &self.folder)?;
        draft.write_all(&entry)?;
        draft.persist(path)?;
        // Trimming asks the file system about every entry, which takes seconds on a parallel one. So
        // the keys draw lots for it, by the size of their entries, and processes need share no count.
        let bytes = (entry.len() as u64).max(LEAST_BYTES);
        match key.is_among(bytes, self.capacity / TRIMS_PER_CAPACITY) {
            true => self.trim(),
            false => Ok(()),
        }
    }

    /// Removes what has gone unused the longest, until the rest fits.
    fn trim(&self) -> io::Result<()> {
        let entries = fs::read_dir(&self.folder)?.flatten();
        let entries = entries.filter(|entry| entry.file_name().to_string_lossy().ends_with(SUFFIX));
        let described = entries.filter_map(|entry| {
            let found = entry.metadata().ok()?;
            Some((found.modified().ok()?, found.len(), entry.path()))
        });
        let mut total = 0u64;
        for (_, bytes, path) in described.sorted().rev() {
            total = total.saturating_add(bytes.max(LEAST_BYTES));
            if total > self.capacity {
                // Another process may have been quicker.
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

fn read<T: DeserializeOwned>(path: &Path, key: Key) -> Option<T> {
    let (file, mut entry) = (File::open(path).ok()?, Vec::new());
    // Its code will be executed, so ask the open file: its folder may have been swapped.
    file.metadata().ok().filter(is_private)?;
    (&file).take(CAPACITY_BYTES).read_to_end(&mut entry).ok()?;
    let (checksum, text) = entry.split_first_chunk()?;
    (*checksum == key.checksum(text)).then_some(())?;
    let _ = file.set_modified(SystemTime::now());
    serde_json::from_slice(text).ok()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use halocline_core::{
        plan::{Code, Plan},
        signature::Signature,
    };

    use super::*;

    fn plan() -> Plan {
        Plan {
            signature: Signature {
                name: "nothing".to_owned(),
                domain: [1; 3],
                parameters: Vec::new(),
            },
            layouts: Vec::new(),
            temporaries: Vec::new(),
            code: Code::Object(vec![1, 2, 3]),
            kernels: Vec::new(),
            points: 1,
            body: Vec::new(),
        }
    }

    #[test]
    fn the_plan_that_went_unused_the_longest_gives_way() {
        let folder = tempfile::tempdir().unwrap();
        let plans = Cache {
            folder: folder.path().to_owned(),
            capacity: 2 * LEAST_BYTES,
        };
        fs::write(folder.path().join("notes.txt"), "").unwrap();
        let hits = [1, 2, 1, 3, 1, 2].map(|program| {
            // The file system's clock is coarse, so time passes by hand.
            for entry in fs::read_dir(&folder).unwrap() {
                let file = File::open(entry.unwrap().path()).unwrap();
                let used = file.metadata().unwrap().modified().unwrap();
                file.set_modified(used - Duration::from_secs(60)).unwrap();
            }
            let mut hit = true;
            let found = plans.get_or(Key::of(&program), || {
                hit = false;
                Ok(plan())
            });
            assert_eq!(found.unwrap(), plan());
            hit
        });
        assert_eq!(hits, [false, false, true, false, true, false]);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 3);
    }

    #[test]
    fn few_misses_trim_a_full_cache() {
        let interval = CAPACITY_BYTES / TRIMS_PER_CAPACITY;
        let trims = (0..25_600).filter(|n| Key::of(n).is_among(LEAST_BYTES, interval));
        assert!((70..130).contains(&trims.count()));
    }
}
