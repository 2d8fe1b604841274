//! Keeps outputs from overwriting a command's own inputs, or write-protected files.

use std::{
    ffi::CString,
    fs::Metadata,
    io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{self, Path, PathBuf},
    sync::OnceLock,
};

use halocline_core::diagnostic::{Diagnostic, Result};

static INPUTS: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Registers files that no later output of this process may overwrite, by any path or link. Only
/// the first call has an effect.
pub fn protect(inputs: Vec<PathBuf>) {
    INPUTS.get_or_init(|| inputs);
}

/// Whether two paths lead to one file or folder.
pub fn is_same(a: &Path, b: &Path) -> bool {
    let both = a.metadata().ok().zip(b.metadata().ok());
    both.is_some_and(|(a, b)| identity(&a) == identity(&b))
}

pub(super) fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

/// Fails if `output` is the same file as one of `inputs`.
pub fn refuse_inputs(output: &Path, inputs: &[PathBuf]) -> Result<()> {
    // A file that does not exist yet has no inode, so compare absolute paths.
    let is_due =
        |input: &Path| !input.exists() && path::absolute(input).ok() == path::absolute(output).ok();
    match inputs
        .iter()
        .find(|input| input.is_file() && is_same(input, output) || is_due(input))
    {
        Some(input) => Err(Diagnostic::new(format!(
            "writing {} would destroy {}, which this command needs",
            output.display(),
            input.display()
        ))
        .note("give the output another path")),
        None => Ok(()),
    }
}

/// The error for an output that would overwrite an unrelated file, which `what` describes.
pub fn foreign(path: &Path, what: &str) -> Diagnostic {
    let message = format!("{} is {what}, and writing would destroy it", path.display());
    Diagnostic::new(message).note("give the output another path, or remove that file")
}

/// The error for an output that would overwrite the inputs and lose `what`, such as "the array
/// `u`".
pub fn would_lose(inputs: &Path, what: &str) -> Diagnostic {
    let message = format!(
        "writing over the input {} would lose {what}",
        inputs.display()
    );
    Diagnostic::new(message).note("give `--outputs` another path")
}

/// Fails if `path` is a protected input or is read-only. The check is explicit because replacing a
/// file by rename ignores its permissions. A read-only mode is respected even for root.
pub(super) fn allow_change(path: &Path) -> io::Result<()> {
    let Ok(found) = path.metadata() else {
        return Ok(());
    };
    refuse_inputs(path, INPUTS.get().map_or(&[], Vec::as_slice)).map_err(io::Error::other)?;
    let name = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path is a C string.
    if unsafe { libc::faccessat(libc::AT_FDCWD, name.as_ptr(), libc::W_OK, libc::AT_EACCESS) } != 0
    {
        return Err(io::Error::last_os_error());
    }
    match found.permissions().readonly() {
        true => Err(io::ErrorKind::PermissionDenied.into()),
        false => Ok(()),
    }
}
