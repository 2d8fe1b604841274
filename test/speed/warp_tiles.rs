//! Warp tiles: the threads of a warp exchange values by shuffles instead of recomputing them.

use itertools::Itertools;
use rayon::prelude::*;

use super::AS_ON_A_GPU;
use crate::support::{Field, Trial, halocline, targets};

/// A statement that adds the four neighbours of `u{n}`.
fn neighbour_sum(n: usize) -> String {
    format!(
        "u{} = u{n}[i-1] + u{n}[i+1] + u{n}[j-1] + u{n}[j+1]\n",
        n + 1
    )
}

fn neighbour_sums(stages: usize) -> String {
    let body: String = (0..stages).map(neighbour_sum).collect();
    format!("stencil s(in u0, out u{stages}) {{\n{body}}}")
}

/// The input is linear in i and j, so the sum of a point's four neighbours is four times its own
/// value, and each stage multiplies the field by 4.
#[test]
fn threads_that_pass_values_meet_at_every_point() {
    let cases = [
        (1, [5, 3, 2], "tile=1,1,1"),
        (2, [61, 9, 2], "tile=2,2,1 prefetch=1"),
        (3, [131, 23, 1], "tile=2,4,1 march=1,2,1 prefetch=1"),
        (4, [250, 7, 3], "tile=4,1,1 march=1,3,1 prefetch=2"),
        (2, [70, 2, 9], "tile=3,1,2 march=1,1,2"),
    ];
    cases.into_par_iter().for_each(|(stages, size, options)| {
        let plane = |[i, j, k]: [usize; 3]| (i + 1000 * j + 100_000 * k) as f64;
        let input = Field::from_fn([size[0] + 2 * stages, size[1] + 2 * stages, size[2]], plane);
        let sums = |[i, j, k]: [usize; 3]| plane([i + stages, j + stages, k]) * 4f64.powi(stages as i32);
        let passes = format!("--pass-pipeline=stencil-inlining,stencil-shape-inference,stencil-schedule{{share=warp {options}}}");
        Trial::new(&neighbour_sums(stages))
            .input("u0", &input)
            .flags(&[&passes])
            .run()
            .expect(&format!("u{stages}"), &Field::from_fn(size, sums));
    });
}

fn shuffles(program: &str, flags: &[&str]) -> usize {
    let command = ["compile", "-", "--emit=loops", "--domain=512x512x80"];
    let text = halocline(&[&command, flags].concat(), program).success();
    text.matches("gpu.shuffle").count()
}

#[test]
fn a_deep_chain_passes_two_values_a_row_for_each_stage() {
    assert_eq!(shuffles(&neighbour_sums(8), &["--target=cuda"]), 8 * 4 * 2);
    assert_eq!(shuffles(&neighbour_sums(1), &["--target=cuda"]), 0);
    assert_eq!(
        shuffles(&neighbour_sums(8), &["--target=cpu", AS_ON_A_GPU]),
        0
    );
}

#[test]
fn threads_work_alone_where_they_cannot_pass_values() {
    let pinned = |pins: &str, body: &str| {
        let program =
            format!("stencil s(in a, out r) {{\n@share(warp) @tile(2, 1, 1) {pins} {body}\n}}");
        shuffles(&program, &["--target=cuda"])
    };
    assert_eq!(pinned("", "r = a[i-1] + a[i+1]"), 2);
    assert_eq!(pinned("@block(16, 4, 1)", "r = a[i-1] + a[i+1]"), 0);
    assert_eq!(pinned("@march(4, 1, 1)", "r = a[i-1] + a[i+1]"), 0);
    assert_eq!(pinned("", "r = a[i-40] + a[i+40]"), 0);
}

#[test]
fn loops_that_pass_values_are_refused_anywhere_but_on_a_warp() {
    let flags = ["compile", "-", "--target=cuda", "--domain=512x512x80"];
    let loops = halocline(
        &[&flags[..], &["--emit=loops"]].concat(),
        &neighbour_sums(8),
    )
    .success();
    let tiled = "--parallel-loop-tiling=parallel-loop-tile-sizes=8,4,1";
    for (passes, phrase) in [
        (
            &[tiled, "--convert-loops-to-gpu", "--gpu-kernel-outlining"][..],
            "no longer run on one",
        ),
        (
            &["--convert-loops-to-cpu"],
            "the CPU cannot run `gpu.shuffle`",
        ),
    ] {
        let command = [&["opt", "-"], passes, &["--convert-kernels-to-llvm"]].concat();
        halocline(&command, &loops).refusal(1, &[phrase]);
    }
}

/// The rarely taken branch `at k = 0` reads a value that the thread also gets from a neighbour's
/// shuffle, or from an earlier step of its march. In ghost threads and in the pipeline prologue
/// that copy may not be valid, so the branch must load the value itself.
#[test]
fn a_read_in_a_rare_branch_takes_nothing_that_a_warp_tile_made_up() {
    let ghost = "stencil s(in a, in b, out r) {
        t = b; at k = 0 { t = a[i+1] }
        @share(warp) @tile(1, 1, 1) @split(none) r = a[i+1] + t[i-1] + t[i+1]
    }";
    let flags = [
        "compile",
        "-",
        "--target=cuda",
        "--emit=loops",
        "--domain=128x8x8",
    ];
    let text = halocline(&flags, ghost).success();
    let branches = text
        .lines()
        .tuple_windows()
        .filter(|(line, _)| line.contains("= scf.if"));
    let firsts = branches.map(|(_, first)| first).collect_vec();
    assert!(!firsts.is_empty() && text.contains("gpu.shuffle"), "{text}");
    assert!(
        firsts.iter().all(|first| !first.contains("scf.yield")),
        "{text}"
    );

    let prologue = format!(
        "stencil s(in u0, in b, out r) {{
            u1 = b; at k = 0 {{ u1 = u0[j-2] }}
            {}r = u0[j-1] + u0[j+6] + u7
        }}",
        (1..7).map(neighbour_sum).join("")
    );
    for (program, domain) in [(ghost, "128x8x8"), (&prologue, "256x256x40")] {
        for target in targets().into_iter().filter(|&target| target != "interp") {
            let flags = [
                "run", "-", "--check", "--domain", domain, "--target", target,
            ];
            halocline(&flags, program).success();
        }
    }
}

#[test]
fn a_pin_that_rules_out_a_warp_tile_keeps_the_usual_budget() {
    for pin in ["@block(16, 8, 1)", "@tile(2, 4, 1)", "@share(thread)"] {
        let program = neighbour_sums(12).replace("u12 =", &format!("{pin} u12 ="));
        let flags = [
            "compile",
            "-",
            "--target=cuda",
            "--emit=loops",
            "--domain=512x512x80",
        ];
        let text = halocline(&flags, &program).success();
        assert!(text.matches("scf.parallel").count() > 1, "{pin}");
    }
}
