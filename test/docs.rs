//! The examples in the README and the manual work as written.

use std::{env, fs, os::unix::fs::symlink, path::PathBuf, process::Command};

use crate::support::{binary, files, finish, halocline, skip};

/// The fenced blocks of one language, on every page.
fn blocks(language: &str) -> Vec<String> {
    let pages = files("docs", "md")
        .into_iter()
        .chain([PathBuf::from("README.md")]);
    let of_page = |page| {
        let text = fs::read_to_string(page).unwrap();
        let fence = format!("```{language}\n");
        let starts = text.split(&fence).skip(1);
        starts
            .map(|rest| rest.split("```").next().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    let found: Vec<String> = pages.flat_map(of_page).collect();
    assert!(!found.is_empty(), "no page has a block of {language}");
    found
}

/// Runs the commands of `program`, a block at a time, in a folder that has only our own programs.
fn run_commands(program: PathBuf) {
    let name = program.file_name().unwrap().to_str().unwrap();
    let path = format!(
        "{}:{}",
        program.parent().unwrap().display(),
        env::var("PATH").unwrap()
    );
    let blocks: Vec<String> = blocks("sh")
        .into_iter()
        .filter(|block| block.starts_with(name))
        .collect();
    assert!(!blocks.is_empty(), "no page runs {name}");
    for block in blocks {
        let folder = tempfile::tempdir().unwrap();
        for shared in ["examples", "benchmarks"] {
            symlink(
                fs::canonicalize(shared).unwrap(),
                folder.path().join(shared),
            )
            .unwrap();
        }
        let mut shell = Command::new("bash");
        finish(
            shell
                .args(["-ec", &block])
                .env("PATH", &path)
                .current_dir(&folder),
            "",
        )
        .success();
    }
}

#[test]
fn commands_succeed() {
    run_commands(binary());
}

#[test]
fn dialect_programs_pass_their_check() {
    for program in blocks("mlir") {
        halocline(&["run", "-", "--check"], &program).success();
    }
}

#[test]
fn the_pass_from_outside_is_as_shown_and_works() {
    assert!(blocks("rust").contains(&fs::read_to_string("examples/custom_pass.rs").unwrap()));
    let program = binary().with_file_name("examples/custom_pass");
    if !program.exists() {
        return skip(
            "the example of a pass",
            "it is built only by a whole `cargo test`",
        );
    }
    let arguments = ["opt", "examples/average.mlir", "--halve-by-product"];
    let printed = finish(Command::new(&program).args(arguments), "").success();
    assert!(
        printed.contains("arith.mulf") && !printed.contains("arith.divf"),
        "{printed}"
    );
    run_commands(program);
}
