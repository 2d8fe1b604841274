//! Checks the paths of any command before it starts: each output can be written, and takes the place of
//! nothing that is needed.

use std::{
    fs,
    path::{Path, PathBuf},
};

use clap::ArgMatches;
use halocline_core::diagnostic::{Diagnostic, Result};
use itertools::Itertools;

use crate::{
    driver::hardware,
    io::{netcdf, output},
};

/// The arguments, of all commands, that name something to read.
const SOURCES: [&str; 3] = ["file", "files", "schedule"];

/// Those that name a file to get text or a picture.
const REPORTS: [&str; 3] = ["output", "svg", "plot"];

/// The extensions of programs and of data, which no report has.
const PRECIOUS: [&str; 4] = ["stencil", "npy", "npz", "recording"];

/// Refuses the outputs that it can tell from a command's arguments, and protects its inputs from the rest.
pub fn check(arguments: &ArgMatches) -> Result<()> {
    let paths = |names: &[&str]| {
        let values = names
            .iter()
            .filter_map(|name| arguments.try_get_many::<PathBuf>(name).ok()?);
        values.flatten().cloned().collect_vec()
    };
    let is_standard = |path: &PathBuf| path == Path::new("-");
    let redirected = |path| {
        if is_standard(&path) {
            "/dev/stdin".into()
        } else {
            path
        }
    };
    let sources = paths(&SOURCES).into_iter().map(redirected).collect_vec();
    let (inputs, outputs) = (paths(&["inputs"]), paths(&["outputs"]));
    let arrays = inputs
        .iter()
        .flat_map(|path| case_files(path))
        .collect_vec();

    let others = paths(&["timings"]).into_iter().chain(hardware::file());
    let needed = [&sources[..], &arrays, &outputs, &others.collect_vec()].concat();
    let emit = arguments.try_get_raw("emit").ok().flatten();
    let is_folder = emit
        .into_iter()
        .flatten()
        .any(|form| form == "library" || form == "spirv");
    for report in paths(&REPORTS).iter().filter(|path| !is_standard(path)) {
        if is_folder {
            output::probe_folder(report, &[])?;
        } else {
            output::refuse_inputs(report, &needed)?;
            refuse_precious(report)?;
            output::probe_file(report)?;
        }
    }
    // A run may update its inputs in place. Whoever writes them then makes sure that nothing is lost.
    let is_in_place = inputs
        .iter()
        .zip(&outputs)
        .any(|(a, b)| output::is_same(a, b));
    output::protect(if is_in_place {
        sources
    } else {
        [sources, arrays].concat()
    });
    Ok(())
}

/// The files that hold a case.
fn case_files(inputs: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(inputs) else {
        return vec![inputs.to_owned()];
    };
    let paths = entries.flatten().map(|entry| entry.path());
    paths
        .filter(|path| output::is_named(path, "npy") || path.ends_with("scalars.json"))
        .collect()
}

fn refuse_precious(report: &Path) -> Result<()> {
    let Ok(real) = fs::canonicalize(report) else {
        return Ok(());
    };
    if netcdf::recognises(&real)
        || PRECIOUS
            .iter()
            .any(|extension| output::is_named(&real, extension))
    {
        let message = format!(
            "writing {} would destroy the program or the data in it",
            report.display()
        );
        return Err(Diagnostic::new(message).note("give the output another path"));
    }
    Ok(())
}
