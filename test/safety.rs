//! Protection of the user's data: no command destroys a file by accident, and a run that has gone
//! wrong, for example by producing NaNs, does not report success.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::PathBuf,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use tempfile::TempDir;
use zip::ZipArchive;

use crate::support::{Field, Finished, binary, finish, skip, targets};

const HEAT: &str = "stencil heat(inout u[i, j]) {
    boundary periodic i, j
    u += 0.1 * (u[i-1] + u[i+1] + u[j-1] + u[j+1] - 4 * u)
}";

/// A temporary folder in which commands run, with a program in `p.stencil`.
struct Sandbox(TempDir);

impl Sandbox {
    fn new(program: &str) -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        sandbox.write("p.stencil", program);
        sandbox
    }

    /// A folder with the program [`HEAT`], and its time series of the steps 0, 2 and 4 in `s.nc`.
    /// Skips the test and returns `None` if the netCDF-C library is missing.
    fn with_series() -> Option<Self> {
        let sandbox = Self::new(HEAT);
        let first = sandbox.run("--domain 16x16x1 --steps 4 --every 2 --outputs s.nc");
        if first.stderr.contains("need the netCDF-C library") {
            skip("a test of series", "netCDF-C is not installed");
            return None;
        }
        first.success();
        Some(sandbox)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn array(&self, name: &str, values: &[f64]) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        Field::line(values).write(&self.path(name));
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(binary());
        command.args(words.split(' ')).current_dir(&self.0);
        command
    }

    fn halocline(&self, words: &str) -> Finished {
        finish(&mut self.command(words), "")
    }

    fn run(&self, flags: &str) -> Finished {
        self.halocline(&format!("run p.stencil --target interp {flags}"))
    }

    /// Panics unless the command `words` fails with all of `phrases` in its error, and leaves the
    /// file `name` unchanged.
    #[track_caller]
    fn keeps(&self, name: &str, words: &str, phrases: &[&str]) {
        let before = self.read(name);
        self.halocline(words).refusal(1, phrases);
        assert!(self.read(name) == before, "{words}");
    }

    /// Panics unless the last record of `s.nc` holds the time step `step`.
    #[track_caller]
    fn ends_with(&self, step: u64) {
        let said = self.run("--inputs s.nc").stderr;
        assert!(
            said.contains(&format!("going on from step {step} ")),
            "{said}"
        );
    }
}

#[test]
fn no_output_takes_the_place_of_a_source_by_any_name() {
    let sandbox = Sandbox::new(HEAT);
    sandbox.write("pins", "version = 1");
    symlink("p.stencil", sandbox.path("link.png")).unwrap();
    fs::hard_link(sandbox.path("p.stencil"), sandbox.path("twin")).unwrap();
    for words in [
        "compile p.stencil --emit ptx -o ./p.stencil",
        "compile p.stencil --emit ptx -o twin",
        "opt link.png -o p.stencil",
        "explain p.stencil --svg link.png",
        "bench p.stencil --svg p.stencil",
        "tune p.stencil -o p.stencil",
        "run p.stencil --plot link.png",
    ] {
        sandbox.keeps("p.stencil", words, &["would destroy"]);
    }
    sandbox.keeps(
        "pins",
        "tune p.stencil --schedule pins -o pins",
        &["would destroy pins"],
    );
    sandbox.write("other.stencil", HEAT);
    sandbox.keeps(
        "other.stencil",
        "opt p.stencil -o other.stencil",
        &["would destroy"],
    );
    symlink("p.stencil", sandbox.path("link.npz")).unwrap();
    sandbox.keeps(
        "p.stencil",
        "run p.stencil --outputs link.npz",
        &["would destroy"],
    );
}

#[test]
fn inputs_are_updated_in_place_only_if_nothing_is_lost() {
    let sandbox = Sandbox::new("stencil s(inout u[i], out r[i]) { u += 1\n r = u }");
    let run = |flags: &str| format!("run p.stencil --target interp --inputs {flags}");
    sandbox.array("case/u.npy", &[0.1, 0.2]);
    sandbox.array("case/w.npy", &[1.0, 2.0]);
    sandbox.keeps(
        "case/u.npy",
        &run("case --outputs case/ --precision f32"),
        &["float64 values of `u`"],
    );
    sandbox.keeps(
        "case/u.npy",
        &run("case --outputs case --bind u=w"),
        &["lose the array `u`"],
    );
    sandbox.keeps(
        "case/w.npy",
        "tune p.stencil --inputs case -o case/w.npy",
        &["would destroy"],
    );
    fs::create_dir(sandbox.path("links")).unwrap();
    symlink("../case/u.npy", sandbox.path("links/u.npy")).unwrap();
    sandbox.keeps(
        "case/u.npy",
        &run("links --outputs case"),
        &["would destroy links/u.npy"],
    );

    sandbox.run("--inputs case --outputs case.npz").success();
    sandbox.write("p.stencil", "stencil s(in u[i], out v[i]) { v = u }");
    sandbox
        .run("--inputs case.npz --outputs ./case.npz")
        .success();
    let archive = ZipArchive::new(fs::File::open(sandbox.path("case.npz")).unwrap()).unwrap();
    assert_eq!(archive.len(), 3);
    sandbox.write(
        "p.stencil",
        "stencil s(in r[i], in v[i], out d[i]) { d = r + v }",
    );
    sandbox.run("--inputs case.npz --outputs sums").success();
    assert_eq!(
        Field::<f64>::read(&sandbox.path("sums/d.npy")).values,
        [2.2, 2.4]
    );
}

#[test]
fn modes_are_kept_and_write_protection_is_respected() {
    let sandbox = Sandbox::new(HEAT);
    let chmod =
        |name, mode| fs::set_permissions(sandbox.path(name), Permissions::from_mode(mode)).unwrap();
    for (name, words) in [
        ("o.mlir", "opt p.stencil -o o.mlir"),
        ("o.npz", "run p.stencil --target interp --outputs o.npz"),
        ("o/u.npy", "run p.stencil --target interp --outputs o"),
    ] {
        sandbox.halocline(words).success();
        chmod(name, 0o600);
        sandbox.halocline(words).success();
        assert_eq!(
            sandbox.path(name).metadata().unwrap().permissions().mode() & 0o777,
            0o600
        );
        chmod(name, 0o444);
        sandbox.keeps(name, words, &["cannot write", "permission denied"]);
    }
}

#[test]
fn a_bad_output_is_refused_before_the_work() {
    let sandbox = Sandbox::new(HEAT);
    let endless = "--steps 1000000000000 --outputs";
    sandbox
        .run(&format!("{endless} out.grib"))
        .refusal(1, &["`.grib` is no format"]);
    sandbox
        .run(&format!("{endless} p.stencil/out"))
        .refusal(1, &["cannot write"]);
    sandbox
        .run(&format!("{endless} s.nc4 --every 9"))
        .refusal(1, &["NetCDF-4", "`.nc`"]);
    sandbox
        .halocline("tune p.stencil --seconds 100000 -o absent/t.toml")
        .refusal(1, &["no folder absent"]);
    assert_eq!(fs::read_dir(&sandbox.0).unwrap().count(), 1);
    assert!(
        sandbox
            .run("--outputs run.2")
            .stderr
            .contains("random values for `u`")
    );
    sandbox.run("--outputs run.old/").success();
    assert!(sandbox.path("run.2/u.npy").exists() && sandbox.path("run.old/u.npy").exists());
}

#[test]
fn a_series_is_replaced_only_on_request() {
    let Some(sandbox) = Sandbox::with_series() else {
        return;
    };
    for flags in ["--steps 2 --every 1 --outputs s.nc", "--outputs s.nc"] {
        let phrases = [
            "up to step 4",
            "`--inputs s.nc --outputs s.nc`",
            "`--overwrite`",
        ];
        sandbox.keeps("s.nc", &format!("run p.stencil {flags}"), &phrases);
    }
    sandbox.keeps("s.nc", "opt p.stencil -o s.nc", &["would destroy"]);
    sandbox
        .run("--steps 1 --every 1 --outputs s.nc --overwrite")
        .success();
    sandbox.ends_with(1);
}

#[test]
fn a_time_loop_that_runs_as_one_plan_does_not_go_on() {
    let Some(sandbox) = Sandbox::with_series() else {
        return;
    };
    let counting = r#"
        !f = !stencil.field<[0,4]x[0,4]x[0,1]xf64>
        !t = !stencil.temp<?x?x?xf64>
        func.func @count(%u: !f {stencil.name = "u"}) {
          %first = arith.constant 0 : index
          %one = arith.constant 1 : index
          %last = arith.constant 3 : index
          scf.for %n = %first to %last step %one {
            %old = stencil.load %u : !f -> !t
            %new = stencil.apply(%a = %old : !t, %step = %n : index) -> (!t) {
              %x = stencil.access %a[0, 0, 0] : !t
              %whole = arith.index_cast %step : index to i64
              %y = arith.sitofp %whole : i64 to f64
              %sum = arith.addf %x, %y : f64
              stencil.return %sum : f64
            }
            stencil.store %new to %u(<[0, 0, 0], [4, 4, 1]>) : !t to !f
          }
          return
        }"#;
    sandbox.write("p.mlir", counting);
    sandbox
        .halocline("run p.mlir --steps 3 --outputs a.nc")
        .success();
    let again = sandbox.halocline("run p.mlir --steps 3 --inputs a.nc --outputs b.nc");
    again.refusal(1, &["cannot go on", "its counter"]);
    assert!(!sandbox.path("b.nc").exists());
}

#[test]
fn only_the_same_program_in_the_same_arithmetic_goes_on() {
    let Some(sandbox) = Sandbox::with_series() else {
        return;
    };
    sandbox.write("edited.stencil", HEAT.replace("0.1", "0.2"));
    for (words, cause) in [
        ("edited.stencil", "by another program"),
        ("p.stencil --math fast", "with `--math strict`"),
        ("p.stencil --precision f32", "in another precision"),
    ] {
        let words = format!("run {words} --target interp --inputs s.nc");
        sandbox.keeps(
            "s.nc",
            &format!("{words} --outputs s.nc --overwrite"),
            &[cause],
        );
        let said = sandbox.halocline(&words).stderr;
        assert!(
            said.contains("starts at step 0") && !said.contains("going on"),
            "{said}"
        );
    }
    sandbox.keeps(
        "s.nc",
        "run p.stencil --inputs s.nc --record 1 --outputs s.nc",
        &["its last record"],
    );
    sandbox.write(
        "p.stencil",
        format!("# A comment.\n{}", HEAT.replace("    ", "\t")),
    );
    sandbox
        .run("--inputs s.nc --steps 3 --outputs s.nc")
        .success();
    sandbox.ends_with(7);
}

#[test]
fn a_second_writer_is_refused() {
    let Some(sandbox) = Sandbox::with_series() else {
        return;
    };
    let length = || sandbox.path("s.nc").metadata().unwrap().len();
    let (before, words) = (
        length(),
        "run p.stencil --target interp --inputs s.nc --outputs s.nc",
    );
    let mut endless = sandbox.command(&format!("{words} --steps 1000000000000 --every 500"));
    let mut first = endless.stderr(Stdio::null()).spawn().unwrap();
    while length() == before && first.try_wait().unwrap().is_none() {
        thread::sleep(Duration::from_millis(10));
    }
    let others = [
        sandbox.halocline(words),
        sandbox.run("--outputs s.nc --overwrite"),
    ];
    first.kill().and_then(|()| first.wait()).unwrap();
    others
        .iter()
        .for_each(|other| other.refusal(1, &["another process is writing it"]));
    sandbox.halocline(words).success();
}

#[test]
fn a_full_disk_leaves_the_records_that_the_error_names() {
    let Some(sandbox) = Sandbox::with_series() else {
        return;
    };
    let (start, flags) = (
        sandbox.read("s.nc"),
        "--inputs s.nc --every 1 --outputs s.nc",
    );
    for blocks in [20, 21, 22, 23, 300] {
        sandbox.write("s.nc", &start);
        let script = format!(
            "ulimit -f {blocks}; exec \"$0\" run p.stencil --target interp --steps 999 {flags}"
        );
        let mut shell = Command::new("sh");
        let failed = finish(
            shell
                .args(["-c", &script])
                .arg(binary())
                .current_dir(&sandbox.0),
            "",
        );
        failed.refusal(1, &["cannot write s.nc"]);
        let (_, step) = failed
            .stderr
            .trim_end()
            .split_once("keeps its records up to step ")
            .unwrap();
        let (step, kept) = (step.parse::<u64>().unwrap(), sandbox.read("s.nc"));
        sandbox.write("s.nc", &start);
        sandbox
            .run(&format!("--steps {} {flags}", step - 4))
            .success();
        assert!(sandbox.read("s.nc") == kept, "{blocks} blocks");
    }
}

#[test]
fn a_record_without_its_step_is_passed_over_and_written_again() {
    let Some(sandbox) = Sandbox::with_series() else {
        return;
    };
    let whole = sandbox.read("s.nc");
    sandbox.write("s.nc", [&whole[..whole.len() - 1000], &[0; 1000]].concat());
    sandbox.ends_with(2);
    sandbox
        .run("--inputs s.nc --steps 2 --outputs s.nc")
        .success();
    assert!(sandbox.read("s.nc") == whole);
}

#[test]
fn a_simulation_stops_at_the_step_in_which_it_blows_up() {
    // `n` counts down, and `u` is divided by it, so `u` becomes NaN in the step where `n` reaches
    // 0.
    let sandbox = Sandbox::new(
        "stencil s(inout n[i], inout u[i], in sea[i]) { n -= 1\n u = u * n / n + 0 * sea }",
    );
    for (target, sea) in itertools::iproduct!(targets(), [1.0, f64::NAN]) {
        sandbox.array("case/n.npy", &[9999.0, 2345.0]);
        sandbox.array("case/u.npy", &[1.0, 1.0]);
        sandbox.array("case/sea.npy", &[sea, 1.0]);
        let run = |flags| {
            sandbox.halocline(&format!(
                "run p.stencil --target {target} --inputs case {flags}"
            ))
        };
        run("--steps 5000 --outputs out")
            .refusal(1, &["`u` turned to NaN in step 2345", "--allow-nan"]);
        assert!(!sandbox.path("out").exists());
        run("--steps 2344").success();
        run("--steps 2400 --allow-nan").success();
    }
}

#[test]
fn missing_values_may_spread_and_results_may_be_nan() {
    let sandbox = Sandbox::new(
        "stencil s(inout u[i], out r[i]) { boundary periodic i\n u += 0 * u[i+1]\n r = sqrt(-u) }",
    );
    sandbox.array("case/u.npy", &[f64::NAN, 1.0, 1.0, 1.0, 1.0, 1.0]);
    sandbox.run("--inputs case --steps 4").success();
    sandbox
        .run("--inputs case --steps 9")
        .refusal(1, &["`u` turned to NaN in step 5"]);
    sandbox.array("case/u.npy", &[1.0, 1.0]);
    sandbox.run("--inputs case --steps 9").success();
}

#[test]
fn a_halo_does_not_hide_that_no_number_is_left() {
    let sandbox = Sandbox::new("stencil s(inout u[i]) { u += 0 * (u[i-1] + u[i+1]) }");
    sandbox.array("case/u.npy", &[1.0, f64::NAN, 1.0, 1.0, 1.0, 1.0]);
    sandbox
        .run("--inputs case --steps 9")
        .refusal(1, &["`u` turned to NaN in step 3"]);
}

#[test]
fn neither_a_library_nor_a_fit_replaces_what_is_the_users() {
    let sandbox = Sandbox::new("stencil s(inout u[i]) { u += 1 }");
    sandbox.write("s.f90", "module s\nend module\n");
    let library = "compile p.stencil --target cpu --emit library -o .";
    sandbox.keeps("s.f90", library, &["not written by Halocline"]);
    sandbox
        .halocline("fit p.stencil --target cpu --timings t.jsonl -o t.jsonl")
        .refusal(1, &["would destroy t.jsonl"]);
}

#[test]
fn a_series_that_blows_up_keeps_its_good_records() {
    let Some(sandbox) = Sandbox::with_series() else {
        return;
    };
    sandbox.write("p.stencil", "stencil s(inout u[i]) { u *= 1e50 }");
    let failed = sandbox.run("--steps 99 --every 4 --outputs s.nc --overwrite");
    failed.refusal(
        1,
        &[
            "`u` turned to infinity in step 7",
            "s.nc keeps its records up to step 4",
        ],
    );
    sandbox.ends_with(4);
}

#[test]
fn arrays_of_one_length_are_shifted_only_as_stated() {
    let sandbox = Sandbox::new("stencil s(in a[i], in b[i], out r[i]) { r = a[i+1] + b[i-1] }");
    sandbox.array("case/a.npy", &[1.0, 2.0, 3.0]);
    sandbox.array("case/b.npy", &[10.0, 20.0, 30.0]);
    let readings = [
        ("--origin a=i:0 --origin b=i:1", &[12.0, 23.0][..]),
        ("--origin a=i:1 --origin b=i:1", &[13.0]),
    ];
    sandbox
        .run("--inputs case")
        .refusal(1, &readings.map(|(flags, _)| flags));
    for (flags, expected) in readings {
        sandbox
            .run(&format!("--inputs case --outputs out {flags}"))
            .success();
        assert_eq!(
            Field::<f64>::read(&sandbox.path("out/r.npy")).values,
            expected
        );
    }
    sandbox
        .run("--inputs case --origin a=0 --origin b=0")
        .refusal(1, &["the array of `b`", "-1..1 are needed"]);
    sandbox
        .run("--inputs case --origin a=0 --origin b=1 --origin c=1")
        .refusal(1, &["names `c`"]);
}
