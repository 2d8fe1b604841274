//! The programs in `examples`, `benchmarks/programs` and `docs/reference/language.md`.

use std::{fs, path::Path};

use itertools::{Itertools, iproduct};

use super::experiment::{Experiment, noise};
use crate::support::{Field, Trial, corpus, files, targets};

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

fn passes_its_check(text: &str, precision: &str) {
    let flags = ["--check", "--domain", "70x9x6", "--precision", precision];
    let trial = Trial::new(text).flags(&flags);
    for target in targets() {
        let finished = trial.attempt(target);
        assert_eq!(finished.status, Some(0), "{text}\n{}", finished.stderr);
    }
}

#[test]
fn every_program_passes_its_check() {
    let paths = ["examples", "benchmarks/programs"].map(|folder| files(folder, "stencil"));
    assert!(paths.iter().all(|found| !found.is_empty()));
    for (path, precision) in iproduct!(paths.concat(), ["f64", "f32"]) {
        passes_its_check(&read(path), precision);
    }
}

#[test]
fn the_examples_of_the_manual_run() {
    let manual = read("docs/reference/language.md");
    let examples = manual.split("```stencil").skip(1).collect_vec();
    assert!(!examples.is_empty());
    for example in examples {
        passes_its_check(example.split("```").next().unwrap(), "f64");
    }
}

#[test]
fn diffusion_follows_its_equations() {
    let u = |i, j| noise(1, [i, j]);
    let lap = |i, j| 4.0 * u(i, j) - (u(i + 1, j) + u(i - 1, j) + u(i, j + 1) + u(i, j - 1));
    let flux = |i, j, di, dj| match lap(i + di, j + dj) - lap(i, j) {
        flux if flux * (u(i + di, j + dj) - u(i, j)) > 0.0 => 0.0,
        flux => flux,
    };
    let net =
        |i, j| flux(i, j, 1, 0) - flux(i - 1, j, 1, 0) + flux(i, j, 0, 1) - flux(i, j - 1, 0, 1);
    Experiment::new(&read("examples/diffusion.stencil"), [40, 9, 2])
        .given("u", [-2..42, -2..11, 0..2], |[i, j, _]| u(i, j))
        .given("coeff", [0..40, 0..9], |at| noise(2, at))
        .gives_inside("next", |[i, j, _]| u(i, j) - noise(2, [i, j]) * net(i, j))
        .run();
}

#[test]
fn the_tridiagonal_solve_leaves_no_residual() {
    let domain @ [ni, nj, nk] = [70, 5, 80];
    let [a, c, d] = [1, 2, 3].map(|seed| move |at: [i64; 3]| noise(seed, at));
    let b = |at| 3.5 + noise(4, at);
    for folder in ["examples", "benchmarks/programs"] {
        let trial = Experiment::new(&read(format!("{folder}/tridiagonal.stencil")), domain)
            .given_inside("a", a)
            .given_inside("b", b)
            .given_inside("c", c)
            .given_inside("d", d)
            .run();
        for target in targets() {
            let solution: Field<f64> = trial.output(target, "x");
            for (i, j, k) in iproduct!(0..ni, 0..nj, 0..nk) {
                let x = |k| match (0..nk).contains(&k) {
                    true => solution.values[(i + ni * (j + nj * k)) as usize],
                    false => 0.0,
                };
                let at = [i, j, k];
                let residual = a(at) * x(k - 1) + b(at) * x(k) + c(at) * x(k + 1) - d(at);
                assert!(residual.abs() < 1e-12, "{residual} at {at:?} on {target}");
            }
        }
    }
}

/// Each advection scheme is exact for a linear field, for either direction of the wind.
#[test]
fn the_transport_schemes_move_a_ramp() {
    let experiment = |name| {
        Experiment::new(
            &read(format!("benchmarks/programs/{name}.stencil")),
            [8, 8, 2],
        )
    };
    let wide = || [-4..12, -4..12, 0..2];
    let (ramp, wind) = (
        |[i, j, _]: [i64; 3]| (3 * i + j) as f64,
        |k: i64| [0.5, -0.25][k as usize],
    );
    let near = |trial: Trial, name, expected: &dyn Fn([i64; 3]) -> f64| {
        let expected = Field::from_fn([8, 8, 2], |at| expected(at.map(|n| n as i64)));
        for target in targets() {
            let found: Field<f64> = trial.output(target, name);
            let mut pairs = found.values.iter().zip_eq(&expected.values);
            assert!(pairs.all(|(a, b)| (a - b).abs() < 1e-12), "{found:?}");
        }
    };
    for name in ["upwind5", "semi_lagrangian"] {
        let trial = experiment(name)
            .given("q", wide(), ramp)
            .given("u", wide(), |[.., k]| wind(k))
            .given("v", wide(), |[.., k]| -wind(k))
            .scalar("dt_over_dx", 1.0)
            .scalar("dt_over_dy", 1.0);
        near(trial.run(), "next", &|at| ramp(at) - 2.0 * wind(at[2]));
    }
    let trial = experiment("ppm_flux")
        .given("q", wide(), ramp)
        .given_inside("courant", |[.., k]| wind(k));
    near(trial.run(), "flux", &|at| {
        wind(at[2]) * (ramp(at) - 1.5 - 1.5 * wind(at[2]))
    });
}

#[test]
fn the_gather_reproduces_brooks_output() {
    let Some(corpus) = corpus("the gather's gold file") else {
        return;
    };
    let gold = read(corpus.join("brook/domain_gather.gold"));
    // In Brook's expected output, entry j of line i is element 10 j + i, which is (i, j) here.
    let trial = Experiment::new(&read("examples/gather.stencil"), [10, 10, 1])
        .given("source", [0..20, 0..20, 0..2], |[row, column, part]| {
            [row, column][part as usize] as f64
        })
        .given("x", [0..10, 0..10], |[i, _]| i as i32)
        .given("y", [0..10, 0..10], |[_, j]| j as i32)
        .run();
    for target in targets() {
        let found = trial.output::<f64>(target, "found").values;
        let entry = |n: usize| format!("<{:.6} {:.6}>", found[n], found[n + 100]);
        let lines = (0..10).map(|i| (0..10).map(|j| entry(10 * j + i)).join(" "));
        let gold = gold.trim_end().lines().map(str::trim_end);
        assert_eq!(lines.collect_vec(), gold.collect_vec(), "on {target}");
    }
}
