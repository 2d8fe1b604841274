//! How stages are named, and pins: scheduling choices fixed in the source or in a schedule file.

use std::fs;

use itertools::Itertools;

use crate::support::{Finished, halocline};

fn program(pins: [&str; 2]) -> String {
    let [lap, next] = pins;
    format!(
        "stencil s(in u, out next) {{\n{lap} lap = u[i+1] - u\n{next} next = lap - lap[i-1]\n}}"
    )
}

fn with_schedule(arguments: &[&str], text: &str, schedule: &str) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("plan.toml");
    fs::write(&path, schedule).unwrap();
    let flags = ["-", "--domain=32x8x4", "--schedule", path.to_str().unwrap()];
    halocline(&[arguments, &flags].concat(), text)
}

fn compile(text: &str, pins: &str, flags: &[&str]) -> Finished {
    let arguments = [&["compile", "--target=cuda", "--emit=stencil"], flags].concat();
    with_schedule(&arguments, text, &format!("version = 1\n{pins}"))
}

fn names(printed: &str) -> Vec<&str> {
    let lines = printed.lines().filter(|line| !line.contains("func.func"));
    let names = lines.filter_map(|line| line.split("stencil.name = \"").nth(1)?.split('"').next());
    names.collect_vec()
}

#[test]
fn stages_are_named_after_what_they_assign() {
    let text = "stencil inner(in q, out r) { t = q[i+1]; r = t[j+1] }
        stencil s(in u, out next) { inner(u, a); inner(a, b); b += 1; next = b }";
    let printed = halocline(&["opt", "--stencil-pin-stages"], text).success();
    assert_eq!(
        names(&printed),
        ["inner.t", "a", "inner.t.2", "b", "b.2", "next"]
    );

    let printed = halocline(
        &["opt", "examples/average.mlir", "--stencil-pin-stages"],
        "",
    )
    .success();
    assert_eq!(names(&printed), ["arg1"]);
}

#[test]
fn pins_are_obeyed_and_the_file_wins() {
    let (plain, pinned) = (program(["", ""]), program(["@keep(memory)", ""]));
    let stages = |text, pins| names(&compile(text, pins, &[]).success()).join(" ");
    assert_eq!(stages(&plain, ""), "next");
    assert_eq!(stages(&pinned, ""), "lap next");
    assert_eq!(stages(&plain, "[stage.lap]\nkeep = 'memory'"), "lap next");
    assert_eq!(stages(&plain, "[stage.lap]\ntile = [1, 2, 1]"), "lap next");
    assert_eq!(stages(&pinned, "[stage.lap]\nkeep = 'recompute'"), "next");

    let shaped = program(["", "@block(8, 2, 2) @order(k, i, j)\n"]);
    let printed = compile(&shaped, "stage.next.block = [16, 2, 1]", &[]).success();
    assert!(
        printed.contains("stencil.block = array<i64: 16, 2, 1>"),
        "{printed}"
    );
    assert!(
        printed.contains("stencil.order = array<i64: 2, 0, 1>"),
        "{printed}"
    );
}

#[test]
fn pins_count_under_a_pipeline() {
    let text = program(["", ""]);
    for pipeline in ["stencil-inlining", "stencil-optimize"] {
        let printed = compile(
            &text,
            "stage.lap.keep = 'memory'",
            &["--pass-pipeline", pipeline],
        );
        assert_eq!(names(&printed.success()), ["lap", "next"]);
    }
    compile(
        &text,
        "stage.lap.keep = 'recompute'",
        &["--pass-pipeline=cse"],
    )
    .refusal(1, &["need `stencil-inlining`"]);
}

#[test]
fn pins_change_no_result() {
    let text = "stencil s(in u, out r) {
        @keep(memory) at k = 0 { t = u }
        @tile(2, 2, 1) at k in 1.. { t = u[k-1] }
        @block(32, 1, 1) forward { sum = t[i+1] + (if k > 0 then sum[k-1] else 0) }
        backward { r = sum * t }
    }";
    let schedule = "version = 1\nstage.r.block = [8, 8, 1]";
    with_schedule(&["run", "--check"], text, schedule).success();
}

#[test]
fn bad_files_are_refused_with_their_place() {
    let cases = [
        ("", "plan.toml:1:1", "`version = 1`"),
        ("version = 2", "plan.toml:1:11", "a later Halocline"),
        ("version = 1\n[stage", "plan.toml:2:7", "not TOML"),
        (
            "version = 1\n[stages.lap]",
            "plan.toml:2:2",
            "did you mean `stage`?",
        ),
        (
            "version = 1\n[stage]\nkeep = 'chip'",
            "plan.toml:3:1",
            "[stage.NAME]",
        ),
        (
            "version = 1\n[stage.lapp]",
            "plan.toml:2:8",
            "the nearest is `lap`",
        ),
        (
            "version = 1\n[stage.lap]\ntiel = 1",
            "plan.toml:3:1",
            "did you mean `tile`?",
        ),
        (
            "version = 1\n[stage.lap]\ntile = [0, 1, 1]",
            "plan.toml:3:8",
            "from 1 to 1024",
        ),
        (
            "version = 1\n[stage.lap]\nkeep = 'disk'",
            "plan.toml:3:8",
            "recompute, chip, memory",
        ),
        (
            "version = 1\n[stage.'a.b']\n[stage.a.b]",
            "plan.toml:2:8",
            "two tables",
        ),
        (
            "version = 1\n[stage.lap]\nkeep = 'recompute'\ntile = [1, 1, 1]",
            "plan.toml:2:8",
            "takes no `tile`",
        ),
    ];
    for (schedule, place, phrase) in cases {
        with_schedule(&["compile", "--emit=ptx"], &program(["", ""]), schedule)
            .refusal(1, &[place, phrase]);
    }
}

#[test]
fn bad_pins_in_the_source_are_refused() {
    let cases = [
        ("@kep(memory) r = u", "did you mean `keep`?"),
        ("@tile(2) r = u", "3 whole numbers"),
        ("@order(i, i, k) r = u", "in any order"),
        ("@keep(chip) @keep(chip) r = u", "pinned twice"),
        ("@keep(chip) const c = 1; r = u * c", "no stage to pin"),
        ("if u > 0 { @keep(chip) r = u }", "before the whole of it"),
        ("forward { @keep(chip) r = u }", "a sweep is one stage"),
        ("@tile(2, 1, 1) forward { r = u }", "takes no `tile`"),
        ("@keep(recompute) forward { t = u }; r = t", "it is a sweep"),
        (
            "@keep(recompute) t = 2 * u; r = t[k = 0]",
            "fixed or computed position",
        ),
    ];
    for (body, phrase) in cases {
        let text = format!("stencil s(in u, out r) {{ {body} }}");
        compile(&text, "", &[]).refusal(1, &[phrase, "<stdin>:1:"]);
    }
}
