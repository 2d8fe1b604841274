//! Optimisations: each applies where it should, and changes no result. The tests inspect generated
//! code and `explain` reports, and assert nothing about measured times.

mod boundaries;
mod branches;
mod cold_code;
mod cost_model;
mod divisions;
mod lowering_keys;
mod registers;
mod rows;
mod sectors;
mod sweep_fusion;
mod sweeps;
mod tuning;
mod vectors;
mod warp_tiles;

use std::fs;

use serde_json::Value;

use crate::support::{Trial, halocline};

const AS_ON_A_GPU: &str = "--pass-pipeline=stencil-optimize{target=cuda}";

/// The source of the program `name` in `benchmarks/programs`.
fn benchmark(name: &str) -> String {
    fs::read_to_string(format!("benchmarks/programs/{name}.stencil")).unwrap()
}

/// The JSON report of `halocline explain` for CUDA on 256x256x137, a typical domain of a model.
fn explain(program: &str, flags: &[&str]) -> Value {
    let command = [
        "explain",
        "-",
        "--json",
        "--target=cuda",
        "--domain=256x256x137",
    ];
    let json = halocline(&[&command[..], flags].concat(), program).success();
    serde_json::from_str(&json).unwrap()
}

/// The ratio of the bytes that the kernels move to the compulsory traffic (`floor_bytes`), from a
/// report of [`explain`]. It is 1 if each needed input is read once and each output written once.
fn traffic(explanation: &Value) -> f64 {
    explanation["bytes"].as_f64().unwrap() / explanation["floor_bytes"].as_f64().unwrap()
}

/// Compares each target with the interpreter, under its own schedule and under a GPU's.
fn check(program: &str, domain: &str) {
    for pipeline in [AS_ON_A_GPU, "--pass-pipeline=stencil-optimize"] {
        let flags = ["--check", "--domain", domain, pipeline];
        Trial::new(program).flags(&flags).run();
    }
}
