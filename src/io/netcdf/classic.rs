//! Validates the header and length of a classic-format file (CDF-1, CDF-2 or CDF-5), following the
//! grammar in the NetCDF User's Guide.
//!
//! netCDF-C does not check these: it reads zeros past the end of a truncated file, and a corrupt
//! count can make it crash.

use std::{
    fs::File,
    io::{self, BufReader, Read},
    os::unix::fs::FileExt,
    path::Path,
};

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    source::cannot_read,
};

use super::schema::Type;

/// The size in bytes of a tag or a type code, and the alignment to which names and values are
/// padded.
const WORD: u64 = 4;

/// The longest name that netCDF-C allows (`NC_MAX_NAME`).
const MAX_NAME_BYTES: u64 = 256;

struct Header {
    file: BufReader<File>,
    length: u64,
    position: u64,
    /// The sizes in bytes of a count and of a file offset, which depend on the format version.
    widths: (u64, u64),
}

/// The byte range of a variable's data in the file. For a record variable, it covers only the first
/// record.
struct Extent {
    start: u64,
    bytes: u64,
    has_records: bool,
}

/// Rejects a classic-format file whose header is damaged, or whose data would extend past its end.
/// Files in other formats pass unchecked.
pub fn check(path: &Path) -> Result<()> {
    let (name, mut magic) = (path.display(), [0; 4]);
    let opened =
        File::open(path).and_then(|file| Ok((file.metadata()?.len(), BufReader::new(file))));
    let (length, mut file) = opened.map_err(|why| cannot_read(&name, &why))?;
    let widths = match (file.read_exact(&mut magic), &magic) {
        (Ok(()), b"CDF\x01") => (4, 4),
        (Ok(()), b"CDF\x02") => (4, 8),
        (Ok(()), b"CDF\x05") => (8, 8),
        _ => return Ok(()),
    };
    let mut header = Header {
        file,
        length,
        position: WORD,
        widths,
    };
    let fault = match header.least_length() {
        Some(needed) if needed <= length => return Ok(()),
        Some(needed) => {
            format!("is cut short: it has {length} bytes, but its variables need {needed}")
        }
        None => format!(
            "is damaged or cut short: its header breaks off near byte {}",
            header.position
        ),
    };
    Err(Diagnostic::new(format!("{name} {fault}")))
}

/// A saved state of a classic file, for rolling back appended records: its length, and the first
/// bytes of its header, which hold the record count.
pub struct Checkpoint {
    length: u64,
    start: [u8; 12],
}

impl Checkpoint {
    /// Saves the current state of `file`, or returns `None` if it is not in a classic format.
    pub fn of(file: &File) -> io::Result<Option<Self>> {
        let (length, mut start) = (file.metadata()?.len(), [0; 12]);
        file.read_exact_at(&mut start, 0)?;
        Ok(start.starts_with(b"CDF").then_some(Self { length, start }))
    }

    /// Removes the records appended since the checkpoint. This needs no free disk space, so it
    /// works after the disk has filled.
    pub fn restore(&self, file: &File) -> io::Result<()> {
        file.write_all_at(&self.start, 0)?;
        file.set_len(self.length)
    }
}

impl Header {
    fn least_length(&mut self) -> Option<u64> {
        let records = self.count()?;
        let sizes = self.list(Self::count)?;
        self.attributes()?;
        let extents = self.list(|header| header.variable(&sizes))?;
        let growing = || extents.iter().filter(|each| each.has_records);
        // The format omits the padding between records if there is only one record variable.
        let padding = if growing().count() == 1 { 1 } else { WORD };
        let stride = growing().try_fold(0u64, |sum, each| {
            sum.checked_add(each.bytes.checked_next_multiple_of(padding)?)
        })?;
        extents.iter().try_fold(0, |most, each| {
            let before = match (each.has_records, records) {
                (false, _) => 0,
                (true, 0) => return Some(most),
                (true, _) => stride.checked_mul(records - 1)?,
            };
            Some(
                each.start
                    .checked_add(before)?
                    .checked_add(each.bytes)?
                    .max(most),
            )
        })
    }

    fn variable(&mut self, sizes: &[u64]) -> Option<Extent> {
        let rank = self.count()?;
        let size = |_| sizes.get(self.count()? as usize).copied();
        let shape: Vec<u64> = (0..rank).map(size).collect::<Option<_>>()?;
        self.attributes()?;
        let width = self.type_bytes()?;
        // Skip `vsize`, which overflows for a large variable. The size is computed from the shape.
        self.count()?;
        // The unlimited dimension has the size 0.
        Some(Extent {
            start: self.number(self.widths.1)?,
            bytes: shape
                .iter()
                .try_fold(width, |bytes, &size| bytes.checked_mul(size.max(1)))?,
            has_records: shape.first() == Some(&0),
        })
    }

    fn attributes(&mut self) -> Option<Vec<()>> {
        self.list(|header| {
            let bytes = header.type_bytes()?.checked_mul(header.count()?)?;
            header.skip(bytes)
        })
    }

    /// Parses a header list: a tag, a count, and that many named entries. `entry` parses what
    /// follows each name.
    fn list<T>(&mut self, mut entry: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        self.skip(WORD)?;
        let count = self.count()?;
        let named = |_| {
            let name = self
                .count()
                .filter(|bytes| (1..=MAX_NAME_BYTES).contains(bytes))?;
            self.skip(name).and_then(|()| entry(self))
        };
        (0..count).map(named).collect()
    }

    fn type_bytes(&mut self) -> Option<u64> {
        Type(self.number(WORD)? as i32)
            .bytes()
            .map(|bytes| bytes as u64)
    }

    fn count(&mut self) -> Option<u64> {
        self.number(self.widths.0)
    }

    fn number(&mut self, bytes: u64) -> Option<u64> {
        let mut word = [0; 8];
        self.file.read_exact(&mut word[8 - bytes as usize..]).ok()?;
        self.position += bytes;
        Some(u64::from_be_bytes(word))
    }

    fn skip(&mut self, bytes: u64) -> Option<()> {
        let padded = bytes.checked_next_multiple_of(WORD)?;
        self.position = self
            .position
            .checked_add(padded)
            .filter(|&end| end <= self.length)?;
        self.file.seek_relative(padded as i64).ok()
    }
}
