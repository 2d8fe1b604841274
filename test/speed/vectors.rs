//! Vectorisation and cache optimisations on the CPU: the same bits at every vector width, and what
//! `explain` reports about them.

use serde_json::Value;

use super::benchmark;
use crate::support::{Trial, halocline};

/// A program whose vector lanes diverge: branches, a loop and a gather that depend on the data, a
/// masked store, and a periodic read inside a sweep.
const DIVERGENT: &str = "stencil s(in a, inout b, out r, inout t) {
    boundary periodic i for a
    if a > 0.7 { b = log(a) + exp(b) } else if a > 0.2 { b = max(b, a[i-1]) }
    while b > 0.3 { b *= a / 2 }
    r = a[k + i64(3 * a) within 0..=2] + min(b, 0)
    forward k in 1.. { if t[k-1] > a[i+2] { t = t[k-1] / b } }
}";

/// Three stages, each of which reads the previous one in neighbouring rows. The last updates the
/// input in place.
const STAGES: &str = "stencil s(inout q, in w) {
    @keep(memory) flux = w * (q[j+1] - q)
    @keep(memory) slope = flux - flux[j-1] + flux[i+1]
    q = q + slope[j+1] - slope[j-2] + q[i-1]
}";

fn explain(program: &str, domain: &str, flags: &[&str]) -> Value {
    let command = ["explain", "-", "--json", "--target=cpu", "--domain", domain];
    serde_json::from_str(&halocline(&[&command[..], flags].concat(), program).success()).unwrap()
}

fn check(program: &str, domain: &str, flags: &[&str]) {
    let flags = [&["--check", "--domain", domain], flags].concat();
    Trial::new(program).flags(&flags).attempt("cpu").success();
}

fn llvm(program: &str, domain: &str, flags: &[&str]) -> String {
    let command = [
        "compile",
        "-",
        "--target=cpu",
        "--emit=llvm",
        "--domain",
        domain,
    ];
    halocline(&[&command[..], flags].concat(), program).success()
}

#[test]
fn every_width_has_the_interpreters_bits() {
    for lanes in [1, 2, 4, 8, 16, 64] {
        let passes = format!("--pass-pipeline=stencil-optimize{{vector={lanes} stream=1}}");
        for (domain, precision) in [
            ("3x2x4", "f64"),
            ("37x3x4", "f32"),
            ("1x67x3", "f64"),
            ("531x1x3", "f64"),
        ] {
            check(DIVERGENT, domain, &[&passes, "--precision", precision]);
        }
    }
}

#[test]
fn no_arithmetic_of_a_sweep_stays_scalar() {
    let program = "stencil s(in a, out r) {
        forward { at k = 0 { f = a }; at k in 1.. { f = exp(-f[k-1]) / a }; r = f * a }
    }";
    for (domain, layout) in [
        ("32x4x9", "padded"),
        ("100x1x9", "fortran"),
        ("1x64x9", "padded"),
        ("4x16x9", "c"),
    ] {
        let flags = [
            "--pass-pipeline=stencil-optimize{vector=4}",
            "--layout",
            layout,
        ];
        let code = llvm(program, domain, &flags);
        assert!(
            code.contains("fdiv <4 x double>") && !code.contains("fdiv double"),
            "{domain}"
        );
        assert_eq!(code.contains("gather"), layout == "c", "{domain}");
    }
}

#[test]
fn explain_gives_the_lanes_or_the_reason_for_none() {
    let kernel = |program: &str, domain| explain(program, domain, &[])["kernels"][0].clone();
    let pinned = |lanes| format!("stencil s(in a, out r) {{ @vector({lanes}) r = a * a }}");
    let wide = kernel(&pinned(8), "1x20x3");
    assert_eq!(
        (&wide["vector_lanes"], &wide["vector_axis"]),
        (&8.into(), &"j".into())
    );
    assert_eq!(kernel(&pinned(8), "3x20x3")["vector_lanes"], 4);
    assert_eq!(
        kernel(&pinned(8), "1x1x1")["scalar_reason"],
        "it has one point"
    );
    assert_eq!(
        kernel(&pinned(1), "9x9x9")["scalar_reason"],
        "its schedule says so"
    );
}

#[test]
fn a_pin_outlives_a_change_of_the_axes() {
    let program = "stencil s(in a, out r) { @vector(2) r = a * a }";
    let code = llvm(program, "16x16x16", &["--layout=c"]);
    assert!(code.contains("fmul <2 x double>"));
}

#[test]
fn stages_slide_together_and_their_temporaries_leave_memory() {
    for domain in ["48x48x64", "4000x300x64"] {
        let plan = explain(STAGES, domain, &[]);
        assert_eq!(
            (&plan["launches"], &plan["temporaries"]["bytes"]),
            (&1.into(), &0.into())
        );
    }
    // A shared loop is parallel over levels. Two would leave cores idle, so the kernels stay apart.
    assert_ne!(explain(STAGES, "4000x300x2", &[])["launches"], 1);
    for step in ["none", "levels", "rows"] {
        let program = STAGES.replace("@keep(memory)", &format!("@slide({step})"));
        check(&program, "21x13x3", &[]);
        check(
            &program,
            "21x13x3",
            &["--pass-pipeline=stencil-optimize{tile=1,3,1}"],
        );
    }
}

#[test]
fn only_large_outputs_that_nothing_reads_are_streamed() {
    let streams = |program, domain| llvm(program, domain, &[]).contains("!nontemporal");
    let copy = "stencil s(in a, out r) { r = 2 * a }";
    assert!(streams(copy, "512x256x80") && !streams(copy, "512x16x8"));
    assert!(!streams("stencil s(inout a) { a *= 2 }", "512x256x80"));
}

#[test]
fn blocks_of_rows_keep_neighbouring_levels_in_the_cache() {
    let smoother = benchmark("smoother27");
    let rows =
        |domain| explain(&smoother, domain, &[])["kernels"][0]["schedule"]["block_rows"].clone();
    assert!(rows("2048x2048x16").is_i64() && rows("32x32x16").is_null());
    check(
        &smoother,
        "9x11x5",
        &["--pass-pipeline=stencil-optimize{block-rows=4}"],
    );
}

#[test]
fn a_block_of_one_task_updates_each_point_once() {
    check(
        "stencil s(inout a) { @block_rows(1) a += 1 }",
        "1x600x3",
        &[],
    );
    check(
        "stencil s(inout a) { @block_rows(1) @slide(rows) a += 1 }",
        "8x6x3",
        &[],
    );
}

#[test]
fn columns_along_j_keep_their_vectors() {
    let program = "stencil s(in a, out r) { t = exp(a); u = log(t[j+1] + t); r = u[j-1] + u }";
    let plan = explain(program, "1x16384x64", &[]);
    assert!(
        plan["kernels"]
            .as_array()
            .unwrap()
            .iter()
            .all(|kernel| kernel["vector_axis"] == "j")
    );
}

#[test]
fn a_pin_of_the_step_is_obeyed_or_refused() {
    let program = |pins| format!("stencil s(in a, out r) {{ {pins} t = a * a; r = t[j+1] + t }}");
    assert_eq!(
        explain(&program("@slide(rows)"), "320x320x2", &[])["launches"],
        1
    );
    let marching = program("@slide(rows) @march(1, 4, 1)");
    halocline(&["explain", "-", "--target=cpu"], &marching).refusal(1, &["cannot obey `slide`"]);
}
