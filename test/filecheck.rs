//! Runs the `// RUN:` lines of every file under `test/ir`, as LLVM's `lit` would.
//!
//! A line is a bash command, which a `\` at its end continues. `%s` is the file and `%t` a path in
//! a fresh folder. It may call `halocline`, `FileCheck`, `mlir-opt`, and `not`, which succeeds if
//! its command ends with status 1 or 2. `HALOCLINE_IR=text` runs only the paths that hold `text`.

use std::{env, fs, path::Path, process::Command};

use rayon::prelude::*;

use crate::support::{binary, files, llvm_tool, skip};

const PRELUDE: &str = r#"set -o pipefail
halocline() { "$HALOCLINE_BINARY" "$@"; }
FileCheck() { "$FILECHECK" "$@"; }
mlir-opt() { "$MLIR_OPT" "$@"; }
not() { "$@"; case $? in 1 | 2) return 0 ;; *) return 1 ;; esac; }
"#;

#[test]
fn ir_files_pass_their_run_lines() {
    let Some(filecheck) = llvm_tool("FileCheck") else {
        return skip("the files of test/ir", "LLVM's FileCheck is not installed");
    };
    let wanted = env::var("HALOCLINE_IR").unwrap_or_default();
    let mut paths = [files("test/ir", "mlir"), files("test/ir", "stencil")].concat();
    paths.retain(|path| path.to_string_lossy().contains(&wanted));
    assert!(!paths.is_empty(), "no file of test/ir matches `{wanted}`");
    let failures: Vec<String> = paths
        .par_iter()
        .filter_map(|path| check(path, &filecheck).err())
        .collect();
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}

fn check(path: &Path, filecheck: &Path) -> Result<(), String> {
    let text = fs::read_to_string(path).unwrap();
    let lines = text.lines().filter_map(|line| line.split_once("// RUN:"));
    let script: String = lines.map(|(_, command)| format!("{command}\n")).collect();
    if script.is_empty() {
        return Err(format!("{} has no RUN line", path.display()));
    }
    let scratch = tempfile::tempdir().unwrap();
    let script = script
        .replace("\\\n", " ")
        .replace("%s", &format!("'{}'", path.display()))
        .replace("%t", &format!("'{}'/t", scratch.path().display()));
    for command in script.lines() {
        let output = Command::new("bash")
            .env("HALOCLINE_CACHE", "off")
            .args(["-c", &format!("{PRELUDE}{command}")])
            .env("HALOCLINE_BINARY", binary())
            .env("FILECHECK", filecheck)
            .env(
                "MLIR_OPT",
                llvm_tool("mlir-opt").unwrap_or("mlir-opt".into()),
            )
            .output()
            .unwrap();
        if !output.status.success() {
            let complaint = String::from_utf8_lossy(&output.stderr);
            return Err(format!("FAILED{command}\n{complaint}"));
        }
    }
    Ok(())
}
