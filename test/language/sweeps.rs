//! The features of vertical sweeps that real models need, against expected values computed in Rust.

use super::coverage::{NI, NJ, NK, experiment, n, u, v};
use crate::support::{Field, Trial, halocline};

fn sum_up_to([i, j, k]: [i64; 3]) -> f64 {
    (0..=k).map(|k| u([i, j, k])).sum()
}

#[test]
fn a_recurrence_may_be_written_in_any_way() {
    for body in [
        "forward { at k = 0 { s = u }; at k in 1.. { s = s[k-1] + u } }",
        "at k = 0 { s = u }; forward k in 1.. { s = s[k-1] + u }",
        "forward { s = if k == 0 then u else s[k-1] + u }",
        "forward { if k > 0 { s = s[k-1] + u } else { s = u } }",
        "s = u; forward k in 1.. { s += s[k-1] }",
        "s = u; forward k in ..nk-1 { s[k+1] += s }",
        "var total[i, j] = 0; forward { total += u; s = total }",
    ] {
        experiment(&format!("stencil t(in u, out r) {{ {body}; r = s }}"))
            .given_inside("u", u)
            .gives_inside("r", sum_up_to)
            .run();
    }
}

#[test]
fn sweeps_see_both_boundary_levels_and_leave_gaps() {
    let text = "stencil s(in u, out r, out ends) {
        at k = 0    { t = u }
        at k = nk-1 { t = 1 }
        forward k in 1..nk-1  { t = t[k-1] + u }
        backward k in 1..nk-1 { t *= t[k+1] }
        r = t
        forward {
            at k = 0    { edge = u; ends = 1 }
            at k = nk-1 { edge = 2; ends = 2 }
        }
        at k = 0    { r += edge }
        at k = nk-1 { r += edge }
    }";
    let product =
        |[i, j, k]: [i64; 3]| (k..NK - 1).rev().fold(1.0, |t, k| sum_up_to([i, j, k]) * t);
    experiment(text)
        .given_inside("u", u)
        .gives_inside("r", |at| match at[2] {
            0 => 2.0 * u(at),
            k if k == NK - 1 => 3.0,
            _ => product(at),
        })
        .gives_inside("ends", |[.., k]| {
            f64::from(k == 0) + 2.0 * f64::from(k == NK - 1)
        })
        .run();
}

#[test]
fn a_sweep_assigns_fields_only_in_the_domain_though_its_locals_go_beyond() {
    let text = "stencil s(in u, inout v, out r, out count[i, j]: i32) {
        count = 0
        forward {
            v = u
            t = if k == 0 then v else t[k-1] + v
            at j in 2.. { if u > 0 { count += 1 } }
        }
        r = t[i+1] + v[i+1]
    }";
    let new_v = |at: [i64; 3]| if at[0] < NI { u(at) } else { v(at) };
    let all = || [0..NI + 1, 0..NJ, 0..NK];
    let t = |[i, j, k]: [i64; 3]| (0..=k).map(|k| new_v([i, j, k])).sum::<f64>();
    let positive = |i, j| (0..NK).filter(|&k| j >= 2 && u([i, j, k]) > 0.0).count() as i32;
    experiment(text)
        .given_inside("u", u)
        .given("v", all(), v)
        .gives("v", all(), new_v)
        .gives_inside("r", |[i, j, k]| t([i + 1, j, k]) + new_v([i + 1, j, k]))
        .gives("count", [0..NI, 0..NJ], |[i, j]| positive(i, j))
        .run();
}

#[test]
fn a_sweep_reads_its_own_results_in_other_columns() {
    let all = || [0..NI + 1, 0..NJ, 0..NK];
    experiment("stencil s(inout u) { forward { u = u[i+1] } }")
        .given("u", all(), u)
        .gives("u", all(), |[i, j, k]| u([(i + 1).min(NI), j, k]))
        .run();
    experiment("stencil s(inout u) { forward k in 1.. { u = u[i+1, k-1] } }")
        .given("u", all(), u)
        .gives("u", all(), |[i, j, k]| {
            u([(i + k).min(NI), j, (i + k - NI).max(0)])
        })
        .run();
    experiment("stencil s(in u, out r) { backward { t = 2 * u; t = t[i+1]; r = t[i-1] + t } }")
        .given("u", all(), u)
        .gives_inside("r", |[i, j, k]| 2.0 * u([i, j, k]) + 2.0 * u([i + 1, j, k]))
        .run();
    // `t` reads its neighbour on the level below, so its required region widens by one point along
    // i with each level down.
    let text = "stencil s(out r) {
        forward { t = if k == 0 then i else t[i+1, k-1] + 1 }
        r = t
    }";
    experiment(text)
        .gives_inside("r", |[i, _, k]| (i + 2 * k) as f64)
        .run();
}

#[test]
fn a_surface_takes_one_level() {
    let text = "stencil s(in u, out top[i, j], out low[i, j], out r) {
        top = u[k = nk-1]
        at k = 1 { low = u + u[k-1] }
        r = u - top
    }";
    experiment(text)
        .given_inside("u", u)
        .gives("top", [0..NI, 0..NJ], |[i, j]| u([i, j, NK - 1]))
        .gives("low", [0..NI, 0..NJ], |[i, j]| u([i, j, 1]) + u([i, j, 0]))
        .gives_inside("r", |[i, j, k]| u([i, j, k]) - u([i, j, NK - 1]))
        .run();
}

#[test]
fn a_sweep_fills_bins_at_a_computed_index() {
    let text = "stencil s(in n: i32, out bins[i, j, 2, 3]: i32) {
        for a in 0..2 { for b in 0..3 { bins[a, b] = 0 } }
        forward { bins[k % 2, n] += 1 }
    }";
    let count = |[i, j, a, b]: [i64; 4]| {
        let hits = |&k: &i64| k % 2 == a && i64::from(n([i, j, k])).clamp(0, 2) == b;
        (0..NK).filter(hits).count() as i32
    };
    experiment(text)
        .given_inside("n", n)
        .gives("bins", [0..NI, 0..NJ, 0..2, 0..3], count)
        .run();
}

#[test]
fn a_while_in_a_sweep_sorts_its_column() {
    let text = "stencil s(inout u) {
        forward k in 1.. {
            place = k
            held = u
            while place > 0 and u[k = place - 1] > held {
                u[k = place] = u[k = place - 1]
                place -= 1
            }
            u[k = place] = held
        }
    }";
    let sorted = |[i, j, k]: [i64; 3]| {
        let mut column: Vec<_> = (0..NK).map(|k| u([i, j, k])).collect();
        column.sort_by(f64::total_cmp);
        column[k as usize]
    };
    experiment(text)
        .given_inside("u", u)
        .gives_inside("u", sorted)
        .run();
}

#[test]
fn a_sweep_assigns_at_fixed_and_computed_offsets() {
    let text = "stencil s(in u, in n: i32, inout v, out above) {
        backward {
            v[k + n within -1..=1] += u
            above[k+1] = u
        }
    }";
    let landed = |at @ [i, j, level]: [i64; 3]| {
        let lands = |&k: &i64| k + i64::from(n([i, j, k])).clamp(-1, 1) == level;
        (0..NK)
            .rev()
            .filter(lands)
            .fold(v(at), |sum, k| sum + u([i, j, k]))
    };
    experiment(text)
        .given_inside("u", u)
        .given_inside("n", n)
        .given("v", [0..NI, 0..NJ, -1..NK + 1], v)
        .gives("v", [0..NI, 0..NJ, -1..NK + 1], landed)
        .gives("above", [0..NI, 0..NJ, 0..NK + 1], |[i, j, k]| {
            if k == 0 { 0.0 } else { u([i, j, k - 1]) }
        })
        .run();
}

#[test]
fn a_write_to_an_earlier_level_outlives_a_write_to_this_one() {
    experiment("stencil s(in u, out r) { backward { t[k+1] = u; t = 0 }; r = t }")
        .given_inside("u", u)
        .gives_inside("r", |[i, j, k]| if k == 0 { 0.0 } else { u([i, j, k - 1]) })
        .run();
}

#[test]
fn a_sweep_that_seems_to_run_along_i_or_j_is_refused() {
    let read = |head: &str, body: &str| {
        let text = format!("stencil s({head}) {{ {body} }}");
        halocline(
            &["run", "-", "--target", "interp", "--domain", "4x4x4"],
            &text,
        )
    };
    for (head, body) in [
        ("in u, inout c", "forward i in 1.. { c = c[i-1] + u }"),
        (
            "in u, inout c",
            "backward k in 1.., j in ..nj-1 { t = c[j+1]; c = t + u }",
        ),
        ("inout c[i, j]", "forward { at i in 1.. { c += c[i-1] } }"),
    ] {
        read(head, body).refusal(1, &["a sweep runs along k", "`c` does not build up"]);
    }
    read(
        "in u, inout c",
        "forward i in 1.., k in 1.. { c = c[k-1] + u[i-1] }",
    )
    .success();
    read(
        "in u, inout c",
        "at i in 1.. { forward { c = c[i-1] + u } }",
    )
    .success();
}

#[test]
fn a_loop_on_one_level_may_read_the_next() {
    let lift = |boundary: &str, levels: &str| {
        let text = format!(
            "stencil s(inout t[k]) {{ {boundary}; at k {levels} {{ while t < t[k-1] {{ t += 2 }} }} }}"
        );
        Trial::new(&text).input("t", &Field::line(&[300.0, 305.0, 300.0]))
    };
    lift("boundary fixed k", "= nk-1")
        .run()
        .expect("t", &Field::line(&[300.0, 305.0, 306.0]));
    for (boundary, levels) in [
        ("boundary fixed k", "in 1.."),
        ("boundary nearest k", "= 0"),
    ] {
        lift(boundary, levels)
            .attempt("interp")
            .refusal(1, &["cannot read it at another point"]);
    }
}

#[test]
fn a_conditional_assignment_may_be_overwritten_unread() {
    for order in ["at k in 0..nk", "forward", "backward"] {
        for start in ["var b = u", "temporary b"] {
            let body = "if u > 0 { r = u; b = 2 } else { r = 1 }; b = 3 * u; r += b";
            experiment(&format!(
                "stencil t(in u, out r) {{ {start}; {order} {{ {body} }} }}"
            ))
            .given_inside("u", u)
            .gives_inside("r", |p| if u(p) > 0.0 { u(p) } else { 1.0 } + 3.0 * u(p))
            .run();
        }
    }
}
