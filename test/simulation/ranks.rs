//! Runs that Open MPI splits among ranks.

use std::{fs, process::Command};

use super::{MIXED, Model, SWAPPING};
use crate::support::{Finished, binary, finish, skip, targets};

fn has_mpi(test: &str) -> bool {
    let version = Command::new("mpirun").arg("--version").output();
    let found = version.is_ok_and(|version| version.stdout.starts_with(b"mpirun (Open MPI)"));
    if !found {
        skip(test, "Open MPI is not installed");
    }
    found
}

fn mpirun() -> Command {
    let mut mpirun = Command::new("mpirun");
    mpirun.args(["--oversubscribe", "--allow-run-as-root"]);
    mpirun
}

impl Model {
    fn on_ranks(&self, ranks: usize, words: &str) -> Finished {
        self.launch(
            mpirun().args(["-n", &ranks.to_string()]).arg(binary()),
            words,
        )
    }
}

#[test]
fn a_hundred_steps_give_the_same_bits_on_any_number_of_ranks() {
    if !has_mpi("runs on several ranks") {
        return;
    }
    let splits = [
        (1, "1 rank: 1 x 1"),
        (2, "2 ranks: 2 x 1"),
        (3, "3 ranks: 3 x 1"),
        (4, "4 ranks: 2 x 2"),
        (6, "6 ranks: 3 x 2"),
    ];
    for (model, turn) in Model::all().into_iter().zip(0..) {
        let run = "run --domain 23x19x3 --steps 100";
        model
            .halocline(&format!("{run} --target interp --outputs expected"))
            .success();
        for (ranks, split) in splits {
            let flags = format!(
                "--target cpu --temporal-blocking {}",
                1 + (turn + ranks) % 2
            );
            let finished = model.on_ranks(ranks, &format!("{run} {flags} --outputs found"));
            assert_eq!(
                finished.stderr.matches(split).count(),
                1,
                "{}",
                finished.stderr
            );
            assert_eq!(finished.success().lines().count(), 1);
            model.assert_same("expected", "found");
        }
    }
}

#[test]
fn gpus_exchange_halos_too() {
    let gpus = targets()
        .into_iter()
        .filter(|target| ["cuda", "vulkan"].contains(target));
    for target in gpus.filter(|_| has_mpi("ranks on GPUs")) {
        for model in [Model::new(MIXED), Model::example("shallow_water")] {
            let flags = "--domain 70x131x2 --steps 100 --temporal-blocking 2 --check";
            let finished = model.on_ranks(2, &format!("run --target {target} {flags}"));
            assert!(finished.success().contains("the same bits"));
        }
    }
}

#[test]
fn any_program_is_split_without_steps() {
    if !has_mpi("single runs on several ranks") {
        return;
    }
    let examples =
        ["diffusion", "tridiagonal", "gather", "hydrostatic", "life"].map(Model::example);
    for model in examples.into_iter().chain([Model::new(SWAPPING)]) {
        model
            .halocline("run --domain 9x31x4 --target interp --outputs expected")
            .success();
        let finished = model.on_ranks(3, "run --domain 9x31x4 --target cpu --outputs found");
        assert!(
            finished.stderr.contains("3 ranks: 1 x 3"),
            "{}",
            finished.stderr
        );
        finished.success();
        model.assert_same("expected", "found");
    }
}

#[test]
fn halos_may_be_wider_than_a_neighbour() {
    if has_mpi("wide halos") {
        let words = "run --domain 5x3x1 --target cpu --steps 9 --temporal-blocking 3 --check";
        Model::example("shallow_water").on_ranks(6, words).success();
    }
}

#[test]
fn a_rank_that_fails_stops_the_job_with_its_message() {
    if !has_mpi("a failing rank") {
        return;
    }
    let model = Model::example("heat");
    let rank = |inputs| {
        format!(
            "{} run --target cpu --domain 8x8x1 --steps 5 --outputs found {inputs} program",
            binary().display()
        )
    };
    let words = format!("-n 1 {} : -n 1 {}", rank("--check"), rank("--inputs=lost"));
    let finished = finish(
        mpirun().args(words.split(' ')).current_dir(model.path()),
        "",
    );
    assert_eq!(finished.status, Some(1));
    assert!(
        finished.stderr.contains("rank 1: error: cannot read lost"),
        "{}",
        finished.stderr
    );
    assert!(!model.path().join("found").exists());

    model
        .on_ranks(3, "run --target cpu --domain 1x2x1")
        .refusal(1, &["3 ranks cannot share 1 x 2 columns"]);
    fs::write(model.path().join("program"), "stencil s(").unwrap();
    model
        .on_ranks(2, "run --target cpu")
        .refusal(1, &["expected a name"]);
}

#[test]
fn a_missing_library_is_named_and_can_be_done_without() {
    let model = Model::example("heat");
    let launched = |library| {
        let mut command = Command::new(binary());
        let command = command
            .env("OMPI_COMM_WORLD_SIZE", "2")
            .env("HALOCLINE_MPI", library);
        model.launch(command, "run --target cpu --domain 8x8x1")
    };
    launched("/no/libmpi.so").refusal(1, &["cannot load MPI", "/no/libmpi.so"]);
    launched("off").success();
}
