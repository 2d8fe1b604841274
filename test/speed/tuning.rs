//! `halocline tune`: its search for a schedule, and the schedules that it saves.

use std::{fs, process::Command};

use serde_json::Value;

use crate::support::{binary, files, finish, halocline, targets};

#[test]
fn tuning_saves_a_schedule_that_runs_and_keeps_the_users_pins() {
    let program = "stencil s(in a, out r) {
        @keep(memory) t = a[j+1] - a
        @tile(1, 3, 1) r = t[j-1] * t
    }";
    for target in targets().into_iter().filter(|&target| target != "interp") {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("tuned.toml");
        let flags = ["-", "--domain=32x23x8", "--target", target];
        let search = [
            "tune",
            "--json",
            "--tilings=2",
            "--seconds=600",
            "-o",
            path.to_str().unwrap(),
        ];
        let report = halocline(&[&search[..], &flags].concat(), program).success();
        let report: Value = serde_json::from_str(&report).unwrap();
        let trials = report["trials"].as_array().unwrap();
        assert!(trials.len() >= 3);
        for trial in trials {
            let stages = &trial["schedule"]["stage"];
            assert_eq!(stages["r"]["tile"], serde_json::json!([1, 3, 1]));
            assert_eq!(stages["t"]["keep"], "memory");
        }
        assert!(fs::read_to_string(&path).unwrap().contains("[stage.r]"));
        let run = ["run", "--check", "--schedule", path.to_str().unwrap()];
        halocline(&[&run[..], &flags].concat(), program).success();
    }
    halocline(&["tune", "-", "--target=interp"], program).refusal(2, &["can be tuned"]);
}

#[test]
fn tuning_for_a_layout_searches_along_its_axes() {
    let program = "stencil s(in a, out r) { r = a[i-1] + a[i+1] }";
    // Only i is long enough for a deep tile. In C order i is the slowest axis, so it takes the
    // third place in `tile`.
    let deepest_tile = |layout| {
        let flags = ["--domain=32x2x2", "--target=cpu", "--seconds=600", layout];
        let report = halocline(&[&["tune", "-", "--json"], &flags[..]].concat(), program);
        let report: Value = serde_json::from_str(&report.success()).unwrap();
        assert_eq!(report["layout"], layout["--layout=".len()..]);
        let trials = report["trials"].as_array().unwrap().iter();
        let depths = trials.map(|trial| trial["schedule"]["stage"]["r"]["tile"][2].as_i64());
        depths.max().flatten()
    };
    assert_eq!(deepest_tile("--layout=fortran"), Some(1));
    assert_eq!(deepest_tile("--layout=c"), Some(8));
}

#[test]
fn a_layout_is_for_single_runs() {
    for command in ["tune", "bench"] {
        for flag in ["--steps=2", "--temporal-blocking=2"] {
            let refused = halocline(&[command, "examples/heat.stencil", "--layout=c", flag], "");
            refused.refusal(2, &["--layout", "cannot be used with"]);
        }
    }
}

#[test]
fn later_runs_use_the_tuned_schedule_unless_it_is_damaged() {
    let cache = tempfile::tempdir().unwrap();
    let said = |arguments: &[&str]| {
        let mut command = Command::new(binary());
        command.env("HALOCLINE_CACHE", cache.path()).args(arguments);
        let finished = finish(
            command.args(["examples/diffusion.stencil", "--target=cpu"]),
            "",
        );
        assert_eq!(finished.status, Some(0), "{}", finished.stderr);
        finished.stderr
    };
    let is_tuned = |domain| said(&["run", "--check", domain]).contains("tuned schedule");
    said(&["tune", "--tilings=1", "--domain=16x16x4", "--layout=c"]);
    assert!(!is_tuned("--domain=16x16x4"));
    assert!(said(&["tune", "--tilings=1", "--domain=16x16x4"]).contains("later runs"));
    assert!(is_tuned("--domain=16x16x4"));
    assert!(!is_tuned("--domain=16x16x5"));
    let saved = files(cache.path().join("schedules"), "toml");
    assert_eq!(saved.len(), 2, "one for each layout");
    for path in saved {
        fs::write(path, "version = 1\n[stage.gone]\nkeep = 'memory'").unwrap();
    }
    assert!(!is_tuned("--domain=16x16x4"));
}
