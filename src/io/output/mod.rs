//! Files that appear whole or not at all, and never in the place of one that is needed.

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

/// The most that is written before a signal is noticed.
const STRIDE_BYTES: usize = 4 << 20;

/// The most links that are followed from a path, as in Linux.
const MAX_LINKS: usize = 40;

/// A file that is being written. Writing fails once the process has been told to end.
pub struct Draft(File);

/// A hidden folder in which files are completed. It goes away with all that is left in it.
struct Workplace {
    // Fields drop in order, so the folder is gone before a signal can end the process.
    folder: TempDir,
    _signals: Postponed,
}

/// Writes a file, or replaces it.
pub fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    write_with(path, |draft| draft.write_all(bytes))
}

/// The same, for contents that come in parts.
pub fn write_with(path: &Path, fill: impl FnOnce(&mut Draft) -> io::Result<()>) -> Result<()> {
    let write = || {
        // A device or a pipe cannot be replaced, and a link should not be.
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            return fill(&mut Draft(File::create(path)?));
        }
        let path = target(path);
        allow_change(&path)?;
        let workplace = Workplace::within(parent(&path))?;
        let draft = workplace.folder.path().join("new");
        complete(&draft, fill)?;
        inherit_access(&draft, &path)?;
        fs::rename(draft, path)
    };
    match write() {
        Err(why) if why.kind() != io::ErrorKind::BrokenPipe => Err(cannot_write(path, &why)),
        _ => Ok(()),
    }
}

/// Tries what `fill` does with a draft of `path`, and keeps nothing.
pub fn rehearse<T>(path: &Path, fill: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    with_draft(path, |draft, _| fill(draft).map_err(io::Error::other))
}

/// Gives `work` the path of a draft, and that of the file which it may replace.
fn with_draft<T>(path: &Path, work: impl FnOnce(&Path, &Path) -> io::Result<T>) -> Result<T> {
    let real = target(path);
    if real.metadata().is_ok_and(|found| !found.is_file()) {
        let message = format!("cannot write {}: it is not a file", path.display());
        return Err(Diagnostic::new(message));
    }
    allow_change(&real)
        .and_then(|()| Workplace::within(parent(&real)))
        .and_then(|workplace| work(&workplace.folder.path().join("new"), &real))
        .map_err(|why| cannot_write(path, &why))
}

/// Refuses a path that [`write_with`] will not be able to write.
pub fn probe_file(path: &Path) -> Result<()> {
    match path.metadata() {
        Ok(found) if !found.is_file() && !found.is_dir() => Ok(()),
        _ => rehearse(path, |_| Ok(())),
    }
}

/// Refuses a folder in which [`write_folder`] will not be able to write these files.
pub fn probe_folder(folder: &Path, names: &[String]) -> Result<()> {
    for path in names.iter().map(|name| folder.join(name)) {
        match path.is_dir() {
            true => Err(io::ErrorKind::IsADirectory.into()),
            false => allow_change(&path),
        }
        .map_err(|why| cannot_write(&path, &why))?;
    }
    let workplace = Workplace::within(nearest_existing(folder));
    workplace
        .map(drop)
        .map_err(|why| cannot_write(folder, &why))
}

/// Lets `work` end before any signal ends the process.
pub fn uninterrupted<T>(work: impl FnOnce() -> T) -> T {
    let _signals = Postponed::new();
    work()
}

/// Fails if the process has been told to end, so that a long draft can be given up.
pub fn check_signals(path: &Path) -> Result<()> {
    signals::check().map_err(|why| cannot_write(path, &why))
}

/// Whether `path` has this extension, and is no folder.
pub fn is_named(path: &Path, extension: &str) -> bool {
    path.extension()
        .is_some_and(|own| own.eq_ignore_ascii_case(extension))
        && !path.is_dir()
}

/// Gives a folder all of these files or none. `fill` writes the one of each number.
pub fn write_folder(
    folder: &Path,
    names: &[String],
    mut fill: impl FnMut(usize, &mut Draft) -> io::Result<()>,
) -> Result<()> {
    probe_folder(folder, names)?;
    let mut write = || {
        let workplace = Workplace::within(nearest_existing(folder))?;
        let [new, old] = ["new", "old"].map(|part| workplace.folder.path().join(part));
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

/// A full disk may have no room even for a name; then what has moved goes back.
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
    // A network file system may tell of a full disk no sooner.
    draft.0.sync_data()?;
    signals::check()
}

/// Gives a draft the mode of the file that it replaces and, as far as that is allowed, its owners.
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

/// Where a path leads by its links, even if nothing is there yet.
fn target(path: &Path) -> PathBuf {
    let follow = |link: &PathBuf| Some(parent(link).join(fs::read_link(link).ok()?));
    let chain = iter::successors(Some(path.to_owned()), follow);
    chain.take(MAX_LINKS).last().unwrap_or_default()
}

impl Workplace {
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
        self.0.write(&bytes[..bytes.len().min(STRIDE_BYTES)])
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

/// The error for a failed write. One of our own that stopped it is passed on.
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
