//! `stencil-simplify`: how many operations remain after it, and that results stay correct.

use itertools::{Itertools, iproduct};
use rand::{SeedableRng, seq::SliceRandom};
use rand_pcg::Pcg64Mcg;

use crate::support::{Field, Trial, halocline};

const DOMAIN: [&str; 2] = ["--domain", "9x7x5"];
const STRICT: &str = "canonicalize,stencil-simplify";
const FAST: &str = "canonicalize,stencil-simplify{fast}";

/// Operation counts per grid point, summed over all stages. A fused multiply-add counts as one
/// addition and one multiplication.
#[derive(Debug, PartialEq)]
struct Work {
    additions: usize,
    multiplications: usize,
    divisions: usize,
    stages: usize,
}

fn optimized(program: &str, pipeline: &str) -> String {
    let arguments = ["opt", "-", "--pass-pipeline", pipeline];
    halocline(&[&arguments[..], &DOMAIN].concat(), program).success()
}

fn work(program: &str, pipeline: &str) -> Work {
    let text = optimized(program, pipeline);
    let count = |names: &[&str]| names.iter().map(|name| text.matches(name).count()).sum();
    Work {
        additions: count(&["arith.addf", "arith.subf", "math.fma"]),
        multiplications: count(&["arith.mulf", "math.fma"]),
        divisions: count(&["arith.divf"]),
        stages: count(&["stencil.apply"]),
    }
}

/// A stencil that sums `weight * u[offset]` over the taps, in an order shuffled by `seed`. Each
/// weight includes its `*`, and `scalars` declares further parameters, as in `, a, b`.
fn filter(scalars: &str, taps: &[([i64; 3], String)], seed: u64) -> String {
    let term =
        |([i, j, k], weight): &([i64; 3], String)| format!("{weight} u[i{i:+}, j{j:+}, k{k:+}]");
    let mut terms = taps.iter().map(term).collect_vec();
    terms.shuffle(&mut Pcg64Mcg::seed_from_u64(seed));
    format!(
        "stencil s(in u, out r{scalars}) {{ r = {} }}",
        terms.join(" + ")
    )
}

/// The taps of a separable square filter, whose weights are the outer product of `side` with
/// itself.
fn square(side: &[&str]) -> Vec<([i64; 3], String)> {
    let side = (-(side.len() as i64) / 2..).zip(side);
    let taps = iproduct!(side.clone(), side);
    taps.map(|((i, v), (j, w))| ([i, j, 0], format!("{v} {w}")))
        .collect()
}

/// A filter's operation counts after simplification in fast mode. Panics if the results are wrong,
/// if the counts depend on the order of the terms, or if inlining the new stages again gives more
/// operations than the original program had.
fn fast_work(scalars: &str, taps: &[([i64; 3], String)]) -> Work {
    let programs = [1, 2, 3].map(|seed| filter(scalars, taps, seed));
    let flags = [&DOMAIN[..], &["--math", "fast", "--check"]].concat();
    Trial::new(&programs[0]).flags(&flags).run();
    let before = work(&programs[0], "canonicalize");
    let inlined = work(&programs[0], &format!("{FAST},stencil-inlining,cse"));
    assert!(inlined.additions <= before.additions, "{inlined:?}");
    assert!(
        inlined.multiplications <= before.multiplications,
        "{inlined:?}"
    );
    let each = programs.iter().map(|program| work(program, FAST));
    each.into_iter().all_equal_value().unwrap()
}

#[test]
fn a_symmetric_cube_needs_one_multiplication_for_each_coefficient() {
    for (scalars, weights) in [
        ("", ["-3.7", "0.3", "0.11", "0.07"]),
        ("", ["0.5", "0.25", "0.125", "0.0625"]),
        (", a, b, c, d", ["a", "b", "c", "d"]),
    ] {
        let taps = iproduct!(-1..=1_i64, -1..=1, -1..=1).map(|(i, j, k)| {
            let weight = weights[(i * i + j * j + k * k) as usize];
            ([i, j, k], format!("{weight} *"))
        });
        let work = fast_work(scalars, &taps.collect_vec());
        assert!(
            work.multiplications <= 4 && work.additions <= 14,
            "{weights:?}: {work:?}"
        );
    }
}

#[test]
fn a_box_sum_becomes_a_sum_of_row_sums() {
    for size in [3, 5, 7] {
        let work = fast_work("", &square(&vec![""; size]));
        assert_eq!((work.additions, work.stages), (2 * (size - 1), 2));
    }
    let mean = fast_work("", &square(&["0.2 *"; 5]));
    assert_eq!((mean.additions, mean.multiplications), (8, 1));
}

#[test]
fn a_weighted_filter_is_separated() {
    let small = fast_work("", &square(&["1 *", "2 *", "1 *"]));
    assert_eq!((small.additions, small.multiplications), (4, 2));
    for (scalars, side, multiplications) in [
        ("", ["1 *", "4 *", "6 *", "4 *", "1 *"], 4),
        ("", ["0.06 *", "0.24 *", "0.4 *", "0.24 *", "0.06 *"], 5),
        ("", ["0.3 *", "-0.7 *", "1.1 *", "1.3 *", "1.7 *"], 9),
        (", a, b, c", ["a *", "b *", "c *", "b *", "a *"], 6),
    ] {
        let work = fast_work(scalars, &square(&side));
        assert_eq!(
            (work.additions, work.multiplications),
            (8, multiplications),
            "{side:?}"
        );
    }
}

#[test]
fn strict_mode_keeps_the_order_of_a_sum() {
    let program = filter("", &square(&[""; 5]), 1);
    assert!(work(&program, "stencil-simplify").additions > 20);
    Trial::new(&program)
        .flags(&DOMAIN)
        .flags(&["--check"])
        .run();
}

const UPWIND: &str = "stencil s(in q, in u, out r) {
    r = (if u[i+1] > 0 then u[i+1] * q else 0.5 * (q[i+1] + q) * u[i+1])
      - (if u > 0 then q[i-1] * u else u * ((q[i-1] + q) * 0.5))
}";

#[test]
fn a_flux_that_is_written_twice_is_computed_once() {
    let work = work(UPWIND, "canonicalize,stencil-simplify");
    assert_eq!(
        (work.stages, work.additions, work.multiplications),
        (2, 2, 2)
    );
    let line = |values: &[f64]| Field::from_fn([values.len(), 1, 1], |[i, _, _]| values[i]);
    Trial::new(UPWIND)
        .input("q", &line(&[1.0, 2.0, 4.0, 8.0]))
        .input("u", &line(&[3.0, -1.0, 5.0]))
        .run()
        .expect("r", &line(&[-6.0, 23.0]));
}

#[test]
fn a_flux_in_two_statements_is_computed_once() {
    let program = "stencil s(in q, in u, out r) {
        east = u[i+1] * (q[i+1] + q)
        west = (q[i-1] + q) * u
        r = east - west
    }";
    let work = work(program, "stencil-simplify");
    assert_eq!(
        (work.stages, work.additions, work.multiplications),
        (2, 2, 1)
    );
    Trial::new(program).flags(&DOMAIN).flags(&["--check"]).run();
}

#[test]
fn a_sum_over_several_statements_gains_too() {
    let program = "stencil s(in u, out r) {
        corners = u[i-1, j-1] + u[i+1, j+1] + u[i-1, j+1] + u[i+1, j-1]
        most = corners + u[i-1] + u[j+1]
        r = u[j-1] + most + u + u[i+1]
    }";
    let work = work(program, FAST);
    assert_eq!((work.stages, work.additions), (2, 4));
    Trial::new(program)
        .flags(&DOMAIN)
        .flags(&["--math", "fast", "--check"])
        .run();
}

#[test]
fn the_default_pipeline_can_leave_it_out() {
    let program = "stencil s(in a, in b, out r) { r = a / 4 + b }";
    assert_eq!(work(program, "stencil-optimize{target=cuda}").divisions, 0);
    assert_eq!(
        work(program, "stencil-optimize{simplify=false target=cuda}").divisions,
        1
    );
}

#[test]
fn only_fast_mode_shares_a_reciprocal() {
    let program = "stencil s(in a, in b, in d, out x, out y, h) { x = min(a / d, b / d); y = a / h - b[i+1] / h }";
    assert_eq!(work(program, "stencil-simplify").divisions, 4);
    assert_eq!(
        work(program, "stencil-fast-math,stencil-optimize").divisions,
        2
    );
}

#[test]
fn terms_that_cancel_still_pass_an_infinity_on() {
    let program = "stencil s(in a, in b, out r) { r = 2 * a + b - a - a }";
    let line = |values: [f64; 2]| Field::from_fn([2, 1, 1], |[i, _, _]| values[i]);
    Trial::new(program)
        .input("a", &line([1.0, f64::INFINITY]))
        .input("b", &line([5.0, 5.0]))
        .flags(&["--math", "fast"])
        .run()
        .expect("r", &line([5.0, f64::NAN]));
}

fn count(program: &str, pipeline: &str, name: &str) -> usize {
    optimized(program, pipeline).matches(name).count()
}

/// Two fields that together hold every pair of the values that tend to break rewrite rules: zeros,
/// subnormals, the largest float, infinities and NaN, with both signs.
fn hostile_pairs() -> [Field<f64>; 2] {
    let sizes = [
        0.0,
        5e-324,
        0.5,
        1.0,
        3.0,
        f64::MAX,
        f64::INFINITY,
        f64::NAN,
    ];
    let values = sizes.into_iter().flat_map(|x| [x, -x]).collect_vec();
    [0, 1].map(|axis| Field::from_fn([16, 16, 1], |at| values[at[axis]]))
}

/// Asserts that `statements`, which compute `r` from `a` and `b`, give the same bits as `expected`
/// on all [`hostile_pairs`]. Returns the whole program's text.
fn agrees_on_hostile_values(statements: &str, expected: impl Fn(f64, f64) -> f64) -> String {
    let program = format!("stencil s(in a, in b, out r) {{\n{statements}\n}}");
    let [a, b] = hostile_pairs();
    let expected = Field::from_fn([16, 16, 1], |[i, j, _]| {
        expected(a.values[i + 16 * j], b.values[i + 16 * j])
    });
    let trial = Trial::new(&program).input("a", &a).input("b", &b);
    trial.run().expect("r", &expected);
    program
}

fn maximum(x: f64, y: f64) -> f64 {
    match x.is_nan() || y.is_nan() {
        true => f64::NAN,
        false => std::cmp::max_by(x, y, f64::total_cmp),
    }
}

#[test]
fn the_sides_of_an_upwind_choice_are_computed_once() {
    let weno = include_str!("../benchmarks/programs/weno.stencil");
    assert_eq!(work(weno, STRICT).divisions, 3 * 4);
    assert_eq!(work(weno, FAST).divisions, 3 * 4);
    let selects = |pipeline| count(weno, pipeline, "arith.select");
    assert_eq!(selects(STRICT) - selects("canonicalize"), 3 * 5);
}

#[test]
fn sides_that_differ_in_a_sign_are_merged_exactly() {
    let side =
        |sign: f64, a: f64, b: f64| (1.0 + sign * a) * (b + sign * (a * b)) / (b * b + 3.0 * a);
    let program = agrees_on_hostile_values(
        "r = if a > b then (1 - a) * (b - a * b) / (b * b + 3 * a) else (1 + b) * (a + b * a) / (a * a + 3 * b)",
        |a, b| {
            if a > b {
                side(-1.0, a, b)
            } else {
                side(1.0, b, a)
            }
        },
    );
    assert_eq!(work(&program, STRICT).divisions, 1);
    assert_eq!(count(&program, STRICT, "scf.if"), 0);
}

#[test]
fn a_chain_of_branches_becomes_one_computation() {
    let program = "fn f(x, y) = exp(x * y) / (if x > y then x + 1 else y * y)
    stencil s(in a, in b, out r) {
        r = if a > 0.6 then f(a, b) else if a > 0.3 then f(b, a[i+1]) else f(a[i-1], 2.5)
    }";
    assert_eq!(count(program, STRICT, "stencil.math"), 1);
    assert_eq!(work(program, STRICT).divisions, 1);
    Trial::new(program).flags(&DOMAIN).flags(&["--check"]).run();
}

#[test]
fn branches_on_position_or_on_scalars_stay_apart() {
    for condition in ["i > 0", "i > 0 and a > 0", "c > 0"] {
        let program = format!(
            "stencil s(in a, out r, c) {{ r = if {condition} then c / (a[i-1] + 1) else c / (a + 1) }}"
        );
        assert_eq!(work(&program, STRICT).divisions, 2, "{condition}");
    }
}

#[test]
fn a_field_that_one_side_loads_is_still_read_under_its_branch() {
    let program = "stencil s(in a, in b, in c, out r) { r = if c > 0.5 then exp(a) else exp(b) }";
    let text = optimized(program, STRICT);
    let (_, branch) = text.split_once("scf.if").unwrap();
    assert_eq!(branch.matches("stencil.access").count(), 2, "{text}");
    assert_eq!(text.matches("stencil.math").count(), 1, "{text}");
    Trial::new(program).flags(&DOMAIN).flags(&["--check"]).run();
}

#[test]
fn a_zero_is_dropped_only_where_no_bit_changes() {
    let kept = agrees_on_hostile_values("zero = 0.0\nr = zero + a", |a, _| 0.0 + a);
    assert_eq!(work(&kept, STRICT).additions, 1);
    assert_eq!(work(&kept, FAST).additions, 0);
    let dropped = agrees_on_hostile_values(
        "zero = 0.0\nsum = zero\nif a > 0 { sum = sum + a }\nr = sum + b + zero",
        |a, b| if a > 0.0 { a + b } else { 0.0 + b },
    );
    assert_eq!(work(&dropped, STRICT).additions, 1);
}

#[test]
fn a_product_with_zero_stays_unless_its_factor_is_finite() {
    let kept = agrees_on_hostile_values("zero = 0.0\nr = zero * abs(a)", |a, _| 0.0 * a.abs());
    assert_eq!(work(&kept, FAST).multiplications, 1);
    let dropped = agrees_on_hostile_values(
        "zero = 0.0\nr = if a > 0 and a < 2 then b - zero * a else a",
        |a, b| if a > 0.0 && a < 2.0 { b } else { a },
    );
    assert_eq!(work(&dropped, STRICT).multiplications, 0);
}

#[test]
fn zero_over_a_value_needs_no_division() {
    let program = agrees_on_hostile_values("zero = 0.0\nr = zero / a * b / (b - 1)", |a, b| {
        0.0 / a * b / (b - 1.0)
    });
    assert_eq!(work(&program, STRICT).divisions, 0);
}

#[test]
fn limits_become_selects_where_zeros_cannot_tie() {
    let program = agrees_on_hostile_values("r = max(max(a, 0), max(abs(b), a))", |a, b| {
        maximum(maximum(a, 0.0), maximum(b.abs(), a))
    });
    assert_eq!(count(&program, STRICT, "arith.maximumf"), 0);
    let program = agrees_on_hostile_values("r = min(a, 0) - min(abs(a), b)", |a, b| {
        maximum(-a.abs(), -b) - maximum(-a, -0.0)
    });
    assert_eq!(count(&program, STRICT, "arith.minimumf"), 0);
    let program = agrees_on_hostile_values("r = 3 * max(a, b)", |a, b| 3.0 * maximum(a, b));
    assert_eq!(count(&program, STRICT, "arith.maximumf"), 1);
    assert_eq!(count(&program, FAST, "arith.maximumf"), 0);
}

#[test]
fn a_test_that_the_branch_around_decides_goes() {
    let program = agrees_on_hostile_values(
        "r = if a > 1 then (if a > 0 then b / a else b * a) else (if a <= 1 then a else b - a)",
        |a, b| match a {
            _ if a > 1.0 => b / a,
            _ if a <= 1.0 => a,
            _ => b - a,
        },
    );
    let work = work(&program, STRICT);
    assert_eq!((work.multiplications, work.additions), (0, 1));
}

#[test]
fn powers_share_a_logarithm_or_become_roots() {
    for (value, routines, roots, divisions) in [
        ("x ** 0.3 + x ** 0.7 + x ** -1.1", 4, 0, 0),
        ("x ** 0.3 * b / (x + 1) ** 0.7", 3, 0, 0),
        ("(x ** 0.3) ** 0.7", 2, 0, 0),
        ("x ** 1.5 + x ** 0.25", 0, 2, 0),
        ("exp(0.875 * log(x))", 0, 3, 0),
        ("exp(a) * b * exp(x)", 1, 0, 0),
        ("10 ** a", 1, 0, 0),
        ("a / x * b / (x + 1) / (b * b + 2)", 0, 0, 1),
    ] {
        let value = value
            .replace("x ", "(a * a + 1) ")
            .replace("(x)", "(a * a + 1)");
        let program = format!("stencil s(in a, in b, out r) {{ r = {value} }}");
        let found =
            ["stencil.math", "math.sqrt", "arith.divf"].map(|name| count(&program, FAST, name));
        assert_eq!(found, [routines, roots, divisions], "{value}");
        assert_eq!(count(&program, FAST, "\"pow\""), 0, "{value}");
        let flags = ["--math", "fast", "--check"];
        Trial::new(&program).flags(&DOMAIN).flags(&flags).run();
    }
}

#[test]
fn a_power_of_a_negative_base_keeps_its_sign_in_fast_mode() {
    let line = |values: [f64; 2]| Field::from_fn([2, 1, 1], |[i, _, _]| values[i]);
    let program = "stencil s(in a, in b, out r) { r = if a ** b * 2 < 0 then 1.0 else 0.0 }";
    Trial::new(program)
        .input("a", &line([-2.0, -2.0]))
        .input("b", &line([3.0, 2.0]))
        .flags(&["--math", "fast"])
        .run()
        .expect("r", &line([1.0, 0.0]));
}

#[test]
fn a_branch_uses_the_reciprocal_from_around_it() {
    let program = "stencil s(in a, in b, out r) {
        r = b / (a * a + 1) + (if b > 0.5 then a / (a * a + 1) else b)
    }";
    assert_eq!(work(program, STRICT).divisions, 2);
    assert_eq!(work(program, FAST).divisions, 1);
    let flags = ["--math", "fast", "--check"];
    Trial::new(program).flags(&DOMAIN).flags(&flags).run();
}

#[test]
fn a_block_of_any_size_is_simplified() {
    let program = format!(
        "stencil s(in a, out r) {{\nforward k in 0..nk {{\nr = a\n{}}}\n}}",
        "r = (r + a) / 4\n".repeat(1100)
    );
    assert_eq!(work(&program, STRICT).divisions, 0);
}

#[test]
fn a_read_of_a_state_sees_the_last_write_and_no_older_one() {
    let program = "stencil s(in a, out r, out t) {
        forward k in 0..nk {
            t = abs(a)
            r = t + 0
            if a > 0.5 { t = -t * 0 }
            r = r + 1 / (t + 0)
        }
    }";
    assert_eq!(work(program, STRICT).additions, 2);
    Trial::new(program).flags(&DOMAIN).flags(&["--check"]).run();
}
