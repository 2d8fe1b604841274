//! What makes kernels fast changes no result. Nothing here is timed.

mod boundaries;
mod branches;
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

/// The text of one of `benchmarks/programs`.
fn benchmark(name: &str) -> String {
    fs::read_to_string(format!("benchmarks/programs/{name}.stencil")).unwrap()
}

/// What `explain` says of a program for a GPU, on a model's domain.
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

/// The bytes that its kernels move, over those of the floor.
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
