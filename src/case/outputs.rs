//! Writes the results of a run: a folder or an `.npz` archive, with `NAME.npy` for each.

use std::{io, path::Path};

use halocline_dialects::diagnostic::Result;
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use super::{Case, file_name, npy};
use crate::{
    array::Array,
    output::{self, Draft},
};

/// Writes every field that is a result. Nothing appears until all are complete.
pub fn write(path: &Path, case: &Case) -> Result<()> {
    let (mut names, mut results) = (Vec::new(), Vec::new());
    for (parameter, array) in case.signature.parameters.iter().zip(&case.arrays) {
        let is_stored = parameter.field.as_ref().is_some_and(|field| field.written);
        if is_stored || case.results.contains(&parameter.name) {
            names.push(file_name(&parameter.name));
            results.push(array);
        }
    }
    match path.extension() {
        Some(ending) if ending.eq_ignore_ascii_case("npz") && !path.is_dir() => {
            output::write_with(path, |draft| write_archive(draft, &names, &results))
        }
        _ => output::write_folder(path, &names, |n, draft| npy::write(draft, results[n])),
    }
}

/// As `numpy.savez` does. Floats hardly compress, and it would take longer than most runs.
fn write_archive(draft: &mut Draft, names: &[String], arrays: &[&Array]) -> io::Result<()> {
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    // When dropped unfinished, it tries to finish and prints why it cannot.
    let mut archive = std::mem::ManuallyDrop::new(ZipWriter::new(draft));
    for (name, array) in names.iter().zip(arrays) {
        archive.start_file(name, options.large_file(true))?;
        npy::write(&mut *archive, array)?;
    }
    std::mem::ManuallyDrop::into_inner(archive).finish()?;
    Ok(())
}
