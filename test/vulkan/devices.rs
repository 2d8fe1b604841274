//! `halocline devices`, `--device`, and the device that `--target auto` chooses.

use std::process::Command;

use serde_json::Value;

use super::is_tested;
use crate::support::{Finished, binary, finish, halocline, skip};

const PROGRAM: &str = "stencil twice(in a, out b) { b = a + a }";

fn listed() -> Vec<Value> {
    serde_json::from_str(&halocline(&["devices", "--json"], "").success()).unwrap()
}

fn run(flags: &[&str], variables: &[(&str, &str)]) -> Finished {
    let mut command = Command::new(binary());
    command
        .args(["run", "-", "--domain", "4x3x2", "--check"])
        .args(flags);
    finish(command.envs(variables.iter().copied()), PROGRAM)
}

#[test]
fn every_device_is_chosen_by_its_number_or_its_name() {
    let text = halocline(&["devices"], "").success();
    for device in listed()
        .iter()
        .filter(|device| device["obstacle"].is_null())
    {
        let [target, name] = ["target", "name"].map(|key| device[key].as_str().unwrap());
        assert!(text.contains(name), "{text}");
        for wanted in [device["number"].to_string(), name.to_uppercase()] {
            run(&["--target", target, "--device", &wanted], &[]).success();
        }
        assert!(run(&["--device", name], &[]).stderr.contains(name));
    }
    for target in ["auto", "cpu", "interp"] {
        run(&["--target", target, "--device", "99"], &[])
            .refusal(1, &["no device `99`", "halocline devices"]);
    }
}

#[test]
fn auto_takes_the_first_device_that_is_no_software() {
    let devices = listed();
    let is_fit = |device: &&Value| device["obstacle"].is_null() && device["software"] == false;
    let first = devices.iter().find(is_fit).unwrap();
    let [target, name] = ["target", "name"].map(|key| first[key].as_str().unwrap());
    let said = run(&[], &[]).stderr;
    assert_eq!(
        said.lines().next(),
        Some(&*format!("target: {target} ({name})"))
    );
}

#[test]
fn without_a_driver_it_is_refused_and_auto_goes_on() {
    let nothing = [
        ("VK_DRIVER_FILES", "/nowhere.json"),
        ("VK_ICD_FILENAMES", "/nowhere.json"),
    ];
    run(&["--target", "vulkan"], &nothing).refusal(1, &["Vulkan", "`--target cpu` needs no GPU"]);
    run(&[], &nothing).success();
}

#[test]
fn the_tests_run_under_the_validation_layers() {
    if is_tested() {
        let log = run(&["--target", "vulkan"], &[("VK_LOADER_DEBUG", "layer")]).stderr;
        let is_inserted =
            |line: &str| line.contains("Insert") && line.contains("VK_LAYER_KHRONOS_validation");
        if !log.lines().any(is_inserted) {
            skip(
                "validation of Vulkan's calls",
                "the validation layers are not installed",
            );
        }
    }
}
