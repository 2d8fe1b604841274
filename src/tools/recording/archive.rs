//! Reads and writes a recording's ZIP archive.

use std::{
    fs::File,
    io::{self, BufReader, Read, Write},
    mem::ManuallyDrop,
    path::Path,
};

use halocline_core::{
    diagnostic::Result, geometry::MAX_EXTENT, os::host::require_host_memory, source::cannot_read,
};
use serde::Deserialize;
use zip::{CompressionMethod, ZipArchive, ZipWriter, result::ZipError, write::SimpleFileOptions};

use super::{FORMAT, Recording};
use crate::io::output;

const INDEX: &str = "recording.json";

/// The part of `recording.json` that all format versions share, which is parsed first.
#[derive(Deserialize)]
struct Version {
    format: u32,
}

/// Whether `path` names a recording instead of a program, judging by its extension or else by the
/// ZIP signature at its start.
pub fn recognises(path: &Path) -> bool {
    let mut magic = [0; 4];
    // Look only into regular files: reading from a pipe would consume the start of a program.
    let mut read = || File::open(path)?.read_exact(&mut magic);
    output::is_named(path, "recording")
        || path.is_file() && read().is_ok() && magic == *b"PK\x03\x04"
}

impl Recording {
    /// Checks that a recording can be written to `path`. Refuses to overwrite a non-empty file that
    /// is not a recording.
    pub fn probe(path: &Path) -> Result<()> {
        let is_recording = || {
            let archive = ZipArchive::new(BufReader::new(File::open(path).ok()?));
            archive.ok()?.index_for_name(INDEX)
        };
        let is_taken = path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0);
        match is_taken && is_recording().is_none() {
            true => Err(output::foreign(path, "no recording")),
            false => output::probe_file(path),
        }
    }

    /// Writes the recording atomically: the file appears complete or not at all.
    pub fn write(&self, path: &Path) -> Result<()> {
        Self::probe(path)?;
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Deflated);
        output::write_with(path, |draft| {
            // If a write fails, dropping the `ZipWriter` would try to finish the archive and print
            // a second error. `ManuallyDrop` prevents that.
            let mut archive = ManuallyDrop::new(ZipWriter::new(draft));
            archive.start_file(INDEX, options)?;
            archive.write_all(&serde_json::to_vec(self)?)?;
            for (number, bytes) in self.samples.iter().enumerate() {
                let is_large = bytes.len() > i32::MAX as usize;
                archive.start_file(sample_name(number), options.large_file(is_large))?;
                archive.write_all(bytes)?;
            }
            ManuallyDrop::into_inner(archive).finish()?;
            Ok(())
        })
    }

    /// Reads a recording. The calls' arguments are validated against their programs later, during
    /// replay.
    pub fn read(path: &Path) -> Result<Self> {
        Self::unpack(path).map_err(|why| cannot_read(path.display(), &why))
    }

    fn unpack(path: &Path) -> io::Result<Self> {
        let archive = ZipArchive::new(BufReader::new(File::open(path)?));
        let mut archive = archive.map_err(|why| invalid(format!("it is no recording: {why}")))?;
        let index = member(&mut archive, INDEX)?;
        let malformed = |why| invalid(format!("`{INDEX}` is malformed: {why}"));
        let Version { format } = serde_json::from_slice(&index).map_err(malformed)?;
        if format != FORMAT {
            return Err(invalid(format!(
                "it has format {format}, and this version of Halocline reads format {FORMAT}"
            )));
        }
        let mut recording: Self = serde_json::from_slice(&index).map_err(malformed)?;
        recording.check_calls()?;
        let arguments = recording.calls.iter().flat_map(|call| &call.arguments);
        let samples = arguments.filter_map(|argument| argument.field()?.sample.as_ref());
        if let Some(last) = samples.map(|sample| sample.data).max() {
            let all = (0..=last).map(|number| member(&mut archive, &sample_name(number)));
            recording.samples = all.collect::<io::Result<_>>()?;
        }
        Ok(recording)
    }

    fn check_calls(&self) -> io::Result<()> {
        for (number, call) in self.calls.iter().enumerate() {
            let complaint = if call.program >= self.programs.len() {
                format!("is of program {}, which is missing", call.program)
            } else if !call.domain.iter().all(|n| (1..=MAX_EXTENT).contains(n)) {
                format!("has the domain {:?}", call.domain)
            } else if call.count == 0 {
                "has a count of 0".to_owned()
            } else {
                continue;
            };
            return Err(invalid(format!("call {number} {complaint}")));
        }
        Ok(())
    }
}

fn sample_name(number: usize) -> String {
    format!("samples/{number}")
}

/// Reads the archive member `name`. Fails if its size is not the declared one, so that a damaged
/// file cannot expand without limit.
fn member(archive: &mut ZipArchive<BufReader<File>>, name: &str) -> io::Result<Vec<u8>> {
    let file = archive.by_name(name).map_err(|why| match why {
        ZipError::FileNotFound => invalid(format!("it lacks `{name}`, which a recording has")),
        why => why.into(),
    })?;
    let (size, mut bytes) = (file.size(), Vec::new());
    require_host_memory(size.into()).map_err(|error| invalid(error.message))?;
    // Ask for one byte more than the size, because the ZIP reader verifies the checksum only on
    // reaching the end of the member.
    file.take(size + 1).read_to_end(&mut bytes)?;
    match bytes.len() as u64 == size {
        true => Ok(bytes),
        false => Err(invalid(format!("`{name}` is damaged"))),
    }
}

fn invalid(reason: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}
