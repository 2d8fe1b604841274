//! What no output may take the place of: the files that a command reads, and those that are protected
//! from writing.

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

/// Keeps every later output of this process off these files, by whatever path or link it names them.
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

/// Refuses an output that is one of these files.
pub fn refuse_inputs(output: &Path, inputs: &[PathBuf]) -> Result<()> {
    // One that is yet to be made has no identity but its path.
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

/// The error for an output in the place of a file that is of another kind.
pub fn foreign(path: &Path, what: &str) -> Diagnostic {
    let message = format!("{} is {what}, and writing would destroy it", path.display());
    Diagnostic::new(message).note("give the output another path, or remove that file")
}

/// The error for an output in the place of the inputs, which would not hold `what` they do.
pub fn would_lose(inputs: &Path, what: &str) -> Diagnostic {
    let message = format!(
        "writing over the input {} would lose {what}",
        inputs.display()
    );
    Diagnostic::new(message).note("give `--outputs` another path")
}

/// Refuses to change a file or a folder that is an input or is write-protected. A rename would ask for
/// neither, and root's permissions are no reason to pass over a mode that says "read only".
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
