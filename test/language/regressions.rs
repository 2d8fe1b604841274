//! Classes of bug that other stencil compilers have shipped. Each test runs on the smallest domain
//! that would show the bug, and on one that spans several GPU thread blocks.

use super::experiment::{Experiment, LARGE};

/// A minimal and a large domain, for a bug that needs `ni` points along i to show.
fn along_i(ni: i64) -> [[i64; 3]; 2] {
    [[ni, 1, 1], LARGE]
}

/// A minimal and a large domain, for a bug that needs `nk` levels to show.
fn along_k(nk: i64) -> [[i64; 3]; 2] {
    [[1, 1, nk], [LARGE[0], LARGE[1], 21]]
}

#[test]
fn fusion_does_not_pass_a_read_ahead() {
    let text = "stencil s(out p, out q) {
        at i in 0..=ni { p = 0 }
        p = 5
        q = p[i+1] - p
    }";
    for domain @ [ni, nj, nk] in along_i(4) {
        Experiment::new(text, domain)
            .gives("p", [0..ni + 1, 0..nj, 0..nk], |[i, ..]| {
                if i < ni { 5.0 } else { 0.0 }
            })
            .gives_inside("q", |[i, ..]| if i < ni - 1 { 0.0 } else { -5.0 })
            .run();
    }
}

#[test]
fn an_update_in_place_does_not_race() {
    let text = "stencil s(inout a) {
        t = a
        at i in 1..ni-1 { a = t[i-1] + t[i+1] }
    }";
    for domain @ [ni, ..] in along_i(6) {
        Experiment::new(text, domain)
            .given_inside("a", |[i, ..]| i as f64)
            .gives_inside("a", |[i, ..]| if i < ni - 1 { 2 * i } else { i } as f64)
            .run();
    }
}

#[test]
fn two_sweeps_are_not_interleaved() {
    let text = "stencil s(out r) {
        backward { t = k + 1 }
        backward {
            at k = nk-1    { r = t * t[k-1] }
            at k in ..nk-1 { r = r[k+1] - 1 }
        }
    }";
    for domain @ [.., nk] in along_k(4) {
        Experiment::new(text, domain)
            .gives_inside("r", |[.., k]| (nk * (nk - 1) - (nk - 1 - k)) as f64)
            .run();
    }
}

#[test]
fn a_write_does_not_move_before_a_read() {
    for domain in along_i(1) {
        Experiment::new(
            "stencil s(out q, out r) { q = 4; r = q + 1; q = 9 }",
            domain,
        )
        .gives_inside("r", |_| 5.0)
        .gives_inside("q", |_| 9.0)
        .run();
        Experiment::new("stencil s(inout q, out r) { r = q + 1; q = 9 }", domain)
            .given_inside("q", |_| 4.0)
            .gives_inside("r", |_| 5.0)
            .gives_inside("q", |_| 9.0)
            .run();
    }
}

#[test]
fn a_producer_stays_while_it_is_read() {
    let text = "stencil s(out u, out v) { t = 2 * i; u = t[i+1]; v = t + 1 }";
    for domain in along_i(3) {
        Experiment::new(text, domain)
            .gives_inside("u", |[i, ..]| (2 * i + 2) as f64)
            .gives_inside("v", |[i, ..]| (2 * i + 1) as f64)
            .run();
    }
}

#[test]
fn overlapping_tiles_do_not_update_one_buffer() {
    let text = "stencil s(out g) { c = 10; c = c + 3; g = c[i-2] + c[i+2] }";
    let in_memory = "stencil s(inout c, out g) {
        at i in -2..ni+2 { c = c + 3 }
        g = c[i-2] + c[i+2]
    }";
    for domain @ [ni, nj, nk] in along_i(1) {
        Experiment::new(text, domain)
            .gives_inside("g", |_| 26.0)
            .run();
        Experiment::new(in_memory, domain)
            .given("c", [-2..ni + 2, 0..nj, 0..nk], |_| 10.0)
            .gives_inside("g", |_| 26.0)
            .run();
    }
}

#[test]
fn an_extent_covers_every_interval() {
    let text = "stencil s(out r) {
        t = 10 * i
        at k = 0    { r = t[i+3] }
        at k in 1.. { r = t[i-2] }
    }";
    for domain in [[2, 1, 2], LARGE] {
        Experiment::new(text, domain)
            .gives_inside("r", |[i, _, k]| {
                (10 * if k == 0 { i + 3 } else { i - 2 }) as f64
            })
            .run();
    }
}

#[test]
fn extents_add_up_along_a_chain() {
    let text = "stencil s(out c) { a = i ** 2; b = a[i+1]; c = b[i+1] }";
    for domain in along_i(3) {
        Experiment::new(text, domain)
            .gives_inside("c", |[i, ..]| ((i + 2) * (i + 2)) as f64)
            .run();
    }
}

#[test]
fn renaming_does_not_cut_a_recurrence() {
    let text = "stencil t(out s) {
        at k = 0 { s = 1 }
        forward k in 1.. { w = s[k-1]; s = 3 * w }
    }";
    for domain in along_k(4) {
        Experiment::new(text, domain)
            .gives_inside("s", |[.., k]| 3_i64.pow(k as u32) as f64)
            .run();
    }
}

#[test]
fn a_level_cache_starts_full() {
    let computed = "stencil s(out e) {
        at k = 0 { e = 2 }
        at k = 1 { e = 5 }
        forward k in 2.. { e = 2 * e[k-2] }
    }";
    let loaded = "stencil s(inout e) { forward k in 2.. { e = 2 * e[k-2] } }";
    let first = |k: i64| [2_i64, 5][k as usize % 2];
    let expected = |[.., k]: [i64; 3]| (first(k) << (k / 2)) as f64;
    for domain in along_k(6) {
        Experiment::new(computed, domain)
            .gives_inside("e", expected)
            .run();
        Experiment::new(loaded, domain)
            .given_inside("e", |[.., k]| first(k) as f64)
            .gives_inside("e", expected)
            .run();
    }
}

#[test]
fn strict_math_does_not_distribute() {
    for domain in along_i(1) {
        Experiment::new(
            "stencil s(in x: f32, out r: f32) { r = 3 * (x + 1) }",
            domain,
        )
        .given_inside("x", |_| 1.0 / 16_777_216_f32)
        .gives_inside("r", |_| 3_f32)
        .run();
    }
}

#[test]
fn values_are_not_taken_to_be_finite() {
    for domain in along_i(2) {
        Experiment::new("stencil s(in x, out r) { r = x - x }", domain)
            .given_inside("x", |[i, ..]| [1.0, f64::INFINITY][i as usize % 2])
            .gives_inside("r", |[i, ..]| [0.0, f64::NAN][i as usize % 2])
            .run();
    }
}

#[test]
fn integer_literals_divide_as_floats() {
    for domain in along_i(1) {
        Experiment::new("stencil s(in x, out r) { r = x * (3/4) }", domain)
            .given_inside("x", |_| 8.0)
            .gives_inside("r", |_| 6.0)
            .run();
    }
}

#[test]
fn a_literal_has_the_precision_of_what_it_meets() {
    let declared = Experiment::new;
    let by_flag = |text, domain| Experiment::new(text, domain).flags(&["--precision", "f32"]);
    for domain in along_i(1) {
        for experiment in [
            declared(
                "stencil s(in x: f32, out r: f32) { r = (x + 1.0) - x }",
                domain,
            ),
            by_flag("stencil s(in x, out r) { r = (x + 1.0) - x }", domain),
        ] {
            experiment
                .given_inside("x", |_| 16_777_216_f32)
                .gives_inside("r", |_| 0_f32)
                .run();
        }
    }
}

/// The input has more than 2^31 elements, so an index of 32 bits would overflow.
#[test]
fn an_index_past_32_bits_reaches_the_last_element() {
    let text = "stencil s(in big: i8, out last[i, j]: i8) { last = big[k = nk-1] - big[k = 0] }";
    Experiment::new(text, [2048, 2048, 513])
        .given_zeros_but_the_last("big", 7)
        .gives("last", [0..2048, 0..2048], |at| {
            7 * i8::from(at == [2047; 2])
        })
        .run_within_vulkan_limit("`maxMemoryAllocationSize`");
}

/// `x` has no halo, so the run would be rejected if bounds inference ignored the guard and required
/// `x[k+1]` at the last level.
#[test]
fn a_guarded_load_stays_guarded() {
    let x = |k: i64| (4 + k * (k + 3) / 2) as f64;
    for body in [
        "r = if k < nk-1 then x[k+1] else 0",
        "if k + 1 < nk { r = x[k+1] } else { r = 0 }",
        "r = if k == nk-1 or x[k+1] < 0 then 0 else x[k+1]",
        "forward { r = if k != nk-1 and x[k+1] > 0 then x[k+1] else 0 }",
    ] {
        for domain @ [.., nk] in along_k(3) {
            Experiment::new(&format!("stencil s(in x, out r) {{ {body} }}"), domain)
                .given_inside("x", |[.., k]| x(k))
                .gives_inside("r", |[.., k]| if k < nk - 1 { x(k + 1) } else { 0.0 })
                .run();
        }
    }
}

#[test]
fn a_read_of_an_undefined_point_names_the_variable() {
    let text = "stencil s(out r) { at i = 5 { t = 1; r = t[i+1] } }";
    for domain in along_i(7) {
        Experiment::new(text, domain).fails_with("`t` is not defined at i in 6..7");
    }
}

#[test]
fn lowering_too_early_is_right_or_names_the_missing_pass() {
    let text = "stencil s(out r) { t = 2 * i; r = t[i+1] + t }";
    for domain in along_i(3) {
        Experiment::new(text, domain)
            .flags(&[
                "--pass-pipeline",
                "stencil-shape-inference,convert-stencil-to-std",
            ])
            .gives_inside("r", |[i, ..]| (4 * i + 2) as f64)
            .runs_or_fails_with("stencil-storage-materialization");
    }
}

#[test]
fn an_odd_halo_may_break_alignment() {
    let text = "stencil s(in a: f32, inout b: f32) { b = a }";
    let a = |[i, j, k]: [i64; 3]| (i + 1000 * j + 100_000 * k) as f32;
    for domain @ [ni, nj, nk] in along_i(8) {
        let all = || [-3..ni + 3, 0..nj, 0..nk];
        Experiment::new(text, domain)
            .given("a", all(), a)
            .given("b", all(), |_| -1_f32)
            .gives("b", all(), |at| {
                if (0..ni).contains(&at[0]) {
                    a(at)
                } else {
                    -1.0
                }
            })
            .run();
    }
}

#[test]
fn a_field_along_j_keeps_its_origin() {
    let text = "stencil s(in c[j], out r[i, j]) { r = c[j-1] }";
    for domain @ [ni, nj, _] in [[3, 3, 1], LARGE] {
        Experiment::new(text, domain)
            .given("c", [-1..nj + 1], |[j]| j as f64)
            .gives("r", [0..ni, 0..nj], |[_, j]| (j - 1) as f64)
            .run();
    }
}

#[test]
fn a_local_beyond_the_domain_sees_the_boundary_of_a_field_assigned_with_it() {
    let text = "stencil s(in c, inout v, out r) {
        boundary periodic j
        t = c
        at j in nj-1..nj { if v[j+1] < 0 { t += c } else { v = t[j-1] + v } }
        if t >= 0 { t += v; v += c }
        r = t[j+1]
    }";
    let (domain @ [_, nj, _], c) = ([3, 4, 2], |j: i64| j as f64);
    let v = move |j: i64| 10.0 + if j == nj - 1 { c(j - 1) } else { 0.0 };
    Experiment::new(text, domain)
        .given_inside("c", |[_, j, _]| c(j))
        .given_inside("v", |_| 10.0)
        .gives_inside("r", |[_, j, _]| c((j + 1) % nj) + v((j + 1) % nj))
        .run();
}
