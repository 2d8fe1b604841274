//! The semantics of boundary conditions, `rotate` and `--steps`, against values computed in Rust.

use super::{Model, SWAPPING};
use crate::support::{Field, Trial};

fn trial(text: &str, values: &[f64], steps: &str) -> Trial {
    let trial = Trial::new(text).input("u", &Field::line(values));
    match steps {
        "" => trial.run(),
        steps => trial.flags(&["--steps", steps]).run(),
    }
}

fn mirrored(index: i64, size: i64) -> i64 {
    let phase = index.rem_euclid(2 * size);
    phase.min(2 * size - 1 - phase)
}

#[test]
fn no_heat_crosses_a_wall_in_the_stages_of_a_step() {
    let text = "fn lap(q) = q[i-1] - 2 * q + q[i+1]
    stencil s(inout u[i]) {
        boundary zero_gradient i
        first = u + 0.05 * lap(u)
        second = u + 0.1 * lap(first)
        u += 0.2 * lap(second)
    }";
    let heat = trial(text, &[0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 2.0], "100").output::<f64>("cpu", "u");
    assert!((heat.values.iter().sum::<f64>() - 3.0).abs() < 1e-12);
}

#[test]
fn each_boundary_gives_its_values() {
    let shift = |boundary| format!("stencil s(inout u[i]) {{ boundary {boundary} i; u = u[i-2] }}");
    let values = [1.0, 2.0, 3.0, 4.0, 5.0];
    for (boundary, steps, expected) in [
        ("periodic", "", [4.0, 5.0, 1.0, 2.0, 3.0]),
        ("periodic", "3", [5.0, 1.0, 2.0, 3.0, 4.0]),
        ("zero_gradient", "", [2.0, 1.0, 1.0, 2.0, 3.0]),
        ("zero_gradient", "2", [1.0, 2.0, 2.0, 1.0, 1.0]),
        ("nearest", "", [1.0, 1.0, 1.0, 2.0, 3.0]),
        ("nearest", "2", [1.0; 5]),
        ("fixed", "2", [1.0, 2.0, 1.0, 2.0, 1.0]),
    ] {
        trial(&shift(boundary), &values, steps).expect("u", &Field::line(&expected));
    }
}

#[test]
fn a_boundary_holds_after_an_assignment_and_under_a_local() {
    let text = |boundary| {
        format!(
            "stencil s(inout u[i], out r[i]) {{
            boundary {boundary} i
            u = 10 * u + i
            t = u[i+1] - 2 * u[i-1]
            r = t[i-1] + 100 * t[i+2]
        }}"
        )
    };
    for (boundary, place) in [
        ("periodic", (|i: i64| i.rem_euclid(4)) as fn(i64) -> i64),
        ("zero_gradient", |i| mirrored(i, 4)),
        ("nearest", |i| i.clamp(0, 3)),
    ] {
        let values = [3.0, 1.0, 4.0, 2.0];
        let u = |i| 10.0 * values[place(i) as usize] + place(i) as f64;
        let t = |i| u(i + 1) - 2.0 * u(i - 1);
        let r = Field::from_fn([4], |[i]| t(i as i64 - 1) + 100.0 * t(i as i64 + 2));
        for steps in ["", "1"] {
            trial(&text(boundary), &values, steps).expect("r", &r);
        }
    }
}

#[test]
fn a_boundary_follows_the_sweep_before() {
    let text = "stencil s(inout u, out r) { boundary periodic k; forward { u += 10 }; backward { r = u[k+1] } }";
    let column = |values: [f64; 3]| Field::from_fn([1, 1, 3], |[_, _, k]| values[k]);
    let trial = Trial::new(text).input("u", &column([1.0, 2.0, 3.0]));
    trial.run().expect("r", &column([12.0, 13.0, 11.0]));
}

#[test]
fn corners_obey_both_boundaries_however_far_a_read_goes() {
    let text = "stencil s(in u[i, j, 2], out r[i, j]) {
        boundary periodic i
        boundary zero_gradient j
        r = u[i-7, j+1, 1] + u[i+1, j-40, 0] / 8
    }";
    let u = |i: i64, j: i64, n: i64| (i.rem_euclid(3) + 10 * mirrored(j, 20) + 1000 * n) as f64;
    let r = |[i, j]: [i64; 2]| u(i - 7, j + 1, 1) + u(i + 1, j - 40, 0) / 8.0;
    Trial::new(text)
        .input(
            "u",
            &Field::from_fn([3, 20, 2], |[i, j, n]| u(i as i64, j as i64, n as i64)),
        )
        .flags(&["--steps", "1"])
        .run()
        .expect("r", &Field::from_fn([3, 20], |at| r(at.map(|n| n as i64))));
}

#[test]
fn fields_rotate_and_halos_stay() {
    let text = "stencil s(inout old[i], inout u[i], out next[i]) { next = old + u[i-1]; rotate old, u, next }";
    let (mut old, mut u, mut next) = ([1.0, 2.0, 3.0], [100.0, 10.0, 20.0, 30.0], [0.0; 3]);
    let trial = Trial::new(text)
        .input("old", &Field::line(&old))
        .input("u", &Field::line(&u));
    for _ in 0..5 {
        let new = [0, 1, 2].map(|i| old[i] + u[i]);
        (next, old) = (old, [u[1], u[2], u[3]]);
        u[1..].copy_from_slice(&new);
    }
    (trial
        .flags(&["--steps", "5", "--temporal-blocking", "2"])
        .run())
    .expect("old", &Field::line(&old))
    .expect("u", &Field::line(&u))
    .expect("next", &Field::line(&next));
}

#[test]
fn steps_take_the_place_of_a_loops_own() {
    let uses_counter = SWAPPING.replace(
        "    %old =",
        "    %whole = arith.index_cast %step : index to i32\n %time = arith.sitofp %whole : i32 to f64\n %old =",
    );
    let uses_counter = (uses_counter.replace("%old : !t)", "%old : !t, %now = %time : f64)"))
        .replace("%sum, %half", "%sum, %now");
    for text in [SWAPPING, &uses_counter] {
        let (model, longer) = (Model::new(text), text.replace("constant 7", "constant 12"));
        model
            .halocline("run --target cpu --steps 12 --outputs stepped")
            .success();
        std::fs::write(model.path().join("program"), longer).unwrap();
        model
            .halocline("run --target interp --outputs looped")
            .success();
        model.assert_same("looped", "stepped");
    }
}

#[test]
fn the_new_words_are_still_names() {
    let text = "stencil s(inout u[i]) { boundary = u; rotate = boundary + 1; u = rotate }";
    trial(text, &[1.0], "2").expect("u", &Field::line(&[3.0]));
}

#[test]
fn mistakes_are_named() {
    for (body, phrase) in [
        ("boundary periodc i; u = v", "did you mean `periodic`?"),
        (
            "boundary periodic k; u = v",
            "none of the fields has the axis k",
        ),
        ("boundary periodic i for dt; u = v", "`dt` is a scalar"),
        ("u = v; boundary periodic i", "at the start of a stencil"),
        (
            "boundary periodic i; at i = ni { u = 0 }",
            "no halo there to assign",
        ),
        ("rotate u", "two or more"),
        ("rotate u, u", "in this rotation twice"),
        ("rotate u, v", "`v` is an `in` field"),
        ("var t[i] = 1; rotate u, t", "`t` has the form `[i]: f64`"),
        ("t = v; if u > 0 { rotate u, t }", "cannot stand in"),
    ] {
        let text = format!("stencil s(inout u[i, j], in v[i, j], dt) {{ {body} }}");
        Model::new(&text)
            .halocline("run --target interp")
            .refusal(1, &[phrase]);
    }
    let stateless = Model::new("stencil s(in u, out r) { r = u }");
    let finished = stateless.halocline("run --target cpu --domain 4x4x4 --steps 3");
    assert!(finished.stderr.contains("every step gives the same"));
    (stateless.halocline("run --steps 3 --every 1 --outputs folder"))
        .refusal(1, &["only a NetCDF file"]);
}
