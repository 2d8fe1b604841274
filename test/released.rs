//! Backward compatibility: files written by earlier releases still load, and give the same bits.
//! Each folder of `test/released` is named after the commit that wrote its files.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read},
    path::Path,
    process::Command,
};

use tempfile::TempDir;
use zip::ZipArchive;

use crate::support::{Finished, binary, finish, skip, targets};

/// Copies the released files to a temporary folder, since some runs append to them.
fn released() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for entry in fs::read_dir("test/released/942b6b1")
        .unwrap()
        .map(Result::unwrap)
    {
        fs::write(
            folder.path().join(entry.file_name()),
            fs::read(entry.path()).unwrap(),
        )
        .unwrap();
    }
    folder
}

fn run(folder: &TempDir, words: &str) -> Finished {
    let mut command = Command::new(binary());
    finish(
        command
            .arg("run")
            .args(words.split(' '))
            .current_dir(folder),
        "",
    )
}

/// Maps the name of each file in a `.npz` archive to its bytes.
fn arrays(path: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut archive = ZipArchive::new(File::open(path).unwrap()).unwrap();
    let count = archive.len();
    let array = |number| -> io::Result<_> {
        let (mut entry, mut bytes) = (archive.by_index(number)?, Vec::new());
        entry.read_to_end(&mut bytes)?;
        Ok((entry.name()?.to_string(), bytes))
    };

    (0..count).map(array).map(Result::unwrap).collect()
}

#[track_caller]
fn expect(folder: &TempDir, words: &str, expected: &str) {
    run(folder, &format!("{words} --outputs found.npz")).success();
    let [found, expected] = ["found.npz", expected].map(|name| arrays(&folder.path().join(name)));
    assert!(!expected.is_empty() && found == expected, "{words}");
}

#[test]
fn programs_cases_and_schedules_give_their_bits() {
    let folder = released();
    let runs = [
        ("diffusion", ".stencil"),
        ("diffusion", ".mlir"),
        ("diffusion", ".stencil --schedule schedule.toml"),
        ("diffusion", ".stencil --schedule tuned.toml"),
        ("tridiagonal", ".stencil"),
        ("tridiagonal", ".mlir"),
    ];
    for (target, (name, rest)) in itertools::iproduct!(targets(), runs) {
        let words = format!("{name}{rest} --inputs {name}.npz --target {target}");
        expect(&folder, &words, &format!("expected-{name}.npz"));
    }
}

#[test]
fn series_go_on_with_their_bits() {
    let (folder, water) = (released(), "shallow_water.stencil --target cpu");
    let first = run(&folder, &format!("{water} --inputs series.nc"));
    if first.stderr.contains("need the netCDF-C library") {
        return skip("released series", "netCDF-C is not installed");
    }
    assert!(first.stderr.contains("going on from step 8"), "{first:?}");
    for start in [
        "series.nc --steps 4",
        "series.nc4 --steps 4",
        "series.nc --record 0 --steps 12",
    ] {
        expect(
            &folder,
            &format!("{water} --inputs {start}"),
            "expected-water.npz",
        );
    }
    run(
        &folder,
        &format!("{water} --inputs series.nc --steps 3 --every 1 --outputs series.nc"),
    )
    .success();
    expect(
        &folder,
        &format!("{water} --inputs series.nc --steps 1"),
        "expected-water.npz",
    );
}
