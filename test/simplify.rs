//! `stencil-simplify`: the arithmetic that it leaves, and that the results stay right.

use itertools::{Itertools, iproduct};
use rand::{SeedableRng, seq::SliceRandom};
use rand_pcg::Pcg64Mcg;

use crate::support::{Field, Trial, halocline};

const DOMAIN: [&str; 2] = ["--domain", "9x7x5"];
const FAST: &str = "canonicalize,stencil-simplify{fast}";

/// Operations at a point, over all stages. A fused multiply-add counts as one of each.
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

/// The sum of `weight * u[offset]`, in the order that a seed gives.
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

/// The taps of a square whose weights are the products of two of `side`.
fn square(side: &[&str]) -> Vec<([i64; 3], String)> {
    let side = (-(side.len() as i64) / 2..).zip(side);
    let taps = iproduct!(side.clone(), side);
    taps.map(|((i, v), (j, w))| ([i, j, 0], format!("{v} {w}")))
        .collect()
}

/// The work in fast mode, which must be the same for several orders of terms, and must not grow
/// when the new stages are inlined again. The results are checked too.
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
        (2, 2, 3)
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
