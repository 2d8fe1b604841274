//! An exclusive lock on an output file, held for a whole run so that two runs cannot write the same
//! file.

use std::{
    fs::{self, File},
    io, mem,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use halocline_core::diagnostic::{Diagnostic, Result};
use tempfile::TempPath;

use super::{cannot_write, dry_run, guard::identity, inherit_access, signals, with_draft};

/// An output path, and a lock on the file there once it exists. The operating system releases the
/// lock when the process ends, even if it is killed.
pub struct Claim {
    path: PathBuf,
    locked: Option<File>,
}

impl Claim {
    /// Locks the file at `path`, if there is one. Fails if the path cannot be written, or another
    /// process holds the lock.
    pub fn new(path: &Path) -> Result<Self> {
        if !path.is_file() {
            dry_run(path, |_| Ok(()))?;
        }
        let locked = path
            .exists()
            .then(|| super::guard::allow_change(path).and_then(|()| lock(path, path)));
        Ok(Self {
            path: path.to_owned(),
            locked: locked.transpose().map_err(|why| cannot_write(path, &why))?,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Creates or replaces the file atomically, and locks it. `fill` writes the contents to the
    /// temporary path that it is given.
    pub fn publish(&mut self, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let locked = with_draft(&self.path, |draft, target| {
            fill(draft).map_err(io::Error::other)?;
            let locked = lock(draft, &self.path)?;
            locked.sync_data()?;
            signals::check()?;
            if self.file().is_ok() {
                inherit_access(draft, target)?;
                fs::rename(draft, target)?;
            } else if let Err(failure) = TempPath::try_from_path(draft)?.persist_noclobber(target) {
                return Err(match failure.error.kind() {
                    io::ErrorKind::AlreadyExists => taken(&self.path),
                    _ => failure.error,
                });
            }
            Ok(locked)
        })?;
        self.locked = Some(locked);
        Ok(())
    }

    /// The locked file. Fails if there is none, or if another file has since replaced it at the
    /// path.
    pub fn file(&self) -> io::Result<&File> {
        let found = identity(&self.path.metadata()?);
        match &self.locked {
            Some(file) if identity(&file.metadata()?) == found => Ok(file),
            _ => Err(taken(&self.path)),
        }
    }
}

/// Opens and locks `path`; error messages use `shown`. The lock is an open file description (OFD)
/// lock. `flock` would conflict with the lock that HDF5 takes on every file it reads, and a POSIX
/// record lock is released when any descriptor of the file is closed.
fn lock(path: &Path, shown: &Path) -> io::Result<File> {
    let file = File::options().read(true).write(true).open(path)?;
    // SAFETY: an all-zero `flock` struct is valid, and covers the whole file. The descriptor is
    // open.
    let status = unsafe {
        let mut whole: libc::flock = mem::zeroed();
        whole.l_type = libc::F_WRLCK as _;
        libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &whole)
    };
    // Any other error is taken to mean that the file system has no locks, so continue without one.
    match (status, io::Error::last_os_error().raw_os_error()) {
        (-1, Some(libc::EAGAIN | libc::EACCES)) => Err(taken(shown)),
        _ => Ok(file),
    }
}

fn taken(path: &Path) -> io::Error {
    let message = format!(
        "cannot write {}: another process is writing it",
        path.display()
    );
    io::Error::other(
        Diagnostic::new(message).note("wait for it to end, or give `--outputs` another path"),
    )
}
