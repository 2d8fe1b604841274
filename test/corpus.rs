//! Tests on the programs of the Open Earth Compiler and xDSL, which are read from outside the
//! repository.
//!
//! `HALOCLINE_CORPUS` names the folder with `oec/` and `xdsl/`. Expected results come from the
//! oracle, `reference/oracle.py` beside that folder. `HALOCLINE_PYTHON` names a Python that has
//! NumPy and xDSL.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use halocline_core::target::Machine;
use halocline_passes::{
    manager::Observer,
    pipeline::{CompileOptions, Level, prepare},
};
use rayon::prelude::*;

use crate::support::{Field, corpus, files, finish, halocline, llvm_tool, python, skip, targets};

fn programs(corpus: &Path) -> Vec<PathBuf> {
    let programs = files(corpus.join("oec/programs"), "mlir");
    assert_eq!(programs.len(), 16);
    programs
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn programs_equal_the_oracle(precision: &str, domain: &str) {
    let test = format!("the oracle in {precision} on {domain}");
    let Some((corpus, python)) = corpus(&test).and_then(|c| Some((c, python(&test)?))) else {
        return;
    };
    let flags = ["--precision", precision, "--domain", domain];
    programs(&corpus).par_iter().for_each(|program| {
        let case = tempfile::tempdir().unwrap();
        let mut oracle = Command::new(&python);
        oracle
            .arg("-B")
            .arg(corpus.join("../reference/oracle.py"))
            .arg(program);
        finish(oracle.args(flags).arg("--write-case").arg(case.path()), "").success();
        let expected = files(case.path().join("expected"), "npy");
        for target in targets() {
            let outputs = case.path().join(target);
            let folders = ["--inputs", text(case.path()), "--outputs", text(&outputs)];
            let command = ["run", text(program), "--target", target];
            halocline(&[&command, &flags, &folders[..]].concat(), "").success();
            assert_eq!(files(&outputs, "npy").len(), expected.len());
            for expected in &expected {
                let found = outputs.join(expected.file_name().unwrap());
                let context = format!("{} of {}", found.display(), program.display());
                match precision {
                    "f32" => {
                        Field::<f32>::read(&found).assert_same(&Field::read(expected), &context)
                    }
                    _ => Field::<f64>::read(&found).assert_same(&Field::read(expected), &context),
                }
            }
        }
    });
}

#[test]
fn programs_equal_the_oracle_in_f64() {
    programs_equal_the_oracle("f64", "64x64x64");
}

#[test]
fn programs_equal_the_oracle_in_f32() {
    programs_equal_the_oracle("f32", "64x64x64");
}

#[test]
fn programs_equal_the_oracle_in_f64_on_an_odd_domain() {
    programs_equal_the_oracle("f64", "67x45x23");
}

#[test]
fn programs_equal_the_oracle_in_f32_on_an_odd_domain() {
    programs_equal_the_oracle("f32", "67x45x23");
}

#[test]
fn the_ir_parses_again_after_every_pass() {
    let test = "the IR after every pass";
    let Some(corpus) = corpus(test) else { return };
    let mlir_opt = llvm_tool("mlir-opt");
    if mlir_opt.is_none() {
        skip(
            &format!("upstream's view of {test}"),
            "mlir-opt is not installed",
        );
    }
    programs(&corpus).par_iter().for_each(|program| {
        let imported = halocline(&["opt", text(program), "--domain", "67x45x23"], "").success();
        // `mlir-opt` is slow to start, so collect the IR from the loop level down, and give it all
        // to one process.
        let mut lowered = Vec::new();
        let observer: &mut Observer = &mut |pass, module, _| {
            let printed = module.to_string();
            if let Err(error) = halocline::ir::Module::parse(&printed) {
                panic!("{} after {pass}: {error}", program.display());
            }
            lowered.extend((Level::of(module) >= Level::Loops).then_some(printed));
        };
        for machine in [Machine::Cpu, Machine::Cuda] {
            let mut module = halocline::ir::Module::parse(&imported).unwrap();
            prepare(&mut module).unwrap();
            let compile_options = CompileOptions::new(machine);
            compile_options
                .lower_observed(&mut module, Level::Llvm, observer)
                .unwrap();
        }
        assert!(lowered.len() >= 6);
        if let Some(mlir_opt) = &mlir_opt {
            let flags = ["--split-input-file", "-o", "/dev/null"];
            finish(
                Command::new(mlir_opt).args(flags),
                &lowered.join("\n// -----\n"),
            )
            .success();
        }
    });
}

#[test]
fn valid_files_are_read_and_print_to_a_fixed_point() {
    let Some(corpus) = corpus("reading the corpus") else {
        return;
    };
    for path in files(&corpus, "mlir") {
        let read = halocline(&["opt", "--split-input-file", text(&path)], "");
        let errors = read.stderr.lines().filter(|line| line.starts_with("error"));
        if path.ends_with("invalid.mlir") {
            continue;
        } else if path.ends_with("passes/ops.mlir") {
            assert!(
                errors
                    .into_iter()
                    .all(|error| error.ends_with("must stand in an apply"))
            );
        } else {
            assert_eq!(read.status, Some(0), "{}", read.stderr);
        }
        let again = halocline(&["opt", "--split-input-file"], &read.stdout).success();
        assert_eq!(again, read.stdout, "{}", path.display());
    }
}

#[test]
fn xdsl_reads_what_we_print() {
    let test = "the round trip through xdsl-opt";
    let Some((corpus, python)) = corpus(test).and_then(|c| Some((c, python(test)?))) else {
        return;
    };
    let path = corpus.join("xdsl/stencil_ops.mlir");
    let ours = halocline(&["opt", "--split-input-file", text(&path)], "").success();
    let xdsl_opt = [
        "-c",
        "from xdsl.tools.xdsl_opt import main; main()",
        "--split-input-file",
    ];
    let theirs = finish(Command::new(python).args(xdsl_opt), &ours).success();
    assert_eq!(
        halocline(&["opt", "--split-input-file"], &theirs).success(),
        ours
    );
}

#[test]
fn invalid_files_are_refused_for_their_own_reasons() {
    let Some(corpus) = corpus("xDSL's invalid programs") else {
        return;
    };
    // A phrase of Halocline's error for each case of `invalid.mlir`, in the file's order.
    let reasons = [
        "fully dynamic or fully sized",
        "only buffered",
        "input and output to have the same bounds",
        "but got a block argument",
        "but got test.op",
        "at least 1 result",
        "to be of rank 1 at most, as its parent apply is, but got 2",
        "offset's rank to match its operand's, 1, but got 2",
        "needs an ancestor `stencil.apply`",
        "needs 2 operands",
        "got f64 at index 1, not f32",
        "all its output types to be equal",
        "'f64' vs 'i32'",
        "entry arguments to have the operand type f64, but got i32",
        "terminator",
        "expects parent op 'stencil.apply'",
        "yield type to match the reduce's operand type, but got i32 and f64",
        "2 entry arguments, but got 1",
    ];
    let file = fs::read_to_string(corpus.join("xdsl/invalid.mlir")).unwrap();
    let cases: Vec<_> = file.split("// -----").collect();
    assert_eq!(cases.len(), reasons.len());
    for (case, reason) in cases.into_iter().zip(reasons) {
        halocline(&["opt"], case).refusal(1, &[reason]);
    }
}
