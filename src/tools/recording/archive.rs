//! Reads and writes the file of a recording.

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

/// The part of the index that every version has.
#[derive(Deserialize)]
struct Version {
    format: u32,
}

/// Whether a path names a recording and not a program: by its extension, or else by its first bytes.
pub fn recognises(path: &Path) -> bool {
    let mut magic = [0; 4];
    // Reading from a pipe would consume the start of a program.
    let mut read = || File::open(path)?.read_exact(&mut magic);
    output::is_named(path, "recording")
        || path.is_file() && read().is_ok() && magic == *b"PK\x03\x04"
}

impl Recording {
    /// Refuses a path that cannot be written, or that holds anything but a recording.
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

    /// Writes the file, whole or not at all.
    pub fn write(&self, path: &Path) -> Result<()> {
        Self::probe(path)?;
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Deflated);
        output::write_with(path, |draft| {
            // A writer that is dropped unfinished tries to finish, and prints why it cannot.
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

    /// Reads the file. Whether the arguments fit their programs is checked when they are compiled.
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

/// The contents of a file in the archive, which may be no longer than the archive declares.
fn member(archive: &mut ZipArchive<BufReader<File>>, name: &str) -> io::Result<Vec<u8>> {
    let file = archive.by_name(name).map_err(|why| match why {
        ZipError::FileNotFound => invalid(format!("it lacks `{name}`, which a recording has")),
        why => why.into(),
    })?;
    let (size, mut bytes) = (file.size(), Vec::new());
    require_host_memory(size.into()).map_err(|error| invalid(error.message))?;
    // The checksum is verified only by a read past the end.
    file.take(size + 1).read_to_end(&mut bytes)?;
    match bytes.len() as u64 == size {
        true => Ok(bytes),
        false => Err(invalid(format!("`{name}` is damaged"))),
    }
}

fn invalid(reason: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}
