//! Writes the results of a run: a folder or an `.npz` archive, with `NAME.npy` for each.

use std::{
    fs::File,
    io::{self, BufReader},
    mem::ManuallyDrop,
    path::{Path, PathBuf},
};

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    signature::Parameter,
};
use itertools::Itertools;
use zip::{CompressionMethod, ZipArchive, ZipWriter, write::SimpleFileOptions};

use super::{Origin, file_name, folder::Folder, npy, window::Fetch};
use crate::io::{output, output::Draft};

/// A folder or an `.npz` archive to which results will be written.
pub struct Outputs {
    path: PathBuf,
    /// The parameters to write, each with its index in the signature.
    results: Vec<(usize, Parameter)>,
    names: Vec<String>,
    /// Whether the inputs are read from the same folder or archive.
    is_in_place: bool,
}

impl Outputs {
    /// Checks before the run that `path` can be written, and that writing it would lose no input
    /// data.
    pub fn new(path: &Path, results: Vec<(usize, Parameter)>, origin: &Origin) -> Result<Self> {
        let names = results
            .iter()
            .map(|(_, each)| file_name(&each.name))
            .collect_vec();
        match output::is_named(path, "npz") {
            true => output::probe_file(path)?,
            false => {
                refuse_other_formats(path).and_then(|()| output::probe_folder(path, &names))?
            }
        }
        let inputs = origin
            .inputs
            .as_deref()
            .filter(|inputs| output::is_same(inputs, path));
        if let Some(inputs) = inputs {
            let mut folder = Folder::open(inputs, &origin.binding)
                .map_err(|_| output::would_lose(path, "all of it"))?;
            results
                .iter()
                .try_for_each(|(_, result)| folder.allow_update(result))?;
        }
        Ok(Self {
            path: path.to_owned(),
            results,
            names,
            is_in_place: inputs.is_some(),
        })
    }

    /// Writes all results atomically: none appears until all are complete.
    pub fn write(&self, fetch: &mut Fetch) -> Result<()> {
        match output::is_named(&self.path, "npz") {
            true => output::write_with(&self.path, |draft| self.write_archive(draft, fetch)),
            false => output::write_folder(&self.path, &self.names, |n, draft| {
                npy::write(draft, &self.results[n], fetch)
            }),
        }
    }

    /// Writes an uncompressed archive, as `numpy.savez` does. Floats compress poorly, and
    /// compressing them would take longer than most runs.
    fn write_archive(&self, draft: &mut Draft, fetch: &mut Fetch) -> io::Result<()> {
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        // If dropped after an error, a `ZipWriter` would try to finish and print its own error.
        let mut archive = ManuallyDrop::new(ZipWriter::new(draft));
        if self.is_in_place {
            let mut earlier = ZipArchive::new(BufReader::new(File::open(&self.path)?))?;
            let replaced = self
                .names
                .iter()
                .filter_map(|name| earlier.index_for_name(name));
            let replaced = replaced.collect_vec();
            for kept in (0..earlier.len()).filter(|number| !replaced.contains(number)) {
                archive.raw_copy_file(earlier.by_index_raw(kept)?)?;
            }
        }
        for (result, name) in self.results.iter().zip(&self.names) {
            archive.start_file(name, options.large_file(true))?;
            npy::write(&mut *archive, result, fetch)?;
        }
        ManuallyDrop::into_inner(archive).finish()?;
        Ok(())
    }
}

/// Rejects a new folder whose name looks like a file in an unsupported format, such as `out.grib`.
/// A name like `run.2` is accepted.
fn refuse_other_formats(path: &Path) -> Result<()> {
    let extension = path.extension().unwrap_or_default().to_string_lossy();
    let is_folder = path.is_dir() || path.to_string_lossy().ends_with('/');
    if is_folder || !extension.starts_with(char::is_alphabetic) {
        return Ok(());
    }
    let message = format!(
        "cannot write {}: `.{extension}` is no format of outputs",
        path.display()
    );
    Err(Diagnostic::new(message).note(
        "they are `.nc`, `.nc4`, `.npz`, and a folder of `.npy` files, whose name may end in `/`",
    ))
}
