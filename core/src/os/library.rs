//! Shared libraries that are loaded at run time, so that all else works on a machine without them.

use std::ffi::OsStr;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY, RTLD_LOCAL, RTLD_NOW};

/// Who else sees the symbols of a library.
#[derive(Clone, Copy)]
pub enum Visibility {
    /// Nobody.
    Local,
    /// The libraries that are loaded later, such as its own plugins.
    Global,
}

/// Loads the first of `names` that the system's loader finds, and gives it after that name; or else the
/// loader's first complaint.
pub fn load_first<N: AsRef<OsStr>>(
    names: impl IntoIterator<Item = N>,
    visibility: Visibility,
) -> Result<(N, libloading::Library), String> {
    let flags = match visibility {
        Visibility::Local => RTLD_LAZY | RTLD_LOCAL,
        Visibility::Global => RTLD_NOW | RTLD_GLOBAL,
    };
    let mut complaint = None;
    for name in names {
        // SAFETY: the library's initialisers run, and we must trust them.
        match unsafe { Library::open(Some(name.as_ref()), flags) } {
            Ok(library) => return Ok((name, library.into())),
            Err(why) => complaint = complaint.or(Some(why.to_string())),
        }
    }
    Err(complaint.unwrap_or_default())
}
