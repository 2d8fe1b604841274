//! `temporary` and `alias`, which generated programs use, and the removal of dead code.

use super::experiment::Experiment;
use crate::support::halocline;

const DOMAIN: [i64; 3] = [5, 3, 4];

/// Counts the occurrences of an operation in the front end's IR for the program `text`.
fn count(operation: &str, text: &str) -> usize {
    let translated = halocline(&["opt", "-", "--domain", "8x8x8"], text);
    assert_eq!(translated.status, Some(0), "{}", translated.stderr);
    translated.stdout.matches(&format!("= {operation}")).count()
}

#[test]
fn a_temporary_is_zero_wherever_it_was_not_assigned() {
    let text = "stencil s(out branch, out level, out neighbour, out turns, out total) {
        temporary a; temporary b; temporary c; temporary d[i, j, k, 2]; temporary e[i, j]
        temporary unread
        unread = 1
        if i > 1 { if i > 2 { a = 7 }; branch = a } else { branch = a - 1 }
        at k = 0 { b = 2 }
        level = b
        at i in 0..ni { c = 3 }
        neighbour = c[i+1]
        turns = 0
        while turns < 4 { d[1] += 1; turns += d[0] + d[1] }
        forward { e += 1; total = e }
    }";
    Experiment::new(text, DOMAIN)
        .gives_inside("branch", |[i, ..]| [-1.0, -1.0, 0.0, 7.0, 7.0][i as usize])
        .gives_inside("level", |[.., k]| if k == 0 { 2.0 } else { 0.0 })
        .gives_inside("neighbour", |[i, ..]| if i < 4 { 3.0 } else { 0.0 })
        .gives_inside("turns", |_| 6.0)
        .gives_inside("total", |[.., k]| (k + 1) as f64)
        .run();
}

#[test]
fn a_temporary_of_one_branch_is_no_stage() {
    let text = "stencil s(in u, out r) {
        temporary t; temporary unread
        if u > 0 { t = 2 * u; r = t } else { r = 0 }
        unread = t[i+1]
    }";
    let plain = "stencil s(in u, out r) { if u > 0 { r = 2 * u } else { r = 0 } }";
    for operation in ["stencil.apply", "stencil.access"] {
        assert_eq!(count(operation, text), count(operation, plain));
    }
    assert_eq!(count("stencil.apply", text), 1);
}

#[test]
fn neither_a_temporary_nor_dead_code_parts_two_sweeps() {
    let text = "stencil s(in u, out r) {
        temporary up; temporary unread
        forward { up = up[k-1] + u }
        unread = up[i+1]
        temporary down
        backward { down = down[k+1] + up; r = down }
    }";
    assert_eq!(count("stencil.sweep", text), 1);
}

#[test]
fn an_alias_sees_and_assigns_its_field() {
    let text = "stencil s(inout q, out r) {
        alias old = q; alias new = q
        new = old + 1
        r = old * 2
    }";
    Experiment::new(text, DOMAIN)
        .given_inside("q", |[i, ..]| i as f64)
        .gives_inside("q", |[i, ..]| (i + 1) as f64)
        .gives_inside("r", |[i, ..]| (2 * i + 2) as f64)
        .run();
}

#[test]
fn misplaced_declarations_are_refused() {
    for (body, phrase) in [
        ("alias a = wnid; r = a", "did you mean `wind`?"),
        ("alias a = dt; r = a", "`dt` is no field of `s`"),
        ("alias r = wind; r = 1", "`r` is defined twice"),
        ("alias a = wind; a = 1; r = a", "`a` is an `in` field"),
        ("r = 1; alias a = r", "`alias` stands at the start"),
        ("if wind > 0 { temporary t; r = t }", "`temporary` cannot"),
    ] {
        let text = format!("stencil s(in wind, dt, out r) {{ {body} }}");
        halocline(&["opt", "-"], &text).refusal(1, &[phrase]);
    }
}
