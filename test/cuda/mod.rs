//! How the CUDA driver is found and used. All but the last test run on the mock in `driver.c`.

use std::{fs, process::Command};

use itertools::Itertools;

use crate::support::{Finished, binary, finish, halocline, has_gpu};

const DOUBLE: &str = "stencil s(in u, out r) { r = 2 * u }";

/// Runs a small program on the mock driver, with these environment variables. The library path also
/// holds a `libcuda.so` that fails like the CUDA toolkit's link-time stub.
fn on_mock(target: &str, variables: &[(&str, &str)]) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    let stub = folder.path().join("stub.c");
    fs::write(&stub, "int cuInit(void) { return 34; }").unwrap();
    for (source, library) in [
        ("test/cuda/driver.c".into(), "libcuda.so.1"),
        (stub, "libcuda.so"),
    ] {
        let mut compiler = Command::new("cc");
        compiler
            .args(["-shared", "-fPIC", "-o"])
            .args([folder.path().join(library), source]);
        finish(&mut compiler, "").success();
    }
    let mut command = Command::new(binary());
    command.args(["run", "-", "--domain", "8x8x2", "--target", target]);
    finish(
        command
            .env("LD_LIBRARY_PATH", folder.path())
            .envs(variables.iter().copied()),
        DOUBLE,
    )
}

#[test]
fn the_driver_is_loaded_and_not_the_stub() {
    let finished = on_mock("auto", &[]);
    assert!(
        finished.stderr.contains("target: cuda (Mock)"),
        "{finished:?}"
    );
    finished.success();
}

#[test]
fn a_failed_load_shows_the_log() {
    let log = "ptxas fatal: Unsupported .version 8.1";
    on_mock("cuda", &[("MOCK_LOG", log)]).refusal(1, &["error 218", log]);
}

#[test]
fn auto_says_why_it_passed_over_a_card() {
    let finished = on_mock("auto", &[("MOCK_MAJOR", "6")]);
    assert!(
        finished
            .stderr
            .contains("passing over a GPU: Mock is too old"),
        "{finished:?}"
    );
    finished.success();
}

#[test]
fn a_kernel_may_have_over_541_arguments() {
    let names = || (0..600).map(|n| format!("s{n}"));
    let sums = names().map(|name| format!("r += {name}")).join("\n");
    let text = format!("stencil s(inout r[i], {}) {{ {sums} }}", names().join(", "));
    let ptx = halocline(
        &["compile", "-", "--emit", "ptx", "--gpu-arch", "sm_80"],
        &text,
    )
    .success();
    assert!(ptx.contains("_param_600") && ptx.contains(".version 8.1"));
    if has_gpu() {
        halocline(&["run", "-", "--target", "cuda", "--check"], &text).success();
    }
}
