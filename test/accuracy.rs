//! Which results `run --check` accepts, and which it rejects.

use crate::support::{Field, Trial, halocline};

const FAST: [&str; 3] = ["--math", "fast", "--check"];

/// A fast-mode run of `r = value`, on inputs for which `a * b - c` cancels almost completely at
/// three points. There a fused multiply-add gives a visibly different result.
fn cancelling(value: &str) -> Trial {
    let (a, b) = (|i| 1.0 + 0.001 * i as f64, |i| 1.7 + 0.003 * i as f64);
    let c = |i| a(i) * b(i) * if i % 400 == 7 { 1.0 + 1e-11 } else { 0.5 };
    Trial::new(&format!(
        "stencil s(in a[i], in b[i], in c[i], out r[i]) {{ r = {value} }}"
    ))
    .input("a", &Field::from_fn([1000], |[i]| a(i)))
    .input("b", &Field::from_fn([1000], |[i]| b(i)))
    .input("c", &Field::from_fn([1000], |[i]| c(i)))
    .flags(&FAST)
}

#[test]
fn fast_mode_may_differ_where_a_program_is_ill_conditioned() {
    for value in [
        "1 / (a * b - c)",
        "log(abs(a * b - c))",
        "a * b * 3 - c * 3 - 1.5 * (a * b)",
    ] {
        cancelling(value).attempt("cpu").success();
        cancelling(value)
            .flags(&["--steps", "2"])
            .attempt("cpu")
            .success();
    }
}

#[test]
fn a_check_that_compared_only_nan_fails() {
    let check = |body: &str, flags: &[&str]| {
        let text = format!("stencil s(inout u[i, j]) {{ {body} }}");
        halocline(
            &[
                &[
                    "run", "-", "--target", "cpu", "--domain", "9x9x1", "--check",
                ],
                flags,
            ]
            .concat(),
            &text,
        )
    };
    for body in ["u = sqrt(-1 - abs(u[i+1]))", "at i = 0 { u = nan }"] {
        check(body, &[]).refusal(1, &["only NaN", "`u`"]);
        check(body, &["--math", "fast"]).refusal(1, &["only NaN"]);
    }
    check("u = if i < 8 then nan else u + 1", &[]).success();
    check("u = u", &[]).success();
}
