//! Tests specific to Vulkan. The general tests also run on Vulkan, as on every available target.

mod arithmetic;
mod devices;
mod modules;

use crate::support::{Field, Trial, halocline, targets};

fn is_tested() -> bool {
    targets().contains(&"vulkan")
}

/// A 3D field of shape n x 1 x 1 that holds `values` along i.
fn row<T: crate::support::Element>(values: &[T]) -> Field<T> {
    Field::from_fn([values.len(), 1, 1], |[i, _, _]| values[i])
}

/// Runs a program on Vulkan, and panics unless its results equal the interpreter's.
fn check(program: &str, domain: &str) {
    let flags = ["--target", "vulkan", "--domain", domain, "--check"];
    halocline(&[&["run", "-"], &flags[..]].concat(), program).success();
}

#[test]
fn a_kernel_may_have_more_buffers_than_descriptors_or_push_constants() {
    if !is_tested() {
        return;
    }
    let inputs: String = (0..70).map(|n| format!("in a{n}, ")).collect();
    let sum: String = (0..70).map(|n| format!("a{n} * {n}.5 + ")).collect();
    let program = format!("stencil wide({inputs}scale: f32, out b) {{ b = {sum}f64(scale) }}");
    check(&program, "9x3x2");
}

#[test]
fn a_buffer_may_be_larger_than_the_range_of_a_descriptor() {
    if is_tested() {
        check(
            "stencil tall(inout a) { at k = nk-1 { a = a + a[k-1] } }",
            "512x512x66",
        );
    }
}

#[test]
fn a_launch_may_have_more_blocks_than_one_axis_takes() {
    if is_tested() {
        let program = "stencil many(out a) { @tile(1, 1, 1) @block(1, 1, 1) a = real(3 * j + i) }";
        check(program, "3x70001x1");
    }
}

#[test]
fn a_long_loop_is_finished_or_refused() {
    if !is_tested() {
        return;
    }
    let program = "stencil count(in n, out x) { x = 0.0; while x < n { x = x + 1.0 } }";
    for (turns, must_finish) in [(60_000.0, true), (100_000.0, false)] {
        let limits = row(&[3.0, turns, 0.0]);
        let trial = Trial::new(program).input("n", &limits);
        let finished = trial.attempt("vulkan");
        if must_finish || finished.status == Some(0) {
            finished.success();
            trial
                .output("vulkan", "x")
                .assert_same(&limits, "the count");
        } else {
            finished.refusal(1, &["has cut a loop short"]);
            assert!(!trial.outputs("vulkan").exists());
        }
    }
}

#[test]
fn bench_times_it_and_checks_the_result() {
    if !is_tested() {
        return;
    }
    let flags = ["--target", "vulkan", "--domain", "16x8x4", "--json"];
    let command = [&["bench", "examples/tridiagonal.stencil"], &flags[..]].concat();
    let report: serde_json::Value =
        serde_json::from_str(&halocline(&command, "").success()).unwrap();
    assert_eq!(report[0]["target"], "vulkan");
    assert_eq!(report[0]["checked"], true);
    assert!(report[0]["microseconds"].as_f64().unwrap() > 0.0);
}
