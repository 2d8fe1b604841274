//! The cost model's estimates, the hardware description file that it reads, and `halocline fit`,
//! which calibrates that file.

use std::{fs, path::Path, process::Command};

use serde_json::Value;

use super::{benchmark, explain, traffic};
use crate::support::{Finished, binary, finish, halocline};

const COPY: &str = "stencil s(in a, out r) { r = a }";

/// Runs `explain` on a stencil that copies a field, with `file` as the hardware description.
fn explain_on(file: &Path) -> Finished {
    let mut command = Command::new(binary());
    command.args([
        "explain",
        "-",
        "--json",
        "--target=vulkan",
        "--domain=256x256x137",
    ]);
    finish(command.env("HALOCLINE_HARDWARE", file), COPY)
}

#[test]
fn a_description_with_slower_memory_predicts_a_slower_copy() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("card.toml");
    let microseconds = |rate: &str| {
        let text = format!("version = 1\n[gpu]\nmemory_bytes_per_second = {rate}\n");
        fs::write(&file, text).unwrap();
        let found: Value = explain_on(&file).success().parse().unwrap();
        found["kernels"][0]["predicted_microseconds"]
            .as_f64()
            .unwrap()
    };
    let ratio = microseconds("1e11") / microseconds("2e11");
    assert!((1.9..2.1).contains(&ratio), "{ratio}");
}

#[test]
fn a_description_that_is_wrong_is_refused_with_its_fault() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("card.toml");
    for (text, complaint) in [
        ("[gpu]\ncores = 4", "version = 1"),
        ("version = 1\n[gpu]\ncors = 4", "no figure `cors`"),
        (
            "version = 1\n[gpu]\ncores = 0",
            "`cores` needs a number above 0",
        ),
        ("version = 1\n[tpu]", "no `tpu`"),
    ] {
        fs::write(&file, text).unwrap();
        let stderr = explain_on(&file).stderr;
        assert!(
            stderr.contains(complaint) && stderr.contains("card.toml"),
            "{stderr}"
        );
    }
}

#[test]
fn a_fit_writes_a_description_that_the_planner_takes() {
    let folder = tempfile::tempdir().unwrap();
    let [timings, file] = ["timings.jsonl", "cpu.toml"].map(|name| folder.path().join(name));
    let shared = [
        "fit",
        "--target=cpu",
        "--timings",
        timings.to_str().unwrap(),
    ];
    for program in [
        "examples/diffusion.stencil",
        "benchmarks/programs/box_filter.stencil",
    ] {
        let own = [program, "--no-fit", "--domain=16x16x8", "--tilings=2"];
        halocline(&[&shared[..], &own].concat(), "").success();
    }
    assert_eq!(fs::read_to_string(&timings).unwrap().lines().count(), 2);
    let fitted = halocline(&[&shared[..], &["-o", file.to_str().unwrap()]].concat(), "");
    assert!(fitted.stderr.contains("held out"), "{}", fitted.stderr);
    fitted.success();
    explain_on(&file).success();
}

#[test]
fn spills_are_foreseen_where_a_pin_forces_them() {
    let spilled = |pin: &str| {
        let program = benchmark("weno").replace("next = ", &format!("{pin} next = "));
        let found = explain(&program, &[]);
        let kernels = found["kernels"].as_array().unwrap().iter();
        kernels
            .map(|kernel| kernel["predicted_spill_bytes"].as_u64().unwrap())
            .sum::<u64>()
    };
    assert_eq!(spilled(""), 0);
    assert!(spilled("@tile(4, 4, 1) @registers(32)") > 0);
}

#[test]
fn a_transport_scheme_with_six_results_stays_near_the_floor() {
    let found = explain(&benchmark("transport"), &[]);
    assert!(traffic(&found) < 1.6, "{}", traffic(&found));
}

/// Each statement divides once and reads the previous result several times, so recomputing a result
/// for each reader would multiply the divisions. There must be exactly one for each statement.
#[test]
fn costly_pointwise_statements_are_not_copied() {
    let step = |n| {
        format!(
            "x{} = if x{n} > b then x{n} / (b + {n}) else exp(x{n}); r{} = x{}\n",
            n + 1,
            n % 3,
            n + 1
        )
    };
    let steps: String = (0..30).map(step).collect();
    let found = explain(
        &format!("stencil s(in x0, in b, out r0, out r1, out r2) {{\n{steps}}}"),
        &[],
    );
    assert_eq!(found["per_point"]["divisions"], 30.0);
}
