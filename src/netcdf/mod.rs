//! NetCDF files in and out, through Unidata's library. `docs/netcdf.md` tells the rules.
//!
//! ```text
//! library ─► file, schema ─► axes, packing, provenance ─► reader ─► layout ─► writer
//! ```

mod axes;
mod classic;
mod file;
mod layout;
mod library;
mod packing;
mod provenance;
mod reader;
mod remarks;
mod schema;
mod writer;

use std::{fs::File, io::Read, path::Path};

pub use self::{reader::Reader, writer::Writer};
use crate::output::is_named;

/// Whether an input is a NetCDF file: by its first bytes or, failing that, by its name.
pub fn recognises(path: &Path) -> bool {
    let mut start = [0; 4];
    let is_marked = |start: &[u8; 4]| matches!(start, b"\x89HDF" | [b'C', b'D', b'F', 1 | 2 | 5]);
    path.is_file()
        && (File::open(path).is_ok_and(|mut file| file.read_exact(&mut start).is_ok())
            && is_marked(&start)
            || is_name(path) && !start.starts_with(b"PK"))
}

/// Whether a path asks for a NetCDF file.
pub fn is_name(path: &Path) -> bool {
    is_named(path, "nc") || is_named(path, "nc4")
}

/// Whether the library loads. If not, a test says that it is skipped.
#[cfg(test)]
pub fn is_at_hand() -> bool {
    use std::io::{Write, stderr};
    let loaded = library::call("", |_| 0);
    loaded
        .map_err(|why| writeln!(stderr(), "SKIPPED a test of NetCDF: {}", why.message))
        .is_ok()
}
