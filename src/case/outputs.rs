//! Writes the results of a run: a folder or an `.npz` archive, with `NAME.npy` for each.

use std::{io, path::Path};

use halocline_dialects::diagnostic::Result;
use halocline_passes::analysis::Parameter;
use itertools::Itertools;
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use super::{file_name, npy, window::Fetch};
use crate::output::{self, Draft};

/// Writes these parameters, each with its number. Nothing appears until all are complete.
pub fn write(path: &Path, results: &[(usize, Parameter)], fetch: &mut Fetch) -> Result<()> {
    if output::is_named(path, "npz") {
        return output::write_with(path, |draft| write_archive(draft, results, fetch));
    }
    let names = results.iter().map(|(_, each)| file_name(&each.name));
    output::write_folder(path, &names.collect_vec(), |n, draft| {
        npy::write(draft, &results[n], fetch)
    })
}

/// As `numpy.savez` does. Floats hardly compress, and it would take longer than most runs.
fn write_archive(
    draft: &mut Draft,
    results: &[(usize, Parameter)],
    fetch: &mut Fetch,
) -> io::Result<()> {
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    // When dropped unfinished, it tries to finish and prints why it cannot.
    let mut archive = std::mem::ManuallyDrop::new(ZipWriter::new(draft));
    for result in results {
        archive.start_file(file_name(&result.1.name), options.large_file(true))?;
        npy::write(&mut *archive, result, fetch)?;
    }
    std::mem::ManuallyDrop::into_inner(archive).finish()?;
    Ok(())
}
