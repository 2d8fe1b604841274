//! Tests that a time series can be extended by a restart, and keeps its complete records after a
//! failure.

use std::path::Path;

use halocline_core::diagnostic::Diagnostic;

use super::{Recorder, Request};
use crate::{Case, Program, ReadOptions, Source, Target, io::netcdf};

const PROGRAM: &str = "stencil s(inout u, in c[j], out v, dt) { u += dt * c * u[i+1]\n v = u }";

fn program(inputs: Option<&Path>) -> Program {
    let options = ReadOptions {
        domain: inputs.is_none().then_some([5, 4, 3]),
        inputs: inputs.map(Path::to_owned),
        ..ReadOptions::default()
    };
    Program::read(&Source::new("s.stencil", PROGRAM), &options).unwrap()
}

/// Runs `steps` time steps in the interpreter, recording the initial state and the state after each
/// step.
fn series(program: &Program, path: &Path, steps: u64) -> (Recorder, Case) {
    let request = Request {
        outputs: Some(path),
        ..Request::default()
    };
    let mut recorder = Recorder::new(program.subject(), &request, true).unwrap();
    let (mut case, first) = (program.case().unwrap(), program.first_step());
    let executable = program.compile(Target::Interp).unwrap();
    for step in first..=first + steps {
        if step > first {
            executable.run(&mut case).unwrap();
        }
        recorder
            .record(step, &mut |number, window| case.fetch(number, window))
            .unwrap();
    }
    (recorder, case)
}

#[test]
fn a_series_goes_on_in_its_own_file() {
    if !netcdf::is_available() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let [whole, halves] = ["whole.nc", "halves.nc"].map(|name| folder.path().join(name));
    series(&program(None), &whole, 4);
    series(&program(None), &halves, 2);
    let (mut recorder, case) = series(&program(Some(&halves)), &halves, 2);
    recorder
        .finish(4, &mut |number, window| case.fetch(number, window))
        .unwrap();
    assert_eq!(
        std::fs::read(whole).unwrap(),
        std::fs::read(halves).unwrap()
    );
}

#[test]
fn a_record_that_fails_does_not_count() {
    if !netcdf::is_available() {
        return;
    }

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("series.nc");
    let (mut recorder, case) = series(&program(None), &path, 2);
    let failed = recorder.record(3, &mut |number, window| match number {
        0 => halocline_core::array::Array::zeros(
            case.arrays[0].element(),
            &crate::io::case::window::sizes(window),
        ),
        _ => Err(Diagnostic::new("a rank is gone")),
    });
    assert_eq!(failed.unwrap_err().message, "a rank is gone");
    let continued = program(Some(&path));
    assert_eq!(continued.first_step(), 2);
    assert_eq!(continued.case().unwrap().arrays, case.arrays);
}

#[test]
fn only_netcdf_holds_a_series() {
    let request = Request {
        outputs: Some(Path::new("results.npz")),
        ..Request::default()
    };
    let refusal = Recorder::new(program(None).subject(), &request, true)
        .err()
        .unwrap();
    assert!(refusal.message.contains("only a NetCDF file"));
}
