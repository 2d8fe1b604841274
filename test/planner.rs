//! The autoscheduler's decisions on fusion, and that none of them changes a result.

use itertools::Itertools;
use serde_json::Value;

use crate::support::{Field, Trial, halocline, targets};

/// The JSON report of `halocline explain` for a program on 512x512x80.
fn explain(text: &str, target: &str) -> Value {
    let flags = [
        "explain",
        "-",
        "--json",
        "--domain=512x512x80",
        "--target",
        target,
    ];
    serde_json::from_str(&halocline(&flags, text).success()).unwrap()
}

fn kernels(text: &str) -> usize {
    explain(text, "cuda")["kernels"].as_array().unwrap().len()
}

fn keep(text: &str, stage: &str) -> String {
    let found = explain(text, "cuda");
    let mut stages = found["stages"].as_array().unwrap().iter();
    let stage = stages.find(|each| each["name"] == stage).unwrap();
    stage["keep"].as_str().unwrap().to_owned()
}

/// Checks each compiled target against the interpreter, under its own schedule and under the
/// schedule chosen for CUDA.
fn check(text: &str, domain: &str) {
    for target in targets().into_iter().filter(|&target| target != "interp") {
        for pipeline in ["stencil-optimize", "stencil-optimize{target=cuda}"] {
            let flags = [
                "--target",
                target,
                "--domain",
                domain,
                "--pass-pipeline",
                pipeline,
            ];
            halocline(&[&["run", "-", "--check"], &flags[..]].concat(), text).success();
        }
    }
}

fn chain(length: usize) -> String {
    let step = |n| {
        format!(
            "t{} = t{n} + t{n}[i+1] + t{n}[i-1] + t{n}[j+1] + t{n}[j-1]",
            n + 1
        )
    };
    let steps = (0..length).map(step).join("\n");
    format!("stencil chain(in t0, out t{length}) {{\n{steps}\n}}")
}

#[test]
fn a_long_chain_is_cut_into_a_few_kernels() {
    for (length, count) in [(3, 1), (12, 1), (15, 2), (24, 2), (30, 3)] {
        assert_eq!(kernels(&chain(length)), count);
    }
    assert_eq!(keep(&chain(3), "t1"), "chip");
    check(&chain(12), "37x70x3");
}

#[test]
fn what_is_dear_and_widely_read_is_stored() {
    let program = |value| {
        format!(
            "stencil s(in a, out r) {{
                t = {value}
                r = t[i-9] + t[i+7, j+9] + t[k+8] + t[i+30] + t[j-20, k-7] + t[i-40, k+20]
            }}"
        )
    };
    assert_eq!(keep(&program("exp(sin(a)) / log(a)"), "t"), "memory");
    assert_eq!(keep(&program("a * 3"), "t"), "recompute");
}

#[test]
fn the_cpu_has_its_own_costs() {
    let chain = include_str!("../benchmarks/programs/chain.stencil");
    let count = |target| explain(chain, target)["kernels"].as_array().unwrap().len();
    assert!(count("cpu") > count("cuda"));
}

#[test]
fn independent_stencils_of_the_same_fields_share_a_kernel() {
    let program =
        |second| format!("stencil s(in a, in b, out x, out y) {{ x = a[i+1] - a; y = {second} }}");
    assert_eq!(kernels(&program("a[j+1] - a")), 1);
    assert_eq!(kernels(&program("b[j+1] - b")), 2);
}

#[test]
fn a_sweep_between_two_stencils_keeps_them_apart() {
    let program = "stencil s(in a, out z) {
        x = a[i+1] - a
        forward { at k = 0 { y = x }; at k in 1.. { y = y[k-1] + x } }
        z = y[j+1] + a
    }";
    assert!(kernels(program) > 1);
    check(program, "33x9x12");
}

/// `fx` and `fy` share a kernel, which runs on the bounding box of both. That box has one row more
/// than `u` and one column more than `v`, where the kernel must not read them.
#[test]
fn results_of_unlike_bounds_read_nothing_outside_their_fields() {
    let program = "stencil s(in q, in u, in v, out r) {
        @kernel(fluxes) @keep(memory) fx = u * (q + q[i-1])
        @kernel(fluxes) @keep(memory) fy = v * (q + q[j-1])
        r = fx[i+1] - fx + fy[j+1] - fy
    }";
    assert_eq!(kernels(program), 2);
    check(program, "35x34x2");
}

#[test]
fn pins_that_cannot_be_obeyed_are_refused() {
    let refused = |body: &str, phrase: &str| {
        let program = format!("stencil s(in a, out x, out y, out z) {{\n{body}\n}}");
        halocline(
            &["compile", "-", "--emit=stencil", "--domain=8x8x8"],
            &program,
        )
        .refusal(1, &[phrase]);
    };
    let sweep = "forward { at k = 0 { y = x }; at k in 1.. { y = y[k-1] + x } }";
    refused(
        &format!("@kernel(one) x = a\n@keep(memory) {sweep}\n@kernel(one) z = y"),
        "between them",
    );
    refused(
        &format!("x = a\n@keep(chip) {sweep}\nz = y"),
        "must be kept in memory",
    );
    refused("@march(1, 4, 4) x = a; y = a; z = a", "one axis");
    refused(
        "@keep(chip) @tile(2, 2, 1) t = a; x = t[j+1]; y = a; z = a",
        "takes no `tile`",
    );
    refused("@resident(64) x = a; y = a; z = a", "no sweep");
}

#[test]
fn a_pin_decides_whether_the_reader_marches() {
    let marches = |pin: &str| {
        let program =
            format!("stencil s(in a, out r) {{ @keep({pin}) t = sqrt(a); r = t[j-1] + t[j+1] }}");
        let flags = [
            "compile",
            "-",
            "--emit=loops",
            "--target=cuda",
            "--domain=64x64x4",
        ];
        halocline(&flags, &program).success().contains("iter_args")
    };
    assert!(marches("chip"));
    assert!(!marches("recompute"));
}

/// With a(j) = j, r(j) = (j + 2)² - (j - 1)² = 6j + 3. The cases split the 11 rows into marches,
/// tiles and remainders in different ways.
#[test]
fn marching_gives_each_row_its_own_values() {
    let rows = Field::from_fn([3, 14, 1], |[_, j, _]| j as f64 - 1.0);
    let expected = Field::from_fn([3, 11, 1], |[_, j, _]| 6.0 * j as f64 + 3.0);
    for (tile, steps, prefetch) in [
        (1, 4, 0),
        (2, 2, 1),
        (3, 3, 2),
        (5, 2, 0),
        (1, 64, 3),
        (4, 2, 1),
    ] {
        let pins = format!("@tile(2, {tile}, 1) @march(1, {steps}, 1) @prefetch({prefetch})");
        Trial::new(&format!(
            "stencil s(in a, out r) {{ t = a * a; {pins} r = t[j+2] - t[j-1] }}"
        ))
        .input("a", &rows)
        .run()
        .expect("r", &expected);
    }
}

#[test]
fn sums_written_as_loops_need_few_operations_in_stages_and_in_a_march() {
    let count = |body: &str, pipeline, kind| {
        let flags = [
            "explain",
            "-",
            "--json",
            "--math=fast",
            "--domain=512x512x80",
            "--pass-pipeline",
            pipeline,
        ];
        let found = halocline(
            &flags,
            &format!("stencil s(in u, out r) {{ r = 0; {body} }}"),
        )
        .success();
        serde_json::from_str::<Value>(&found).unwrap()["per_point"][kind]
            .as_f64()
            .unwrap()
    };
    let square = "for a in -2..=2 { for b in -2..=2 { r += u[i+a, j+b] } }";
    let cube = "for a in -1..=1 { for b in -1..=1 { for c in -1..=1 {
        r += 0.7 / (2 + abs(a) + abs(b) + abs(c)) * u[i+a, j+b, k+c]
    } } }";
    for pipeline in [
        "stencil-optimize{budget=0}",
        "stencil-optimize{target=cuda tile=2,2,1 march=1,4,1}",
    ] {
        assert!(count(square, pipeline, "additions") <= 10.0);
        assert!(count(cube, pipeline, "multiplications") <= 4.0);
    }
}
