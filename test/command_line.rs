//! Flags, messages and exit statuses.

use std::{
    fs,
    io::Write,
    process::{Command, Stdio},
};

use crate::support::{Finished, Trial, binary, halocline, has_gpu, report_skip};

const DIFFERENCE: &str = "\
!f = !stencil.field<[0,9]x[0,8]x[0,4]xf64>
!t = !stencil.temp<?x?x?xf64>
func.func @difference(%u: !f, %du: !f) {
  %t = stencil.load %u : !f -> !t
  %d = stencil.apply(%a = %t : !t) -> (!t) {
    %east = stencil.access %a[1, 0, 0] : !t
    %here = stencil.access %a[0, 0, 0] : !t
    %again = stencil.access %a[0, 0, 0] : !t
    %x = arith.subf %east, %again : f64
    %y = arith.mulf %x, %here : f64
    stencil.return %y : f64
  }
  stencil.store %d to %du(<[0, 0, 0], [8, 8, 4]>) : !t to !f
  return
}
";

fn run(words: &str, input: &str) -> Finished {
    halocline(&words.split(' ').collect::<Vec<_>>(), input)
}

#[test]
fn a_syntax_error_shows_its_place_and_leaves_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let (program, output) = (folder.path().join("bad.mlir"), folder.path().join("out"));
    fs::write(&program, DIFFERENCE.replace("%x, %here", "%x %here")).unwrap();
    let paths = [output.to_str().unwrap(), program.to_str().unwrap()];
    for command in [
        &["run", "--outputs"][..],
        &["compile", "--emit=ptx", "-o"],
        &["opt", "-o"],
    ] {
        let phrases = ["expected ','", "bad.mlir:10:", "%y = arith.mulf %x %here"];
        halocline(&[command, &paths].concat(), "").refusal(1, &phrases);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}

#[test]
fn a_small_halo_is_refused_with_the_field_and_the_read() {
    let trial = Trial::new(&DIFFERENCE.replace("[1, 0, 0]", "[2, 0, 0]"));
    trial
        .attempt("cpu")
        .refusal(1, &["arg0", "halo", "<stdin>:6:"]);
    assert!(!trial.outputs("cpu").exists());
}

#[test]
fn cuda_without_a_gpu_is_one_clear_error() {
    if has_gpu() {
        return report_skip("the message for a missing GPU", "there is a GPU");
    }
    let trial = Trial::new(DIFFERENCE);
    trial
        .attempt("cuda")
        .refusal(1, &["`--target cpu` needs no GPU"]);
    assert!(!trial.outputs("cuda").exists());
}

#[test]
fn a_failed_check_names_the_field_and_writes_nothing() {
    // MLIR's `math-expand-ops` splits the fused multiply-add into two rounded operations. That
    // changes the last bit of some results, so the strict check fails.
    let fused = "func.func @f(%u: !stencil.field<[0,64]xf32>) {
          stencil.apply(%a = %u : !stencil.field<[0,64]xf32>) outs (%u : !stencil.field<[0,64]xf32>) {
            %x = stencil.access %a[0] : !stencil.field<[0,64]xf32>
            %y = math.fma %x, %x, %x : f32
            stencil.return %y : f32
          } to <[0], [64]>
          return
        }";
    let trial = Trial::new(fused).flags(&["--check", "--pass-pipeline", "math-expand-ops"]);
    trial
        .attempt("interp")
        .refusal(1, &["check failed", "`arg0`", "of 64 points"]);
    assert!(!trial.outputs("interp").exists());
    trial.flags(&["--math", "fast"]).run();
}

#[test]
fn bad_usage_ends_with_status_two() {
    let cases = [
        ("run - --domain 8x8", "three whole numbers"),
        ("run - --domain 8x0x8", "three whole numbers"),
        ("run - --target abacus", "possible values"),
        ("run - --pass-pipeline cse{", "not closed"),
        (
            "compile - --emit ptx --target cpu",
            "need the target `cuda`",
        ),
        ("opt --stencil-inlinng", "did you mean `stencil-inlining`?"),
        ("bench", "required"),
    ];
    for (words, phrase) in cases {
        run(words, DIFFERENCE).refusal(2, &[phrase]);
    }
}

#[test]
fn files_that_cannot_be_read_or_written_are_named() {
    run("run no/such.mlir", "").refusal(1, &["cannot read no/such.mlir"]);
    run("run - --inputs no/such", DIFFERENCE).refusal(1, &["cannot read no/such"]);
    let complaint = "cannot write no/such/out.mlir: there is no folder no/such";
    run("opt -o no/such/out.mlir", DIFFERENCE).refusal(1, &[complaint]);
    run("run -", "").refusal(1, &["<stdin> holds no function"]);
}

#[test]
fn a_domain_too_large_for_memory_is_refused() {
    let words = "run - --target interp --domain 99999x100000x1000";
    run(words, DIFFERENCE).refusal(1, &["320000000000000 bytes of memory are needed"]);
}

#[test]
fn entry_picks_one_of_several_functions() {
    let two = format!("{DIFFERENCE}func.func @other() {{ return }}");
    run("run -", &two).refusal(1, &["difference, other", "--entry"]);
    run("run - --entry third", &two).refusal(1, &["no function `third`"]);
    let summary = run("run - --entry difference --target interp", &two).success();
    assert_eq!(summary, "ran difference on 8x8x4\n");
}

#[test]
fn a_domain_may_be_written_in_three_ways() {
    for domain in ["5x6x7", "5X6X7", "5,6,7"] {
        let finished = run(&format!("run - --check --domain {domain}"), DIFFERENCE);
        assert!(finished.stderr.starts_with("target: "), "{finished:?}");
        let expected = "ran difference on 5x6x7\ncheck passed: the same bits as the interpreter\n";
        assert_eq!(finished.success(), expected);
    }
}

#[test]
fn line_ends_and_a_byte_order_mark_change_nothing() {
    let oec = "// Größe\nfunc @f(%x: f64) {\n\t%y = negf %x : f64\n  return\n}\n";
    for text in [DIFFERENCE, oec] {
        let saved = format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n"));
        assert_eq!(run("opt", &saved).success(), run("opt", text).success());
    }
}

#[test]
fn opt_runs_its_passes_in_the_order_given() {
    let words = "opt -cse --pass-pipeline=builtin.module(canonicalize) -stencil-shape-inference \
                 --stencil-unrolling=unroll-factor=4 - -print-ir-after-all --timing";
    let finished = run(words, DIFFERENCE);
    let lines = finished.stderr.lines();
    let passes: Vec<_> = lines
        .filter_map(|l| l.strip_prefix("// ----- IR after "))
        .collect();
    let expected = [
        "cse",
        "canonicalize",
        "stencil-shape-inference",
        "stencil-unrolling",
    ];
    assert_eq!(passes, expected);
    assert!(finished.stderr.ends_with(" ms  total\n"));
    assert_eq!(finished.success().matches("stencil.access").count(), 2 * 4);
}

#[test]
fn opt_describes_its_passes() {
    for words in ["opt --help", "opt --list-passes"] {
        let text = run(words, "").success();
        assert!(text.contains("--stencil-unrolling") && text.contains("unroll-factor"));
    }
}

#[test]
fn compile_prints_each_level_without_a_gpu() {
    let levels = [
        ("stencil", "stencil.format = 1"),
        ("loops", "scf.parallel"),
        ("gpu", "gpu.launch_func"),
        ("llvm", "define"),
        ("ptx", ".target sm_75"),
    ];
    for (level, mark) in levels {
        let words = format!("compile - --target cuda --gpu-arch sm_75 --emit {level}");
        assert!(run(&words, DIFFERENCE).success().contains(mark), "{level}");
    }
    let emitted = run("compile - --target cpu --emit stencil", DIFFERENCE).success();
    Trial::new(&emitted).flags(&["--check"]).run();
}

#[test]
fn bench_reports_checked_figures_as_json() {
    let words = "bench - --json --domain 16x8x4 --precision f32";
    let report: serde_json::Value = run(words, DIFFERENCE).success().parse().unwrap();
    let [entry] = &report.as_array().unwrap()[..] else {
        panic!("one program gave {report}");
    };
    assert_eq!(entry["domain"], serde_json::json!([16, 8, 4]));
    assert_eq!(
        (&entry["dtype"], &entry["math"]),
        (&"f32".into(), &"strict".into())
    );
    assert_eq!(entry["checked"], true);
    assert!(entry["spread_microseconds"].as_f64().unwrap() >= 0.0);
    assert!(entry["program"].is_string() && entry["device"].is_string());
    let floors = ["floor_microseconds", "arithmetic_floor_microseconds"];
    for key in floors
        .into_iter()
        .chain(["microseconds", "compile_seconds"])
    {
        assert!(entry[key].as_f64().unwrap() > 0.0, "{key}");
    }
}

#[test]
fn dense_layouts_are_planned_and_timed() {
    for (layout, strides) in [("fortran", [128, 16, 1]), ("c", [1, 4, 32])] {
        let flags = format!("examples/tridiagonal.stencil --domain 16x8x4 --layout {layout}");
        let json = |command| run(&format!("{command} {flags}"), "").success().parse();
        let plan: serde_json::Value = json("compile --emit plan").unwrap();
        assert_eq!(plan["layouts"][0]["sizes"], serde_json::json!([4, 8, 16]));
        assert_eq!(plan["layouts"][0]["strides"], serde_json::json!(strides));
        let report = json("bench --json").unwrap();
        assert_eq!(report[0]["layout"], layout);
        assert_eq!(report[0]["checked"], true);
    }
}

#[test]
fn bench_sets_pipelines_side_by_side() {
    let folder = tempfile::tempdir().unwrap();
    let chart = folder.path().join("chart.svg");
    let words = format!(
        "bench - --json --domain 16x8x4 --compare none= --compare a<b=cse --svg {}",
        chart.display()
    );
    let program = "stencil s(in a, out b) { b = a[i+1] - a }";
    let report: serde_json::Value = run(&words, program).success().parse().unwrap();
    let chart = std::fs::read_to_string(chart).unwrap();
    assert_eq!(report.as_array().unwrap().len(), 3);
    for (number, name) in ["default", "none", "a<b"].into_iter().enumerate() {
        let entry = &report[number];
        let figure = |key: &str| entry[key].as_f64().unwrap();
        assert!(entry["pipeline"] == name && entry["checked"] == true);
        assert_eq!(entry["bytes"], (17 + 16) * 8 * 4 * 8);
        let bytes = figure("gigabytes_per_second") * figure("microseconds") * 1e3;
        assert_eq!(bytes.round(), figure("bytes"));
        let share = 100.0 * figure("floor_microseconds") / figure("microseconds");
        assert!(chart.contains(&format!("{share:.1}%")), "{chart}");
        assert!(chart.contains(&name.replace('<', "&lt;")), "{chart}");
    }
    run("bench - --compare cse", program).refusal(2, &["expected a name"]);
    run("bench - --compare default=cse", program).refusal(2, &["two pipelines"]);
    run("bench - --compare a=nonsense", program).refusal(2, &["no pass `nonsense`"]);
    run("bench - --json --svg -", program).refusal(2, &["cannot share"]);
}

/// External tools launch these plans, so what this test asserts may change only together with the
/// plan's `format` number.
#[test]
fn a_plan_is_printed_as_the_manual_says() {
    use serde_json::json;
    let program = "stencil s(in a[i, k], out b[i, k], dt: f64) { b = dt * a[i-1] }";
    let words = "compile - --emit plan --domain 64x1x4 --gpu-arch sm_90";
    let plan: serde_json::Value = run(words, program).success().parse().unwrap();
    assert_eq!(plan["format"], 1);
    let bounds = json!({"lo": [-1, 0, 0], "hi": [64, 1, 4]});
    let field = json!({"axes": 5, "bounds": bounds, "data": [], "read": true, "written": false});
    let parameter = json!({"name": "a", "element": "f64", "field": field});
    assert_eq!(plan["signature"]["parameters"][0], parameter);
    let layout = json!({"element": "f64", "sizes": [4, 65], "strides": [80, 1], "offset": 15});
    assert_eq!(plan["layouts"][0], layout);
    assert!(plan["layouts"][2].is_null() && plan["temporaries"] == json!([]));
    let (code, launch) = (&plan["code"]["ptx"], &plan["launches"][0]);
    let entry = format!(".entry {}(", plan["kernels"][0].as_str().unwrap());
    assert!(code["arch"] == 90 && code["text"].as_str().unwrap().contains(&entry));
    assert!(launch["kernel"] == 0 && launch["extent"]["grid"]["threads"][2].is_u64());
    let arguments = launch["arguments"].as_array().unwrap();
    assert!((0..3).all(|number| arguments.contains(&json!({"parameter": number}))));
    run("compile - --emit plan --target cpu", program).refusal(2, &["needs the target `cuda`"]);
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let mut command = Command::new(binary());
    let piped = command
        .arg("opt")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = piped.stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    child
        .stdin
        .take()
        .unwrap()
        .write_all(DIFFERENCE.as_bytes())
        .unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(
        (output.status.code(), &output.stderr[..]),
        (Some(0), &[][..])
    );
}
