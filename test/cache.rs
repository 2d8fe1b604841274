//! The on-disk cache of executable plans. The tests detect a miss as a new file in the cache, or as
//! a file whose inode has changed.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use crate::support::{binary, finish};

const PROGRAM: &str = "stencil s(in a, out b) { t = a[i+1] - a\n b = t * t[j-1] }";

/// Runs a program on the CPU, and checks its results.
fn run(command: &mut Command, flags: &str, program: &str) {
    let words = format!("run - --check --target cpu {flags}");
    let domain = (!flags.contains("--domain")).then_some("--domain=9x5x3");
    finish(command.args(words.split_whitespace()).args(domain), program).success();
}

fn with_cache(cache: &Path) -> Command {
    let mut command = Command::new(binary());
    command.env("HALOCLINE_CACHE", cache);
    command
}

/// Maps each cached plan's path to its inode, which changes when the file is replaced.
fn entries(cache: &Path) -> BTreeMap<PathBuf, u64> {
    let entries = fs::read_dir(cache.join("plans")).into_iter().flatten();
    let describe = |entry: fs::DirEntry| (entry.path(), entry.metadata().unwrap().ino());
    entries.flatten().map(describe).collect()
}

#[test]
fn a_plan_serves_again_until_anything_that_matters_changes() {
    let folder = tempfile::tempdir().unwrap();
    let (cache, schedule) = (folder.path(), folder.path().join("pins.toml"));
    fs::write(&schedule, "version = 1\n[stage.t]\nkeep = 'memory'").unwrap();
    let cases = [
        ("", PROGRAM),
        ("", &PROGRAM.replace('*', "+")),
        ("--domain 9x5x4", PROGRAM),
        ("--precision f32", PROGRAM),
        ("--math fast", PROGRAM),
        (&format!("--schedule {}", schedule.display()), PROGRAM),
        ("--pass-pipeline=", PROGRAM),
        ("--pass-pipeline=cse", PROGRAM),
        ("--pass-pipeline=stencil-optimize{tile=1,2,1}", PROGRAM),
        ("--pass-pipeline=stencil-optimize{tile=1,3,1}", PROGRAM),
    ];
    for (count, (flags, program)) in (1..).zip(cases) {
        run(&mut with_cache(cache), flags, program);
        let kept = entries(cache);
        assert_eq!(kept.len(), count, "{flags}");
        run(&mut with_cache(cache), flags, program);
        assert_eq!(entries(cache), kept, "{flags}");
    }
}

#[test]
fn a_damaged_plan_is_rebuilt() {
    let folder = tempfile::tempdir().unwrap();
    let cache = folder.path();
    run(&mut with_cache(cache), "", &PROGRAM.replace('*', "+"));
    let (other, _) = entries(cache).pop_first().unwrap();
    let another_plan = fs::read(&other).unwrap();
    fs::remove_file(other).unwrap();

    run(&mut with_cache(cache), "", PROGRAM);
    let (path, _) = entries(cache).pop_first().unwrap();
    let whole = fs::read(&path).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for damaged in [&[][..], &whole[..whole.len() - 1], &flipped, &another_plan] {
        fs::write(&path, damaged).unwrap();
        run(&mut with_cache(cache), "", PROGRAM);
        assert!(fs::read(&path).unwrap() == whole);
    }
}

#[test]
fn writers_at_the_same_time_leave_one_whole_plan() {
    let folder = tempfile::tempdir().unwrap();
    let cache = &folder.path().join("not/yet/there");
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| run(&mut with_cache(cache), "", PROGRAM));
        }
    });
    let kept = entries(cache);
    run(&mut with_cache(cache), "", PROGRAM);
    assert_eq!((kept.len(), entries(cache)), (1, kept));
}

#[test]
fn what_others_may_write_is_not_trusted() {
    let folder = tempfile::tempdir().unwrap();
    let (cache, plans) = (folder.path(), folder.path().join("plans"));
    let mode = |path: &Path| path.metadata().unwrap().mode() & 0o777;
    run(&mut with_cache(cache), "", PROGRAM);
    let (path, _) = entries(cache).pop_first().unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o666)).unwrap();
    run(&mut with_cache(cache), "", PROGRAM);
    assert_eq!((mode(&plans), mode(&path)), (0o700, 0o600));

    fs::set_permissions(&plans, Permissions::from_mode(0o777)).unwrap();
    run(&mut with_cache(cache), "--math fast", PROGRAM);
    assert_eq!(entries(cache).len(), 1);
}

#[test]
fn the_folder_is_the_users_own_and_may_be_off_or_unusable() {
    let folder = tempfile::tempdir().unwrap();
    let home = folder.path();
    let at_home = |cache: &str, xdg: &Path| {
        let mut command = with_cache(Path::new(cache));
        command.env("HOME", home).env("XDG_CACHE_HOME", xdg);
        run(command.current_dir(home), "", PROGRAM);
    };
    fs::write(home.join("file"), "").unwrap();
    at_home("off", home);
    at_home("file/cache", home);
    assert_eq!(fs::read_dir(home).unwrap().count(), 1);
    at_home("", home);
    assert_eq!(entries(&home.join("halocline")).len(), 1);
    at_home("", Path::new("relative"));
    assert_eq!(entries(&home.join(".cache/halocline")).len(), 1);
}

#[test]
fn benchmarks_and_passes_that_may_look_beyond_the_ir_keep_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let cache = folder.path();
    let bench = ["bench", "-", "--domain=9x5x3", "--target=cpu"];
    finish(with_cache(cache).args(bench), PROGRAM).success();
    run(&mut with_cache(cache), "--pass-pipeline=print-ir", PROGRAM);
    assert_eq!(entries(cache).len(), 0);

    let registry = halocline::Registry::default();
    assert!(registry.pipeline("cse").unwrap().fingerprint().is_some());
    let registry = registry.with(halocline::Pass::new("cse", "", |_, _| Ok(())));
    assert!(registry.pipeline("cse").unwrap().fingerprint().is_none());
}
