//! How the domain and the halos are inferred from the shapes of the input arrays.

use crate::support::{Field, Trial, halocline};

const SHIFT: &str = "stencil shift(in u[i], out r[i]) { r = u[i+2] - u[i-1] }";

fn squares(count: usize) -> Field<f64> {
    Field::from_fn([count], |[n]| (n * n) as f64)
}

#[test]
fn the_arrays_tell_the_domain() {
    let trial = Trial::new(SHIFT).input("u", &squares(5)).run();
    trial.expect("r", &Field::line(&[9.0, 15.0]));
}

#[test]
fn the_arrays_tell_a_domain_on_which_the_halo_depends() {
    Trial::new("stencil s(in u[k], out r[k]) { r = u[k+1] + u[k = 40] }")
        .input("u", &squares(100))
        .run()
        .expect(
            "r",
            &Field::from_fn([99], |[k]| ((k + 1) * (k + 1) + 1600) as f64),
        );
}

#[test]
fn a_stated_domain_allows_wider_halos() {
    let trial = |count| {
        Trial::new(SHIFT)
            .input("u", &squares(count))
            .flags(&["--domain", "2x1x1"])
    };
    trial(5).run().expect("r", &Field::line(&[9.0, 15.0]));
    trial(8).run().expect("r", &Field::line(&[21.0, 27.0]));
    for count in [4, 7] {
        let phrases = ["the array of `u`", "needs 5", "1 below and 2 above"];
        trial(count).attempt("interp").refusal(1, &phrases);
    }
}

#[test]
fn arrays_that_disagree_are_refused() {
    let trial = |u: &Field<f64>| Trial::new(SHIFT).input("u", u).input("r", &squares(4));
    let refused = |u, phrase| trial(&u).attempt("interp").refusal(1, &[phrase]);
    refused(
        squares(5),
        "the array of `r` has 4 points along i, but needs 2",
    );
    refused(
        squares(3),
        "the array of `u` has 3 points along i, but needs 4",
    );
    refused(Field::from_fn([2, 2], |_| 0.0), "`u` has 1 dimensions");
}

#[test]
fn the_default_domain_is_announced() {
    let run = |flags: &[&str]| {
        halocline(
            &[&["run", "-", "--target", "interp"], flags].concat(),
            SHIFT,
        )
    };
    assert!(run(&[]).stderr.contains("64x1x1"));
    assert!(!run(&["--domain", "4x1x1"]).stderr.contains("--domain"));
}

#[test]
fn inferred_halos_are_announced() {
    let trial = Trial::new(SHIFT).input("u", &squares(5));
    let stderr = trial.attempt("interp").stderr;
    assert_eq!(stderr, "halo of `u`: 1 below and 2 above along i\n");
    let stated = trial.flags(&["--domain", "2x1x1"]);
    assert_eq!(stated.attempt("interp").stderr, "");
}

#[test]
fn a_field_is_written_out_though_its_ranges_are_empty() {
    Trial::new("stencil s(inout u[k], out r[k]) { at k in 1..nk-1 { r = u; u = 7 } }")
        .input("u", &squares(2))
        .run()
        .expect("r", &Field::line(&[0.0, 0.0]))
        .expect("u", &squares(2));
}

#[test]
fn a_scalar_that_is_declared_as_a_field() {
    Trial::new("stencil s(inout u[i], in dt[i]) { u *= dt }")
        .input("u", &squares(2))
        .scalar("dt", 0.5)
        .attempt("interp")
        .refusal(1, &["`dt` is missing", "a scalar is declared without `in`"]);
}
