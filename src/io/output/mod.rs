//! Atomic output: a file is written as a temporary draft and then renamed into place, so it appears
//! whole or not at all. It never replaces a protected input.

mod claim;
mod guard;
mod signals;

use std::{
    fs::{self, File},
    io::{self, Seek, SeekFrom, Write},
    iter,
    os::unix::fs::{MetadataExt, chown},
    path::{Path, PathBuf},
};

use halocline_core::diagnostic::{Diagnostic, Result};
use tempfile::TempDir;

pub use self::{
    claim::Claim,
    guard::{foreign, is_same, protect, refuse_inputs, would_lose},
};
use self::{guard::allow_change, signals::Postponed};

/// The most bytes passed to one `write` call, so that a pending signal is noticed promptly.
const MAX_WRITE_BYTES: usize = 4 << 20;

/// The most symbolic links followed when resolving a path, which is Linux's own limit.
const MAX_LINKS: usize = 40;

/// An output file that is being written. Writes fail once a termination signal is pending.
pub struct Draft(File);

/// A hidden temporary folder near the destination, in which drafts are written. It is deleted on
/// drop, and termination signals are deferred until then.
struct StagingDir {
    // Fields drop in order, so the folder is gone before a signal can end the process.
    folder: TempDir,
    _signals: Postponed,
}

/// Creates or replaces a file atomically.
pub fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    write_with(path, |draft| draft.write_all(bytes))
}

/// Creates or replaces a file atomically, with the contents that `fill` writes.
pub fn write_with(path: &Path, fill: impl FnOnce(&mut Draft) -> io::Result<()>) -> Result<()> {
    let write = || {
        // A device or a pipe cannot be replaced, so write to it directly. For a symbolic link,
        // replace its target.
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            return fill(&mut Draft(File::create(path)?));
        }
        let path = target(path);
        allow_change(&path)?;
        let staging = StagingDir::within(parent(&path))?;
        let draft = staging.folder.path().join("new");
        complete(&draft, fill)?;
        inherit_access(&draft, &path)?;
        fs::rename(draft, path)
    };
    match write() {
        Err(why) if why.kind() != io::ErrorKind::BrokenPipe => Err(cannot_write(path, &why)),
        _ => Ok(()),
    }
}

/// Runs `fill` on a temporary draft of `path` and then discards the draft, to find errors before
/// the real write.
pub fn dry_run<T>(path: &Path, fill: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    with_draft(path, |draft, _| fill(draft).map_err(io::Error::other))
}

/// Calls `work` with a temporary path to write to, and the destination: `path` with symbolic links
/// resolved.
fn with_draft<T>(path: &Path, work: impl FnOnce(&Path, &Path) -> io::Result<T>) -> Result<T> {
    let real = target(path);
    if real.metadata().is_ok_and(|found| !found.is_file()) {
        let message = format!("cannot write {}: it is not a file", path.display());
        return Err(Diagnostic::new(message));
    }
    allow_change(&real)
        .and_then(|()| StagingDir::within(parent(&real)))
        .and_then(|staging| work(&staging.folder.path().join("new"), &real))
        .map_err(|why| cannot_write(path, &why))
}

/// Checks in advance that [`write_with`] will be able to write `path`.
pub fn probe_file(path: &Path) -> Result<()> {
    match path.metadata() {
        Ok(found) if !found.is_file() && !found.is_dir() => Ok(()),
        _ => dry_run(path, |_| Ok(())),
    }
}

/// Checks in advance that [`write_folder`] will be able to write the files `names` in `folder`.
pub fn probe_folder(folder: &Path, names: &[String]) -> Result<()> {
    for path in names.iter().map(|name| folder.join(name)) {
        match path.is_dir() {
            true => Err(io::ErrorKind::IsADirectory.into()),
            false => allow_change(&path),
        }
        .map_err(|why| cannot_write(&path, &why))?;
    }
    let staging = StagingDir::within(nearest_existing(folder));
    staging.map(drop).map_err(|why| cannot_write(folder, &why))
}

/// Runs `work` with termination signals deferred until it returns.
pub fn uninterrupted<T>(work: impl FnOnce() -> T) -> T {
    let _signals = Postponed::new();
    work()
}

/// Fails if a termination signal is pending, so that a long write to `path` can be abandoned.
pub fn check_signals(path: &Path) -> Result<()> {
    signals::check().map_err(|why| cannot_write(path, &why))
}

/// Whether `path` has this extension, ignoring case, and is not a folder.
pub fn is_named(path: &Path, extension: &str) -> bool {
    path.extension()
        .is_some_and(|own| own.eq_ignore_ascii_case(extension))
        && !path.is_dir()
}

/// Writes the files `names` into `folder`: all of them, or none on failure. `fill` is called with
/// each file's index in `names`.
pub fn write_folder(
    folder: &Path,
    names: &[String],
    mut fill: impl FnMut(usize, &mut Draft) -> io::Result<()>,
) -> Result<()> {
    probe_folder(folder, names)?;
    let mut write = || {
        let staging = StagingDir::within(nearest_existing(folder))?;
        let [new, old] = ["new", "old"].map(|part| staging.folder.path().join(part));
        fs::create_dir(&new)?;
        fs::create_dir(&old)?;
        for (number, name) in names.iter().enumerate() {
            complete(&new.join(name), |draft| fill(number, draft))?;
            inherit_access(&new.join(name), &folder.join(name))?;
        }
        if !folder.exists() {
            fs::create_dir_all(parent(folder))?;
            return fs::rename(new, folder.components().as_path());
        }
        let mut moves = Vec::new();
        for name in names {
            let path = folder.join(name);
            moves.extend(path.exists().then(|| (path.clone(), old.join(name))));
            moves.push((new.join(name), path));
        }
        rename_all(&moves)
    };
    write().map_err(|why| cannot_write(folder, &why))
}

/// Performs the renames in order, and undoes the completed ones if one fails. Even a rename can
/// fail on a full disk.
fn rename_all(moves: &[(PathBuf, PathBuf)]) -> io::Result<()> {
    for (done, (from, to)) in moves.iter().enumerate() {
        fs::rename(from, to).inspect_err(|_| {
            for (from, to) in moves[..done].iter().rev() {
                let _ = fs::rename(to, from);
            }
        })?;
    }
    Ok(())
}

fn complete(path: &Path, fill: impl FnOnce(&mut Draft) -> io::Result<()>) -> io::Result<()> {
    let mut draft = Draft(File::create(path)?);
    fill(&mut draft)?;
    // A network file system may report a full disk only on sync.
    draft.0.sync_data()?;
    signals::check()
}

/// Gives a draft the permissions of the file that it replaces and, where allowed, its owner and
/// group.
fn inherit_access(draft: &Path, replaced: &Path) -> io::Result<()> {
    let Ok(old) = replaced.metadata() else {
        return Ok(());
    };
    let _ = chown(draft, Some(old.uid()), Some(old.gid()))
        .or_else(|_| chown(draft, None, Some(old.gid())));
    match draft.metadata()?.mode() == old.mode() {
        true => Ok(()),
        false => fs::set_permissions(draft, old.permissions()),
    }
}

/// Follows symbolic links from `path` to the final target, which need not exist yet.
fn target(path: &Path) -> PathBuf {
    let follow = |link: &PathBuf| Some(parent(link).join(fs::read_link(link).ok()?));
    let chain = iter::successors(Some(path.to_owned()), follow);
    chain.take(MAX_LINKS).last().unwrap_or_default()
}

impl StagingDir {
    fn within(folder: &Path) -> io::Result<Self> {
        if folder.is_dir() {
            allow_change(folder)?;
        }
        let _signals = Postponed::new();
        let folder = TempDir::with_prefix_in(".halocline-", folder)?;
        Ok(Self { folder, _signals })
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        signals::check()?;
        self.0.write(&bytes[..bytes.len().min(MAX_WRITE_BYTES)])
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Seek for Draft {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.0.seek(position)
    }
}

/// The folder that holds `path`.
fn parent(path: &Path) -> &Path {
    let parent = path.parent().filter(|p| !p.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}

fn nearest_existing(path: &Path) -> &Path {
    let existing = path.ancestors().find(|path| path.exists());
    existing.unwrap_or(Path::new("."))
}

/// The diagnostic for a failed write to `path`. If `why` wraps a [`Diagnostic`], that is returned
/// unchanged.
pub fn cannot_write(path: &Path, why: &io::Error) -> Diagnostic {
    if let Some(own) = why
        .get_ref()
        .and_then(|inner| inner.downcast_ref::<Diagnostic>())
    {
        return own.clone();
    }
    let cause = match why.kind() {
        io::ErrorKind::NotFound if !parent(path).exists() => {
            format!("there is no folder {}", parent(path).display())
        }
        kind => kind.to_string(),
    };
    Diagnostic::new(format!("cannot write {}: {cause}", path.display()))
}
