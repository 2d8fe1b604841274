//! The sole right to write a file, which a run holds from its start to its end.

use std::{
    fs::{self, File},
    io, mem,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use halocline_core::diagnostic::{Diagnostic, Result};
use tempfile::TempPath;

use super::{cannot_write, guard::identity, inherit_access, rehearse, signals, with_draft};

/// A path, and a lock on the file that is there. The lock ends with the process, however that ends.
pub struct Claim {
    path: PathBuf,
    locked: Option<File>,
}

impl Claim {
    /// Refuses a path that cannot be written, or that another process has claimed.
    pub fn new(path: &Path) -> Result<Self> {
        if !path.is_file() {
            rehearse(path, |_| Ok(()))?;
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

    /// Makes the file, whole or not at all. `fill` is given the path of a draft.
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

    /// The file, as long as it is the one at the path.
    pub fn file(&self) -> io::Result<&File> {
        let found = identity(&self.path.metadata()?);
        match &self.locked {
            Some(file) if identity(&file.metadata()?) == found => Ok(file),
            _ => Err(taken(&self.path)),
        }
    }
}

/// Opens a file, which errors call `shown`, and locks it. The lock is not `flock`'s, which HDF5 takes on
/// every file that it reads; nor is it POSIX's, which ends when any descriptor of the file is closed.
fn lock(path: &Path, shown: &Path) -> io::Result<File> {
    let file = File::options().read(true).write(true).open(path)?;
    // SAFETY: zeros are a valid `flock`, for the whole file, and the descriptor is open.
    let status = unsafe {
        let mut whole: libc::flock = mem::zeroed();
        whole.l_type = libc::F_WRLCK as _;
        libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &whole)
    };
    // Any other failure is that of a file system without locks.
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
