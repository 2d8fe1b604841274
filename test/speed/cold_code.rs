//! Edges and corners get short code, and a long kernel shares its launch only where that pays.

use itertools::Itertools;

use super::{check, explain};
use crate::support::halocline;

/// The calls in a program's PTX of Halocline's subroutine `name`.
fn calls(program: &str, name: &str) -> usize {
    let command = ["compile", "-", "--emit=ptx", "--domain=64x64x8"];
    let ptx = halocline(&command, program).success();
    ptx.matches(&format!("halocline_{name}_f64,")).count()
}

/// A stencil that adds `count` terms to `u` in `region`. `term` gets an offset.
fn with_terms(region: &str, count: usize, term: fn(usize) -> String) -> String {
    let sum = (1..=count).map(term).join(" + ");
    format!("stencil s(in a, inout u) {{ at {region} {{ u += {sum} }} }}")
}

#[test]
fn a_corner_calls_its_routines() {
    let term = |n| format!("sin(a[i+{n}]) * atan2(a[j+{n}], a) + f64(exp(f32(a[k+{n}])))");
    let corner = with_terms("i = 0, j = 0", 3, term);
    assert_eq!(calls(&corner, "sin"), 3);
    assert_eq!(calls(&with_terms("i in 1..", 3, term), "sin"), 0);
    check(&corner, "40x40x5");
}

#[test]
fn an_edge_calls_its_divisions() {
    let term = |n| format!("a[i+{n}] / a[j+{n}]");
    let edge = with_terms("i = 0", 40, term);
    let multiplies = |program: &str| {
        let command = ["compile", "-", "--emit=ptx", "--domain=64x64x8"];
        halocline(&command, program)
            .success()
            .contains("fma.rn.f64")
    };
    assert_eq!(calls(&edge, "divide"), 40);
    assert!(!multiplies(&edge) && multiplies(&with_terms("i in 1..", 40, term)));
    check(&edge, "40x40x5");
}

#[test]
fn only_a_short_kernel_shares_its_launch_with_an_unrelated_one() {
    let launches = |count: usize| {
        let inputs = (0..count).map(|n| format!("in a{n}")).join(", ");
        let sum = (0..count).map(|n| format!("a{n}")).join(" + ");
        let program = format!(
            "stencil s({inputs}, in b[i, j], out r, out t[i, j]) {{ t = 2 * b; r = {sum} }}"
        );
        explain(&program, &[])["launches"].clone()
    };
    assert_eq!([launches(2), launches(16)], [1, 2]);
}
