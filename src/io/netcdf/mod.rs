//! NetCDF files in and out, through Unidata's library. `docs/netcdf.md` tells the rules.
//!
//! ```text
//! library ─► file, schema ─► axes, packing, provenance ─► reader ─► siting ─► layout ─► losses ─► writer
//! ```

mod agreement;
mod axes;
mod classic;
mod file;
mod layout;
mod library;
mod losses;
mod packing;
mod provenance;
mod reader;
mod remarks;
mod schema;
mod siting;
mod writer;

use std::{fs::File, io::Read, path::Path};

pub use self::{reader::Reader, schema::missing_value, writer::Writer};
use super::output::is_named;

/// Whether an input is a NetCDF file: by its first bytes or, failing that, by its name.
pub fn recognises(path: &Path) -> bool {
    is_marked(path) || path.is_file() && is_name(path) && !magic(path).starts_with(b"PK")
}

/// Whether a file starts as those of NetCDF do.
fn is_marked(path: &Path) -> bool {
    path.is_file() && matches!(&magic(path), b"\x89HDF" | [b'C', b'D', b'F', 1 | 2 | 5])
}

/// The first bytes of a file, or zeros if it has none to give.
fn magic(path: &Path) -> [u8; 4] {
    let mut start = [0; 4];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut start));
    read.map_or([0; 4], |()| start)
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
