//! The schedule keys that control how a kernel is lowered: pinning each one changes the generated
//! code, and `explain` shows its default.

use serde_json::{Value, json};

use crate::support::halocline;

const QUOTIENTS: &str = "r = a / b + a[i+1] / b[i+1] + a[j+1] / b[j+1]";
const UPWIND: &str = "if a > 0 { r = a * b + b * b - a } else { r = a * a - b * a + b }";

fn program(pins: &str, statement: &str) -> String {
    format!("stencil s(in a, in b, out r) {{ @tile(1, 1, 1) {pins} {statement} }}")
}

fn emitted(pins: &str, statement: &str, form: &str, domain: &str) -> String {
    let arguments = ["compile", "-", "--target=cuda", form, domain];
    halocline(&arguments, &program(pins, statement)).success()
}

#[test]
fn a_pin_sets_the_divisions_of_a_group() {
    let groups = |pins| {
        let kernels = emitted(pins, QUOTIENTS, "--emit=ptx", "--domain=64x8x4");
        let estimates = kernels.matches("rcp.approx").count();
        (estimates, kernels.matches("bra").count())
    };
    let [together, apart, left] = ["", "@divisions(1)", "@divisions(0)"].map(groups);
    assert_eq!([together.0, apart.0, left.0], [3, 3, 0]);
    assert!(apart.1 > together.1, "{apart:?} against {together:?}");
}

#[test]
fn a_pin_keeps_a_branch() {
    let selects =
        |pins| emitted(pins, UPWIND, "--emit=ptx", "--domain=64x8x4").contains("selp.f64");
    assert_eq!(
        ["", "@select(2)", "@select(0)"].map(selects),
        [true, false, false]
    );
}

#[test]
fn a_pin_chooses_the_outputs_whose_sectors_are_fetched() {
    let fetches =
        |pins, domain| emitted(pins, "r = a + b", "--emit=ptx", domain).contains("red.global.or");
    assert!(fetches("", "--domain=63x8x4") && !fetches("@sectors(none)", "--domain=63x8x4"));
    assert!(!fetches("", "--domain=60x8x4") && fetches("@sectors(all)", "--domain=60x8x4"));
}

#[test]
fn a_pin_limits_the_outputs_that_are_streamed() {
    let streamed = |limit: &str| {
        let passes = format!("--pass-pipeline=stencil-optimize{{stream=1 {limit}}}");
        let arguments = ["compile", "-", "--target=cpu", "--emit=loops", &passes];
        let three = "stencil s(in a, out p, out q, out r) { p = a; q = -a; r = a * a }";
        halocline(&arguments, three)
            .success()
            .matches("nontemporal")
            .count()
    };
    assert_eq!(["", "stream-outputs=0"].map(streamed), [3, 0]);
}

#[test]
fn explain_shows_the_keys_that_have_an_effect() {
    let keys = |statement| {
        let arguments = ["explain", "-", "--json", "--target=cuda", "--domain=63x8x4"];
        let report = halocline(&arguments, &program("", statement)).success();
        let report: Value = serde_json::from_str(&report).unwrap();
        json!(["sectors", "select", "divisions"].map(|key| &report["kernels"][0]["schedule"][key]))
    };
    assert_eq!(keys(QUOTIENTS), json!(["ragged", null, 4]));
    assert_eq!(keys(UPWIND), json!(["ragged", 32, null]));
}
