//! `compile --emit spirv`, which needs no device.

use std::{fs, path::Path, process::Command};

use rayon::prelude::*;
use serde_json::{Value, json};

use crate::support::{Finished, corpus, files, finish, halocline, skip};

fn emit(program: &Path, folder: &Path, flags: &[&str]) -> Finished {
    let [program, folder] = [program, folder].map(|path| path.to_str().unwrap());
    halocline(
        &[
            &["compile", program, "--emit", "spirv", "-o", folder],
            flags,
        ]
        .concat(),
        "",
    )
}

fn plan(folder: &Path) -> Value {
    serde_json::from_slice(&fs::read(folder.join("plan.json")).unwrap()).unwrap()
}

#[test]
fn spirv_val_accepts_every_module() {
    if Command::new("spirv-val").arg("--version").output().is_err() {
        return skip("validation of SPIR-V", "spirv-val is not installed");
    }
    let mut programs = [
        files("benchmarks/programs", "stencil"),
        files("examples", "stencil"),
    ]
    .concat();
    if let Some(corpus) = corpus("validation of the corpus's SPIR-V") {
        programs.extend(files(corpus.join("oec/programs"), "mlir"));
    }
    programs.par_iter().for_each(|program| {
        for precision in ["f32", "f64"] {
            let folder = tempfile::tempdir().unwrap();
            emit(
                program,
                folder.path(),
                &["--domain", "70x33x20", "--precision", precision],
            )
            .success();
            let modules = files(folder.path(), "spv");
            assert_eq!(
                modules.len(),
                plan(folder.path())["kernels"].as_array().unwrap().len()
            );
            for module in modules {
                let mut validate = Command::new("spirv-val");
                finish(validate.args(["--target-env", "vulkan1.2"]).arg(module), "").success();
            }
        }
    });
}

#[test]
fn the_plan_says_how_to_launch_and_is_the_same_each_time() {
    let scratch = tempfile::tempdir().unwrap();
    let [program, first, second] =
        ["p.stencil", "first", "second"].map(|name| scratch.path().join(name));
    let text = "stencil scale(in a, by: f64, out b) { @tile(2, 1, 1) @block(32, 2, 1) b = a * by }";
    fs::write(&program, text).unwrap();
    for folder in [&first, &second] {
        emit(
            &program,
            folder,
            &["--target", "vulkan", "--domain", "128x6x5"],
        )
        .success();
    }
    for name in ["plan.json", "kernel0_scale.spv"] {
        assert_eq!(
            fs::read(first.join(name)).unwrap(),
            fs::read(second.join(name)).unwrap()
        );
    }
    let plan = plan(&first);
    assert_eq!(plan["format"], 1);
    let kernel =
        json!({"file": "kernel0_scale.spv", "entry": "main", "indirect": false, "watched": false});
    assert_eq!(plan["kernels"], json!([kernel]));
    let launch = json!({
        "kernel": 0,
        "extent": {"grid": {"blocks": [2, 3, 5], "threads": [32, 2, 1]}},
        "arguments": [{"parameter": 0}, {"parameter": 1}, {"parameter": 2}],
    });
    assert_eq!(plan["launches"], json!([launch]));
    assert_eq!(plan["layouts"][2]["strides"], json!([768, 128, 1]));
}

#[test]
fn forms_that_do_not_fit_the_target_are_refused() {
    let cases: [(&[&str], &str); 4] = [
        (&["--emit", "spirv"], "-o DIR"),
        (
            &["--emit", "spirv", "--target", "cpu"],
            "needs the target `vulkan`",
        ),
        (&["--emit", "plan", "--target", "vulkan"], "--emit spirv"),
        (&["--emit", "llvm", "--target", "vulkan"], "--emit spirv"),
    ];
    for (flags, advice) in cases {
        halocline(&[&["compile", "examples/average.mlir"], flags].concat(), "")
            .refusal(2, &[advice]);
    }
}
