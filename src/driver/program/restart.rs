//! Reads a program for a NetCDF file, and tells whether it goes on from the run that wrote that file.

use std::path::Path;

use halocline_core::diagnostic::Result;
use itertools::Itertools;
use sha2::{Digest, Sha256};

use super::Program;
use crate::{ReadOptions, Source, frontend::language, io::netcdf::Reader};

/// The bytes of a hash that are kept.
const DIGEST_BYTES: usize = 8;

/// A hash of a source that comments and spaces do not change.
pub(super) fn digest(source: &Source) -> String {
    let comment = if language::recognises(source) {
        "#"
    } else {
        "//"
    };
    let code = source
        .text
        .lines()
        .filter_map(|line| line.split(comment).next());
    let hash = Sha256::digest(code.flat_map(str::split_whitespace).join(""));
    hash[..DIGEST_BYTES]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .join("")
}

impl Program {
    pub(super) fn read_for_netcdf(
        source: &Source,
        options: &ReadOptions,
        path: &Path,
    ) -> Result<Self> {
        let reader = Reader::open(path, &options.binding)?;
        let mut program = match Self::continued(source, options, path, &reader) {
            Some(program) => program,
            None => Self::read_as_told(source, options)?,
        };
        let (signature, origin) = (&program.signature, &mut program.origin);
        Reader::open(path, &origin.binding)?.check(signature)?;
        origin.marks_missing = true;
        if let Some((earlier, (record, step))) = reader.provenance().zip(reader.position()?) {
            // A series may grow while it is read.
            origin.binding.record = Some(record as i64);
            origin.restart = earlier
                .difference(&signature.name, origin)
                .is_none()
                .then_some(step);
        }
        Ok(program)
    }

    /// The program as it was when it wrote these inputs, if it did. Whatever stands in the way of
    /// that is left for the ordinary reading to report.
    fn continued(
        source: &Source,
        options: &ReadOptions,
        path: &Path,
        reader: &Reader,
    ) -> Option<Self> {
        let is_same = |own: &String| *own == digest(source);
        let earlier = reader
            .provenance()
            .filter(|earlier| earlier.digest.as_ref().is_none_or(is_same))?;
        let mut options = ReadOptions {
            domain: options.domain.or(Some(earlier.domain)),
            precision: options.precision.or(earlier.precision),
            ..options.clone()
        };
        let stated = std::mem::replace(&mut options.binding.roles, earlier.roles.clone());
        options.binding.roles.extend(stated);
        // The file says where each field lay.
        let stated = std::mem::take(&mut options.binding.origins);
        let program = Self::read_as_told(source, &options).ok()?;
        options.binding.origins = stated;
        let reader = Reader::open(path, &options.binding).ok()?;
        reader
            .is_continued_by(&program.signature)
            .then_some(program)
    }
}
