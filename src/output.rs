//! Files that appear whole or not at all.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use halocline_dialects::diagnostic::{Diagnostic, Result};
use tempfile::NamedTempFile;

/// Writes a file, or replaces it.
pub fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        // A device or a pipe cannot be replaced, and a link should not be.
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            return fs::write(path, bytes);
        }
        let mut draft = draft_in(parent(&path))?;
        draft.write_all(bytes)?;
        draft.persist(&path).map(drop).map_err(|error| error.error)
    };
    write().map_err(|why| cannot_write(path, &why))
}

/// A hidden file that is removed unless it is kept.
pub fn draft_in(folder: &Path) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".halocline-");
    // `create_new` gives the usual permissions, where a temporary file would be private.
    builder.make_in(folder, |path| fs::File::create_new(path))
}

/// The folder that holds `path`.
pub fn parent(path: &Path) -> &Path {
    let parent = path.parent().filter(|p| !p.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}

pub fn cannot_write(path: &Path, why: &io::Error) -> Diagnostic {
    Diagnostic::new(format!("cannot write {}: {}", path.display(), why.kind()))
}
