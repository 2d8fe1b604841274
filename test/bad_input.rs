//! Limits on the size of inputs, and the files that remain when a command fails or is killed.

use std::{
    fs,
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{Command, Stdio},
};

use crate::support::{binary, finish, halocline, targets};

const PAIR: &str = "stencil pair(in u, out small[i], out large) { small = 1; large = u }";

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let name = |entry: fs::DirEntry| entry.file_name().into_string().unwrap();
    entries.map(Result::unwrap).map(name).collect()
}

#[test]
fn endless_and_deep_text_is_refused() {
    halocline(&["opt", "/dev/zero"], "").refusal(1, &["limit of 64 MiB"]);
    let deep = "(".repeat(100_000);
    for start in ["stencil s(out u) { u = ", "func.func @f() attributes {a = "] {
        halocline(&["opt"], &format!("{start}{deep}")).refusal(1, &["nest"]);
    }
    let parts = "// -----\n".repeat(10_000);
    halocline(&["opt", "--split-input-file"], &parts).refusal(1, &["more than 10000 parts"]);
}

#[test]
fn data_dimensions_and_time_steps_have_limits() {
    let data = "func.func @f(%a: !stencil.field<[0,1]xf64, data = [2048, 1024]>) { return }";
    halocline(&["run", "-"], data).refusal(1, &["1048576 values a point"]);
    let steps = "func.func @f() {
        %one = arith.constant 1 : index
        %end = arith.constant 20000001 : index
        scf.for %a = %one to %end step %one { scf.for %b = %one to %end step %one {} }
        return
      }";
    halocline(&["run", "-"], steps).refusal(1, &["400000000000000 time steps"]);
}

#[test]
fn too_large_a_domain_is_refused_in_bytes() {
    for target in targets() {
        for domain in ["100000x100000x1000", "1073741824x1073741824x1073741824"] {
            let words = [
                "run", "-", "--check", "--target", target, "--domain", domain,
            ];
            halocline(&words, PAIR).refusal(1, &["bytes of memory are needed", "free"]);
        }
    }
}

#[test]
fn a_write_that_fails_leaves_everything_as_it_was() {
    for outputs in [".", "new/deep", "results.npz"] {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("small.npy"), "old").unwrap();
        let script = "ulimit -f 64; exec \"$0\" run - --target interp --outputs \"$1\"";
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).arg(binary()).arg(outputs);
        finish(shell.current_dir(&folder), PAIR).refusal(1, &["cannot write", "too large"]);
        assert_eq!(names(folder.path()), ["small.npy"]);
        assert_eq!(fs::read(folder.path().join("small.npy")).unwrap(), b"old");
    }
}

#[test]
fn a_signal_while_writing_leaves_all_files_or_none() {
    let (folder, program) = (
        tempfile::tempdir().unwrap(),
        tempfile::NamedTempFile::new().unwrap(),
    );
    fs::write(&program, PAIR).unwrap();
    let mut command = Command::new(binary());
    command.arg("run").arg(program.path()).current_dir(&folder);
    command.args([
        "--target",
        "interp",
        "--domain",
        "256x256x64",
        "--outputs",
        ".",
    ]);
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    while names(folder.path()).is_empty() {
        assert!(
            child
                .try_wait()
                .unwrap()
                .is_none_or(|status| status.success())
        );
    }
    // SAFETY: `kill` touches no memory, and the process is this test's own child.
    unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGTERM) };
    let status = child.wait().unwrap();
    assert!(status.success() || status.signal() == Some(libc::SIGTERM));
    let mut left = names(folder.path());
    left.sort();
    assert!(
        left.is_empty() || left == ["large.npy", "small.npy"],
        "{left:?}"
    );
}

#[test]
fn what_would_crash_the_parser_of_mlir_is_refused() {
    for (line, phrase) in [
        (
            r#""a.b"() {c = array<index: 1, 0>} : () -> ()"#,
            "not `index`",
        ),
        (
            "%v = vector.from_elements %a : vector<2147483647xf64>",
            "a vector has at most",
        ),
        (
            "%b = arith.negf %a#2147483647 : f64",
            "at most 1048576 results",
        ),
    ] {
        let program = format!("func.func @f(%a: f64) {{\n{line}\nreturn }}");
        halocline(&["opt"], &program).refusal(1, &["<stdin>:2:", phrase]);
    }
}

#[test]
fn a_return_outside_an_apply_is_refused_in_the_old_syntax() {
    let program = "func @f(%a: f64, %c: i1) {
        %t = stencil.apply (%x = %a : f64, %y = %c : i1) -> !stencil.temp<?x?x?xf64> {
          scf.if %y { stencil.return %x : f64 }
          stencil.return %x : f64
        }
        return
      }";
    halocline(&["opt"], program).refusal(1, &["must end an apply"]);
}
