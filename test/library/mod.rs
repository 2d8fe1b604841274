//! Libraries for C and Fortran, built and run as a user would: outside the checkout, by the
//! system's compilers. The programs that call them are in this folder.

mod bits;
mod fixed;
mod shared;

use std::{fs, path::PathBuf, process::Command};

use tempfile::TempDir;

use crate::support::{Finished, binary, finish, skip};

/// What each script begins with. `cc` and `fc` link all that a library may need.
const PRELUDE: &str = r#"
    halocline() { "$HALOCLINE" "$@"; }
    library() { halocline compile --emit library "$@"; }
    cc() { gcc -Wall -Wextra -Werror "$@" -lpthread -ldl -lm; }
    fc() { gfortran -Wall -Werror -fcheck=all -ffpe-trap=invalid,zero,overflow "$@"; }
"#;

/// Makes the default stack of new threads too small for a sweep.
const SMALL_STACKS: &str = "ulimit -s 256; RAYON_NUM_THREADS=2 RUST_MIN_STACK=131072";

/// A folder with copies of this one's files, and of the examples.
struct Workshop(TempDir);

impl Workshop {
    /// There is none unless all of `tools` are installed.
    fn with(tools: &[&str]) -> Option<Self> {
        let is_missing = |tool: &&&str| Command::new(tool).arg("--version").output().is_err();
        if let Some(tool) = tools.iter().find(is_missing) {
            skip("a test of libraries", &format!("{tool} is not installed"));
            return None;
        }
        let workshop = Self(tempfile::tempdir().unwrap());
        workshop.run(r#"cp -r "$ROOT"/test/library/* "$ROOT"/examples ."#);
        Some(workshop)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn attempt(&self, script: &str) -> Finished {
        let mut shell = Command::new("bash");
        shell.args(["-ec", &format!("{PRELUDE}{script}")]);
        shell.env("HALOCLINE", binary());
        shell.env("BUILD", binary().parent().unwrap());
        let is_x86 = cfg!(target_arch = "x86_64");
        shell.env("OLDEST", if is_x86 { "x86-64" } else { "generic" });
        shell.env("ROOT", fs::canonicalize(".").unwrap());
        finish(shell.current_dir(&self.0), "")
    }

    /// What a script prints. Panics unless it succeeds.
    #[track_caller]
    fn run(&self, script: &str) -> String {
        self.attempt(script).success()
    }
}
