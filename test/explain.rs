//! The text, JSON and SVG reports of `halocline explain`.

use std::fs;

use itertools::{Itertools, iproduct};
use serde_json::{Value, json};

use crate::support::{files, halocline};

const PAIR: &str = "stencil pair(in u, in w[k], out r) {
    d = (u[i+1] - u) / w
    r = d * d[j-1]
}";

fn explain(text: &str, flags: &[&str]) -> String {
    let arguments = ["explain", "-", "--target=cuda", "--domain=16x8x4"];
    halocline(&[&arguments, flags].concat(), text).success()
}

fn data(text: &str, flags: &[&str]) -> Value {
    serde_json::from_str(&explain(text, &[&["--json"], flags].concat())).unwrap()
}

fn column(list: &Value, key: &str) -> Value {
    let items = list.as_array().unwrap().iter();
    items.map(|item| item[key].clone()).collect()
}

#[test]
fn it_names_types_as_the_language_does() {
    let text = explain("stencil s(in a, out r: bool) { r = a > 0 }", &[]);
    assert!(text.contains("[i, j, k]: bool"), "{text}");
}

#[test]
fn a_copy_and_its_temporary_are_named_after_their_field() {
    let text = "stencil s(inout h, inout u, inout v) {
        h -= h[i-1] + u[i+1] + v[j+1]; u -= u[j-1] + u[j+1]; v -= v[i-1] + v[i+1]
    }";
    let found = data(text, &[]);
    let kernels = found["kernels"].as_array().unwrap();
    for field in ["h", "u", "v"] {
        let named = |kernel: &&Value| kernel["name"] == format!("copy to {field}");
        let copy = kernels.iter().filter(named).exactly_one().unwrap();
        assert_eq!(column(&copy["reads"], "name"), json!([field]));
        assert_eq!(column(&copy["writes"], "name"), json!([field]));
    }
}

#[test]
fn it_counts_the_kernels_that_a_pipeline_leaves() {
    let found = data(PAIR, &["--pass-pipeline=cse"]);
    assert_eq!(
        (&found["format"], &found["planned"]),
        (&json!(1), &json!(false))
    );
    assert_eq!(
        column(&found["fields"][0]["halo"], "below"),
        json!([0, 1, 0])
    );
    assert_eq!(
        column(&found["fields"][0]["halo"], "above"),
        json!([1, 0, 0])
    );
    assert_eq!(column(&found["kernels"], "name"), json!(["d", "r"]));
    assert_eq!(
        column(&found["kernels"], "points"),
        json!([[16, 9, 4], [16, 8, 4]])
    );
    assert_eq!(column(&found["stages"], "reads_stages"), json!([[], ["d"]]));

    let costs = column(&found["kernels"], "per_point");
    assert_eq!(column(&costs, "additions"), json!([1.0, 0.0]));
    assert_eq!(column(&costs, "multiplications"), json!([0.0, 1.0]));
    assert_eq!(column(&costs, "divisions"), json!([1.0, 0.0]));
    assert_eq!(found["per_point"]["divisions"], 9.0 / 8.0);

    let (floor, d) = (8 * (17 * 9 * 4 + 4 + 16 * 8 * 4), 8 * 16 * 9 * 4);
    assert_eq!(found["floor_bytes"], floor);
    assert_eq!(found["bytes"], floor + 2 * d);
    assert_eq!(found["temporaries"]["buffers"], 1);
    assert!(found["temporaries"]["bytes"].as_u64().unwrap() >= d);
}

#[test]
fn it_tells_what_the_planner_fused_and_why() {
    let pinned = |keep| data(&PAIR.replace("d =", &format!("@keep({keep}) d =")), &[]);
    let (fused, apart) = (pinned("recompute"), pinned("memory"));
    assert_eq!(fused["planned"], true);
    assert_eq!(column(&fused["kernels"], "stages"), json!([["d", "r"]]));
    assert_eq!(
        column(&fused["stages"], "keep"),
        json!(["recompute", "memory"])
    );
    assert_eq!(fused["bytes"], fused["floor_bytes"]);
    assert_eq!(column(&apart["kernels"], "stages"), json!([["d"], ["r"]]));
    assert!(apart["stages"][0]["why"].as_str().unwrap().contains("pin"));
}

#[test]
fn the_text_and_the_picture_show_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("pair.svg");
    let text = explain(
        PAIR,
        &["--pass-pipeline=cse", "--svg", path.to_str().unwrap()],
    );
    for phrase in [
        "halo i+0..i+1, j-1..j+0",
        "Kernel 2: r",
        "temporary d",
        "1 multiplication,",
    ] {
        assert!(text.contains(phrase), "no `{phrase}` in\n{text}");
    }
    let picture = fs::read_to_string(path).unwrap();
    assert_eq!(picture, explain(PAIR, &["--pass-pipeline=cse", "--svg=-"]));
    assert!(picture.starts_with("<svg") && picture.contains("Kernel 1: d"));
    assert_eq!(picture.matches("<polygon").count(), 1, "one arrow");
}

#[test]
fn every_stage_of_our_programs_is_in_a_kernel() {
    let folder = tempfile::tempdir().unwrap();
    let picture = folder.path().join("graph.svg");
    for (path, target) in iproduct!(files("benchmarks/programs", "stencil"), ["cuda", "cpu"]) {
        let arguments = [
            "explain",
            path.to_str().unwrap(),
            "--json",
            "--svg",
            picture.to_str().unwrap(),
            "--target",
            target,
        ];
        let found: Value = serde_json::from_str(&halocline(&arguments, "").success()).unwrap();
        let kernels = found["kernels"].as_array().unwrap().iter();
        let members = kernels
            .flat_map(|kernel| kernel["stages"].as_array().unwrap())
            .collect_vec();
        for stage in found["stages"].as_array().unwrap() {
            assert!(
                members.contains(&&stage["name"]),
                "{path:?} on {target}: {stage}"
            );
        }
        // `floor_bytes`, the compulsory traffic, counts every point of a statement under an `if`.
        // Kernels touch only the points that can change, so one program moves less than its floor.
        assert_eq!(
            found["bytes"].as_u64() < found["floor_bytes"].as_u64(),
            path.ends_with("guarded_corners.stencil"),
            "{path:?}"
        );
    }
}

#[test]
fn a_program_may_have_no_kernel() {
    let arguments = ["explain", "-", "--target=cpu", "--svg=-"];
    assert!(
        halocline(&arguments, "func.func @nothing() { return }")
            .success()
            .contains("0 kernels")
    );
}

#[test]
fn the_interpreter_has_nothing_to_explain() {
    halocline(&["explain", "-", "--target=interp"], PAIR).refusal(2, &["no kernels"]);
}
