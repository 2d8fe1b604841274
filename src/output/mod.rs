//! Files that appear whole or not at all.

mod signals;

use std::{
    fs::{self, File},
    io::{self, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use halocline_dialects::diagnostic::{Diagnostic, Result};
use tempfile::TempDir;

use self::signals::Postponed;

/// The most that is written before a signal is noticed.
const STRIDE_BYTES: usize = 4 << 20;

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
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            return fill(&mut Draft(File::create(path)?));
        }
        let workplace = Workplace::within(parent(&path))?;
        let draft = workplace.folder.path().join("new");
        complete(&draft, fill)?;
        fs::rename(draft, path)
    };
    match write() {
        Err(why) if why.kind() != io::ErrorKind::BrokenPipe => Err(cannot_write(path, &why)),
        _ => Ok(()),
    }
}

/// The same, for a library that opens the file itself: `fill` is given the path of a draft.
pub fn write_by_path(path: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    with_draft(path, |draft, path| {
        fill(draft).map_err(io::Error::other)?;
        File::open(draft)?.sync_data()?;
        signals::check()?;
        fs::rename(draft, path)
    })
}

/// Tries what `fill` does with a draft of `path`, and keeps nothing.
pub fn rehearse<T>(path: &Path, fill: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    with_draft(path, |draft, _| fill(draft).map_err(io::Error::other))
}

/// Gives `work` the path of a draft, and that of the file which it may replace.
fn with_draft<T>(path: &Path, work: impl FnOnce(&Path, &Path) -> io::Result<T>) -> Result<T> {
    let real = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    if real.metadata().is_ok_and(|found| !found.is_file()) {
        let message = format!("cannot write {}: it is not a file", path.display());
        return Err(Diagnostic::new(message));
    }
    Workplace::within(parent(&real))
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

/// Refuses a path that [`write_folder`] will not be able to write.
pub fn probe_folder(folder: &Path) -> Result<()> {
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
    let mut paths = names.iter().map(|name| folder.join(name));
    if let Some(path) = paths.find(|path| path.is_dir()) {
        return Err(cannot_write(&path, &io::ErrorKind::IsADirectory.into()));
    }
    let mut write = || {
        let workplace = Workplace::within(nearest_existing(folder))?;
        let [new, old] = ["new", "old"].map(|part| workplace.folder.path().join(part));
        fs::create_dir(&new)?;
        fs::create_dir(&old)?;
        for (number, name) in names.iter().enumerate() {
            complete(&new.join(name), |draft| fill(number, draft))?;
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

impl Workplace {
    fn within(folder: &Path) -> io::Result<Self> {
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
