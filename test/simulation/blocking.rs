//! Temporal blocking: a time block of several steps gives the same bits as single steps, and is
//! chosen where it is faster.

use std::fs;

use serde_json::Value;

use super::{FORCED, Model, SWAPPING, WAVE};
use crate::support::{skip, targets};

#[test]
fn a_hundred_steps_give_the_same_bits_in_passes_of_any_length() {
    for model in Model::all() {
        let run = |flags: String| {
            model
                .halocline(&format!("run --domain 23x19x3 --steps 100 {flags}"))
                .success()
        };
        run("--target interp --outputs expected".to_owned());
        for target in targets().into_iter().filter(|&target| target != "interp") {
            for steps in [1, 3] {
                run(format!(
                    "--target {target} --temporal-blocking {steps} --outputs found"
                ));
                model.assert_same("expected", "found");
            }
        }
    }
}

#[test]
fn long_passes_are_right_where_threads_march() {
    for target in targets().into_iter().filter(|&target| target == "cuda") {
        for model in Model::all() {
            let flags = "--domain 1003x517x2 --steps 19 --temporal-blocking 4 --check";
            model
                .halocline(&format!("run --target {target} {flags}"))
                .success();
        }
    }
}

#[test]
fn the_pass_keeps_the_bits_of_a_time_loop() {
    for steps in [1, 2, 3, 7, 9] {
        let passes = format!("stencil-temporal-blocking{{steps={steps}}},stencil-optimize");
        let words = format!("run --target cpu --check --pass-pipeline {passes}");
        Model::new(SWAPPING).halocline(&words).success();
    }
}

#[test]
fn the_planner_blocks_what_gains_by_it() {
    let plan = |model: Model, flags: &str| {
        let words = format!("explain --target cuda --json --domain 2048x2048x8 {flags}");
        let plan: Value = model.halocline(&words).success().parse().unwrap();
        (
            plan["steps_per_pass"].as_u64().unwrap(),
            plan["kernels"].as_array().unwrap().len(),
        )
    };
    for model in [
        Model::example("heat"),
        Model::new(WAVE),
        Model::new(SWAPPING),
    ] {
        assert!(matches!(plan(model, "--steps 96"), (2.., 1)));
    }
    assert_eq!(plan(Model::example("heat"), "--steps 1"), (1, 1));
    assert_eq!(
        plan(Model::example("heat"), "--steps 96 --temporal-blocking 5"),
        (5, 1)
    );
    let solver = "stencil s(inout u) { forward k in 1.. { u += u[k-1] } }";
    assert_eq!(plan(Model::new(solver), "--steps 96").0, 1);
}

#[test]
fn a_tuned_schedule_says_how_many_steps_and_bench_obeys_it() {
    let (model, flags) = (
        Model::example("heat"),
        "--target cpu --domain 40x30x1 --steps 3",
    );
    model
        .halocline(&format!(
            "tune {flags} --tilings 1 --temporal-blocking 2 -o tuned.toml"
        ))
        .success();
    let schedule = fs::read_to_string(model.path().join("tuned.toml")).unwrap();
    assert!(schedule.contains("temporal_blocking = 2"), "{schedule}");
    let report = model.halocline(&format!("bench {flags} --json --schedule tuned.toml"));
    let report: Value = report.success().parse().unwrap();
    assert_eq!(report[0]["steps_per_pass"], 2);
    assert_eq!(report[0]["checked"], true);
    // Per step: the 40 x 30 interior is read and written, and the four edges of its halo are read.
    assert_eq!(report[0]["bytes"], 8 * (2 * 40 * 30 + 2 * (40 + 30)));
}

#[test]
fn a_series_goes_on_from_its_last_record() {
    for model in [Model::new(WAVE), Model::new(SWAPPING)] {
        let run =
            |flags: &str| model.halocline(&format!("run --target cpu --domain 23x19x1 {flags}"));
        let first = run("--steps 7 --every 3 --temporal-blocking 2 --outputs series.nc");
        if first.stderr.contains("need the netCDF-C library") {
            return skip("a series of steps", "netCDF-C is not installed");
        }
        first.success();
        run("--steps 6 --inputs series.nc --outputs continued --check").success();
        run("--steps 13 --outputs unbroken").success();
        model.assert_same("unbroken", "continued");
    }
}

#[test]
fn a_forced_periodic_model_reads_only_its_neighbours() {
    let source = Model::new(FORCED);
    // Version 1 of the IR's text form has no `stencil.boundary`, so the periodic boundary is
    // printed as index arithmetic, which the compiler must recognise when it reads that text.
    let text = source
        .halocline("compile --target interp --emit stencil --domain 64x64x1")
        .success();
    assert!(text.contains("arith.remui"), "{text}");
    let words = "explain --target cpu --json --domain 64x64x1 --steps 8 --temporal-blocking 2";
    for model in [source, Model::new(&text)] {
        let plan: Value = model.halocline(words).success().parse().unwrap();
        // Two steps need a halo of two. If a stage still wrapped its own indices, the field would
        // have no halo, and each rank would need the whole field.
        let halo = &plan["fields"][0]["halo"][0];
        assert_eq!([&halo["below"], &halo["above"]], [2, 2]);
    }
}

#[test]
fn a_loop_goes_on_without_steps_and_a_series_is_checked_in_place() {
    let model = Model::new(SWAPPING);
    let run = |flags: &str| model.halocline(&format!("run --target cpu {flags}"));
    if run("--outputs first.nc")
        .stderr
        .contains("need the netCDF-C library")
    {
        return skip("going on from a loop", "netCDF-C is not installed");
    }
    run("--inputs first.nc --steps 4 --every 2 --outputs series.nc").success();
    run("--inputs series.nc --steps 4 --every 2 --outputs series.nc --check").success();
    run("--inputs series.nc --outputs continued").success();
    run("--steps 22 --outputs unbroken").success();
    model.assert_same("unbroken", "continued");
    run("--inputs series.nc --plot ./series.nc").refusal(1, &["would destroy series.nc"]);
    run("--inputs series.nc --plot other.nc").refusal(1, &["a plot is a .png file"]);
}
