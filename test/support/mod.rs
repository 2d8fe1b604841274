//! Shared test helpers: finding programs and files, and reporting skipped tests.

mod command;
mod field;
mod trial;

use std::{
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

pub use self::{
    command::{Finished, finish, halocline, has_gpu, targets},
    field::{Element, Field},
    trial::Trial,
};

/// The `halocline` program: `HALOCLINE_BINARY`, or else the one that cargo built.
pub fn binary() -> PathBuf {
    let path = env::var_os("HALOCLINE_BINARY").unwrap_or(env!("CARGO_BIN_EXE_halocline").into());
    std::path::absolute(path).unwrap()
}

/// The path of an LLVM tool such as `FileCheck`, if it is installed under `MLIR_SYS_220_PREFIX`.
pub fn llvm_tool(name: &str) -> Option<PathBuf> {
    let built_with = option_env!("MLIR_SYS_220_PREFIX").map(Into::into);
    let prefix = env::var_os("MLIR_SYS_220_PREFIX").or(built_with)?;
    let folders = ["bin", "libexec/llvm"].into_iter();
    let mut places = folders.map(|folder| Path::new(&prefix).join(folder).join(name));
    places.find(|path| path.exists())
}

/// Reports that the test `what`, or a part of it, is skipped because an installable tool is
/// missing. Panics instead if `HALOCLINE_REQUIRE_TOOLS=1`, as in CI.
#[track_caller]
pub fn skip(what: &str, why: &str) {
    let required = env::var("HALOCLINE_REQUIRE_TOOLS").is_ok_and(|value| value == "1");
    assert!(!required, "HALOCLINE_REQUIRE_TOOLS=1, but {why}");
    report_skip(what, why);
}

/// Prints that a test did not run. Unlike [`skip`] it never panics, so it suits causes that no
/// package can fix, such as a missing GPU. It avoids `eprintln!`, which the test harness captures.
pub fn report_skip(what: &str, why: &str) {
    let line = format!("SKIPPED {what}: {why}\n");
    io::stderr().write_all(line.as_bytes()).unwrap();
}

/// The files under `folder`, at any depth, whose names end in `.{extension}`; sorted.
pub fn files(folder: impl AsRef<Path>, extension: &str) -> Vec<PathBuf> {
    let folder = folder.as_ref();
    let entries = fs::read_dir(folder).unwrap_or_else(|why| panic!("{}: {why}", folder.display()));
    let mut found = Vec::new();
    for path in entries.map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(files(path, extension));
        } else if path.extension().is_some_and(|own| own == extension) {
            found.push(path);
        }
    }
    found.sort();
    found
}

/// The folder of public test files that `HALOCLINE_CORPUS` names. Without it, `test` is skipped.
pub fn corpus(test: &str) -> Option<PathBuf> {
    setting("HALOCLINE_CORPUS", |why| report_skip(test, why))
}

/// The Python interpreter that `HALOCLINE_PYTHON` names, which must have NumPy, xarray and xDSL. If
/// the variable is not set, `test` is skipped.
pub fn python(test: &str) -> Option<PathBuf> {
    setting("HALOCLINE_PYTHON", |why| skip(test, why))
}

fn setting(variable: &str, unset: impl Fn(&str)) -> Option<PathBuf> {
    let value = env::var_os(variable).filter(|value| !value.is_empty());
    if value.is_none() {
        unset(&format!("{variable} is not set"));
    }
    value.map(PathBuf::from)
}
