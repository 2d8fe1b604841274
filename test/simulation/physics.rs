//! Simulations have the properties of their equations: conservation, and order of convergence.

use std::{f64::consts::TAU, fs};

use crate::support::{Field, Trial};

#[test]
fn shallow_water_conserves_mass_over_a_thousand_steps() {
    let distance = |[i, j]: [usize; 2]| (i as f64 - 20.0).hypot(j as f64 - 9.0);
    let drop = Field::from_fn([48, 40], |at| 5.0 * (-distance(at).powi(2) / 18.0).exp());
    let rest = Field::from_fn([48, 40], |_| 0.0);
    let trial = Trial::new(&fs::read_to_string("examples/shallow_water.stencil").unwrap())
        .input("h", &drop)
        .input("u", &rest)
        .input("v", &rest)
        .flags(&["--steps", "1000"]);
    trial.attempt("cpu").success();
    let height: Field<f64> = trial.output("cpu", "h");
    let mass = |field: &Field<f64>| field.values.iter().sum::<f64>();
    let drift = (mass(&height) - mass(&drop)).abs() / mass(&drop);
    assert!(drift < 1e-13, "the mass has changed by {drift:e} of itself");
    // The drop has spread out, and has not blown up.
    assert!(height.values.iter().all(|h| h.abs() < 2.5));
}

#[test]
fn diffusion_converges_at_second_order() {
    // The heat equation on the unit square, periodic along i and insulated along j. The time step
    // goes with the square of the grid spacing, so twice the resolution takes four times the steps.
    let text = "stencil heat(inout u[i, j]) {
        boundary periodic i
        boundary zero_gradient j
        u += 0.125 * (u[i-1] + u[i+1] + u[j-1] + u[j+1] - 4 * u)
    }";
    let error = |size: usize| {
        let (steps, angle) = (size * size / 16, |n: usize| {
            TAU * (n as f64 + 0.5) / size as f64
        });
        let mode = Field::from_fn([size; 2], |[i, j]| angle(i).sin() * (angle(j) / 2.0).cos());
        let trial = Trial::new(text)
            .input("u", &mode)
            .flags(&["--steps", &steps.to_string()]);
        trial.attempt("cpu").success();
        let time = 0.125 * steps as f64 / (size * size) as f64;
        let decay = (-1.25 * TAU * TAU * time).exp();
        let pairs = trial
            .output::<f64>("cpu", "u")
            .values
            .into_iter()
            .zip(mode.values);
        pairs
            .map(|(found, start)| (found - decay * start).abs())
            .fold(0.0, f64::max)
    };
    let errors = [16, 32, 64, 128].map(error);
    for pair in errors.windows(2) {
        let order = (pair[0] / pair[1]).log2();
        assert!(
            (1.95..2.05).contains(&order),
            "order {order}, from {errors:?}"
        );
    }
}
