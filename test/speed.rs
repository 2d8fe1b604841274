//! What makes kernels fast changes no result: batches of levels, columns on the chip, divisions
//! that are spelled out, and tuning. Nothing here is timed.

use std::{fs, process::Command};

use itertools::{Itertools, iproduct};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use rayon::prelude::*;
use serde_json::Value;

use crate::support::{Field, Trial, binary, files, finish, halocline, has_gpu, targets};

const AS_ON_A_GPU: &str = "--pass-pipeline=stencil-optimize{target=cuda}";

fn loops(path: &str, flags: &[&str]) -> String {
    halocline(&[&["compile", path, "--emit=loops"], flags].concat(), "").success()
}

/// s(k) = 0 + 1 + ... + k going up, then r(k) = s(k) + ... + s(last) going down.
#[test]
fn batches_of_any_size_meet_at_every_level() {
    let cases = [
        (1, 2, 0),
        (2, 9, 1024),
        (3, 10, 0),
        (4, 10, 1024),
        (8, 10, 64),
        (16, 3, 1024),
    ];
    cases.into_par_iter().for_each(|(batch, levels, resident)| {
        let program = format!(
            "stencil s(in a, out r) {{
                @prefetch({batch}) @resident({resident}) forward {{ at k = 0 {{ s = a }}; at k in 1.. {{ s = s[k-1] + a }} }}
                @prefetch({batch}) @resident({resident}) backward {{ at k = nk-1 {{ r = s }}; at k in ..nk-1 {{ r = r[k+1] + s }} }}
            }}"
        );
        let sum = |k: usize| (k..levels).map(|n| n * (n + 1) / 2).sum::<usize>() as f64;
        Trial::new(&program)
            .input("a", &Field::from_fn([35, 2, levels], |[_, _, k]| k as f64))
            .flags(&[AS_ON_A_GPU])
            .run()
            .expect("r", &Field::from_fn([35, 2, levels], |[_, _, k]| sum(k)));
    });
}

#[test]
fn a_solver_needs_no_temporary_in_main_memory() {
    for program in ["tridiagonal", "vertical_advection"] {
        for target in ["--target=cpu", "--target=cuda"] {
            let path = format!("benchmarks/programs/{program}.stencil");
            let text = loops(&path, &[target, "--domain=512x512x80"]);
            assert_eq!(text.matches("memref.alloca").count(), 2, "{text}");
            assert_eq!(text.matches("scf.parallel").count(), 1, "{text}");
        }
    }
}

#[test]
fn columns_too_deep_for_the_chip_stay_in_memory() {
    let path = "benchmarks/programs/tridiagonal.stencil";
    for (levels, on_chip) in [(137, 1), (700, 0)] {
        let domain = format!("--domain=40x2x{levels}");
        let text = loops(path, &["--target=cuda", &domain]);
        assert_eq!(text.matches("memref.alloca").count(), on_chip);
        halocline(&["run", path, "--check", &domain, AS_ON_A_GPU], "").success();
    }
}

#[test]
fn a_state_that_is_read_only_close_behind_takes_a_ring() {
    let program = "stencil s(in a, out r) {
        forward { at k in ..2 { s = a; r = a }; at k in 2.. { s = s[k-2] + a; r = s * s[k-1] } }
    }";
    let flags = [
        "compile",
        "-",
        "--emit=loops",
        "--target=cuda",
        "--domain=8x8x30",
    ];
    assert!(
        halocline(&flags, program)
            .success()
            .contains("memref<4xf64>")
    );
    for pipeline in [AS_ON_A_GPU, "--pass-pipeline=stencil-optimize"] {
        halocline(
            &["run", "-", "--check", "--domain=8x8x30", pipeline],
            program,
        )
        .success();
    }
}

#[test]
fn a_long_row_is_cut_to_fit_the_cache() {
    let flags = ["--check", "--target=cpu", "--domain=1001x2x80"];
    let run = ["run", "benchmarks/programs/tridiagonal.stencil"];
    halocline(&[&run[..], &flags].concat(), "").success();
}

/// Any bits, but often with digits that are all ones or all zeros, and an exponent at an edge.
fn awkward(random: &mut Pcg64, digits: u32, exponents: u32) -> u64 {
    let all = (1 << digits) - 1;
    let fraction = match random.random_range(0..4) {
        0 => all - random.random_range(0..4),
        1 => random.random_range(0..4),
        _ => random.random::<u64>() & all,
    };
    let (most, middle) = ((1 << exponents) - 1, 1 << (exponents - 1));
    let exponent = match random.random_range(0..40) {
        0 => random.random_range(0..=most),
        1 => random.random_range(0..64),
        2 => most - random.random_range(0..16),
        _ => middle - 8 + random.random_range(0..16),
    };
    (random.random::<u64>() & 1) << (digits + exponents) | exponent << digits | fraction
}

#[test]
fn divisions_that_share_a_divisor_are_rounded_as_ieee_754_says() {
    let program = "stencil s(in a, in b, in c, out x, out y) { x = a / c; y = b / c }";
    let count = if targets().contains(&"cuda") {
        1 << 12
    } else {
        4
    };
    let (mut random, shape) = (Pcg64::seed_from_u64(1), [1024, count, 1]);
    let mut wide = || Field::from_fn(shape, |_| f64::from_bits(awkward(&mut random, 52, 11)));
    let (a, b, c) = (wide(), wide(), wide());
    let trial = Trial::new(program)
        .input("a", &a)
        .input("b", &b)
        .input("c", &c)
        .run();
    let quotients = a.values.iter().zip(&c.values).map(|(a, c)| a / c).collect();
    trial.expect(
        "x",
        &Field {
            values: quotients,
            ..b
        },
    );

    let mut narrow = || {
        Field::from_fn(
            shape,
            |_| f32::from_bits(awkward(&mut random, 23, 8) as u32),
        )
    };
    let (a, b, c) = (narrow(), narrow(), narrow());
    let trial = Trial::new(program).flags(&["--precision=f32"]);
    let trial = trial.input("a", &a).input("b", &b).input("c", &c).run();
    let quotients = b.values.iter().zip(&c.values).map(|(b, c)| b / c).collect();
    trial.expect(
        "y",
        &Field {
            values: quotients,
            ..a
        },
    );

    let ptx = halocline(
        &[
            "compile",
            "-",
            "--emit=ptx",
            "--target=cuda",
            "--domain=1x1x1",
        ],
        program,
    );
    assert_eq!(ptx.success().matches("rcp.approx").count(), 1);
}

#[test]
fn tuning_saves_a_schedule_that_runs_and_keeps_the_users_pins() {
    let program = "stencil s(in a, out r) {
        @keep(memory) t = a[j+1] - a
        @tile(1, 3, 1) r = t[j-1] * t
    }";
    for target in targets().into_iter().filter(|&target| target != "interp") {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("tuned.toml");
        let flags = ["-", "--domain=32x23x8", "--target", target];
        let search = [
            "tune",
            "--json",
            "--tilings=2",
            "--seconds=600",
            "-o",
            path.to_str().unwrap(),
        ];
        let report = halocline(&[&search[..], &flags].concat(), program).success();
        let report: Value = serde_json::from_str(&report).unwrap();
        let trials = report["trials"].as_array().unwrap();
        assert!(trials.len() >= 3);
        for trial in trials {
            let stages = &trial["schedule"]["stage"];
            assert_eq!(stages["r"]["tile"], serde_json::json!([1, 3, 1]));
            assert_eq!(stages["t"]["keep"], "memory");
        }
        assert!(fs::read_to_string(&path).unwrap().contains("[stage.r]"));
        let run = ["run", "--check", "--schedule", path.to_str().unwrap()];
        halocline(&[&run[..], &flags].concat(), program).success();
    }
    halocline(&["tune", "-", "--target=interp"], program).refusal(2, &["can be tuned"]);
}

#[test]
fn tuning_for_a_layout_searches_along_its_axes() {
    let program = "stencil s(in a, out r) { r = a[i-1] + a[i+1] }";
    // Only i is long enough for a tile of rows, and in C order it is the slowest axis.
    let deepest_tile = |layout| {
        let flags = ["--domain=32x2x2", "--target=cpu", "--seconds=600", layout];
        let report = halocline(&[&["tune", "-", "--json"], &flags[..]].concat(), program);
        let report: Value = serde_json::from_str(&report.success()).unwrap();
        assert_eq!(report["layout"], layout["--layout=".len()..]);
        let trials = report["trials"].as_array().unwrap().iter();
        let depths = trials.map(|trial| trial["schedule"]["stage"]["r"]["tile"][2].as_i64());
        depths.max().flatten()
    };
    assert_eq!(deepest_tile("--layout=fortran"), Some(1));
    assert_eq!(deepest_tile("--layout=c"), Some(8));
}

#[test]
fn a_layout_is_for_single_runs() {
    for command in ["tune", "bench"] {
        for flag in ["--steps=2", "--temporal-blocking=2"] {
            let refused = halocline(&[command, "examples/heat.stencil", "--layout=c", flag], "");
            refused.refusal(2, &["--layout", "cannot be used with"]);
        }
    }
}

#[test]
fn later_runs_use_the_tuned_schedule_unless_it_is_damaged() {
    let cache = tempfile::tempdir().unwrap();
    let said = |arguments: &[&str]| {
        let mut command = Command::new(binary());
        command.env("HALOCLINE_CACHE", cache.path()).args(arguments);
        let finished = finish(
            command.args(["examples/diffusion.stencil", "--target=cpu"]),
            "",
        );
        assert_eq!(finished.status, Some(0), "{}", finished.stderr);
        finished.stderr
    };
    let is_tuned = |domain| said(&["run", "--check", domain]).contains("tuned schedule");
    said(&["tune", "--tilings=1", "--domain=16x16x4", "--layout=c"]);
    assert!(!is_tuned("--domain=16x16x4"));
    assert!(said(&["tune", "--tilings=1", "--domain=16x16x4"]).contains("later runs"));
    assert!(is_tuned("--domain=16x16x4"));
    assert!(!is_tuned("--domain=16x16x5"));
    let saved = files(cache.path().join("schedules"), "toml");
    fs::write(&saved[0], "version = 1\n[stage.gone]\nkeep = 'memory'").unwrap();
    assert!(!is_tuned("--domain=16x16x4"));
}

#[test]
fn what_was_scheduled_for_the_cpu_is_scheduled_anew_for_a_gpu() {
    let path = "benchmarks/programs/tridiagonal.stencil";
    let flags = ["--domain=512x512x128", "--target=cpu", "--emit=stencil"];
    let for_cpu = halocline(&[&["compile", path], &flags[..]].concat(), "").success();
    let ptx = halocline(&["compile", "-", "--emit=ptx", "--target=cuda"], &for_cpu).success();
    assert!(ptx.contains(".shared") && !ptx.contains(".local"), "{ptx}");
}

#[test]
fn a_cap_on_registers_reaches_the_kernel() {
    let program = "stencil s(in a, out r) { @registers(40) r = a[i+1] }";
    let ptx = halocline(&["compile", "-", "--emit=ptx", "--target=cuda"], program).success();
    assert!(ptx.contains(".maxnreg 40"), "{ptx}");
}

#[test]
fn a_cap_on_registers_is_lowered_to_what_its_block_leaves() {
    for (block, most) in [("128, 2, 1", 255), ("80, 4, 1", 168), ("256, 4, 1", 64)] {
        let program = format!("stencil s(in a, out r) {{ @block({block}) @registers(255) r = a }}");
        let flags = [
            "compile",
            "-",
            "--emit=ptx",
            "--target=cuda",
            "--domain=999x99x9",
        ];
        let ptx = halocline(&flags, &program).success();
        assert!(ptx.contains(&format!(".maxnreg {most}\n")), "{ptx}");
    }
}

/// One of two polynomials of a degree, by the sign of `u`.
fn upwind(degree: usize) -> String {
    let side = |step| (0..degree).fold("u".to_owned(), |p, _| format!("({p} {step})"));
    let (left, right) = (side("* a + u"), side("* b - u"));
    format!("stencil s(in u, out r, a, b) {{ r = if u > 0 then {left} else {right} }}")
}

#[test]
fn only_short_branches_on_data_become_selects() {
    let has_branches = |program: String| {
        let flags = ["compile", "-", "--emit=ptx", "--target=cuda"];
        halocline(&flags, &program).success().contains("bra")
    };
    let several = "if (u > 0 and u < a) or (u < 0 and u > b) then";
    assert!(!has_branches(upwind(6)));
    assert!(!has_branches(upwind(6).replace("if u > 0 then", several)));
    assert!(has_branches(upwind(20)));
}

#[test]
fn the_side_that_is_not_chosen_may_overflow() {
    for (u, a, b, r) in [(1.0, 2.0, f64::MAX, 7.0), (-1.0, f64::MAX, 3.0, -5.0)] {
        Trial::new(&upwind(2))
            .input("u", &Field::from_fn([40, 2, 1], |_| u))
            .scalar("a", a)
            .scalar("b", b)
            .run()
            .expect("r", &Field::from_fn([40, 2, 1], |_| r));
    }
}

/// The first two sizes of the tile and of the block of a program in dense rows.
fn in_rows_of(length: usize, program: &str) -> [[i64; 2]; 2] {
    let domain = format!("--domain={length}x400x400");
    let flags = "compile - --emit=stencil --target=cuda --precision=f32 --layout=fortran";
    let flags = flags.split(' ').chain([&*domain]).collect_vec();
    let text = halocline(&flags, program).success();
    ["tile", "block"].map(|key| {
        let (_, sizes) = text.split_once(&format!("{key} = array<i64: ")).unwrap();
        let mut sizes = sizes.split(", ").map(|size| size.parse().unwrap());
        sizes.next_array().unwrap()
    })
}

/// A 5 x 5 sum across rows.
fn box_sum(pins: &str) -> String {
    let mut terms = iproduct!(-2..=2, -2..=2).map(|(j, k)| format!("u[j{j:+}, k{k:+}]"));
    format!(
        "stencil s(in u, out r) {{ {pins} r = {} }}",
        terms.join(" + ")
    )
}

#[test]
fn tiles_in_short_rows_are_as_wide_as_their_alignment_allows() {
    let planes = "stencil s(in u[i, j], out r[i, j]) { r = u[j-1] + u[j+1] }";
    let cases = [(72, 2..=4), (90, 1..=2), (79, 1..=1), (137, 1..=1)];
    for ((length, widths), program) in iproduct!(cases, [&box_sum(""), planes]) {
        let [[width, _], _] = in_rows_of(length, program);
        assert!(widths.contains(&width), "{width} in rows of {length}");
    }
}

#[test]
fn blocks_are_large_only_in_short_rows_and_with_registers_to_spare() {
    let block = |length, program: &str| in_rows_of(length, program)[1];
    assert_eq!(block(79, &box_sum("")), [79, 4]);
    assert_eq!(block(137, &box_sum("")), [137, 2]);
    assert_eq!(block(520, "stencil s(in u, out r) { r = u[j+1] }"), [32, 4]);
    assert_eq!(block(79, &box_sum("@registers(128)")), [79, 2]);
    assert_eq!(block(79, &box_sum("@tile(1, 8, 1)")), [79, 2]);
    let dear = "stencil s(in u, out r) { r = exp(u[j+1]) * log(u[j-1]) }";
    assert_eq!(block(79, dear), [79, 2]);
}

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

/// The sum of four neighbours of a plane is four times the plane.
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

/// The branches of `at k = 0` read what the thread also has from a neighbour, or from a step before.
#[test]
fn a_read_in_a_rare_branch_takes_nothing_that_a_team_made_up() {
    let ghost = "stencil s(in a, in b, out r) {
        t = b; at k = 0 { t = a[i+1] }
        @share(warp) @tile(1, 1, 1) r = a[i+1] + t[i-1] + t[i+1]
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

    let run_up = format!(
        "stencil s(in u0, in b, out r) {{
            u1 = b; at k = 0 {{ u1 = u0[j-2] }}
            {}r = u0[j-1] + u0[j+6] + u7
        }}",
        (1..7).map(neighbour_sum).join("")
    );
    for (program, domain) in [(ghost, "128x8x8"), (&run_up, "256x256x40")] {
        for target in targets().into_iter().filter(|&target| target != "interp") {
            let flags = [
                "run", "-", "--check", "--domain", domain, "--target", target,
            ];
            halocline(&flags, program).success();
        }
    }
}

#[test]
fn a_pin_that_rules_out_a_team_keeps_the_usual_budget() {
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

const HALO_OF_FOUR: &str = "!f = !stencil.field<[-4,68]x[-4,12]xf64>
    !t = !stencil.temp<?x?xf64>
    func.func @copy(%a: !f, %r: !f) {
      %t = stencil.load %a : !f -> !t
      %u = stencil.apply(%x = %t : !t) -> (!t) {
        %v = stencil.access %x[0, 1] : !t
        stencil.return %v : f64
      }
      stencil.store %u to %r(<[0, 0], [64, 8]>) : !t to !f
      return
    }";

/// The sectors that the kernels of a program fetch before they store to them.
fn claims(program: &str, flags: &str) -> usize {
    let command = "compile - --target=cuda --emit=ptx --pass-pipeline=stencil-optimize{tile=1,1,1}";
    let words = command.split(' ').chain(flags.split(' ')).collect_vec();
    let ptx = halocline(&words, program).success();
    ptx.matches("red.global.or.b32").count()
}

#[test]
fn only_rows_that_may_end_within_a_sector_fetch_it() {
    let two = "stencil s(in a, out r, out q) { r = a[i+1]; q = a[i-1] }";
    assert_eq!(claims(two, "--domain=64x8x20"), 0);
    assert_eq!(claims(two, "--domain=63x8x20"), 2);
    assert_eq!(claims(two, "--domain=64x8x20 --layout=c"), 0);
    assert_eq!(claims(two, "--domain=64x8x22 --layout=c"), 0);
    let leaves_a_level = "stencil s(in a, inout r) { at k in 1.. { r = a } }";
    assert_eq!(claims(leaves_a_level, "--domain=64x8x22 --layout=c"), 1);

    assert_eq!(claims(HALO_OF_FOUR, "--layout=fortran --precision=f64"), 0);
    assert_eq!(claims(HALO_OF_FOUR, "--layout=fortran --precision=f32"), 1);
    assert_eq!(claims(HALO_OF_FOUR, "--layout=padded --precision=f32"), 0);

    let loaded_anyway = "stencil s(in a, inout r) { r = r + a }";
    assert_eq!(claims(loaded_anyway, "--domain=63x8x20"), 0);
    let narrower_than_a_word = "stencil s(in a, out r: bool) { r = a > 0 }";
    assert_eq!(claims(narrower_than_a_word, "--domain=63x8x20"), 0);
}

#[test]
fn fetching_a_sector_changes_no_bit() {
    let odd_rows = "stencil s(in a, out r, out q) { r = a[i+1] - a[k-1]; q = -a[j+1] }";
    let programs = [(odd_rows, " --domain=37x9x21"), (HALO_OF_FOUR, "")];
    let cases = iproduct!(programs, ["padded", "fortran", "c"], ["f32", "f64"]);
    for ((program, domain), layout, precision) in cases.filter(|_| has_gpu()) {
        let flags = format!(
            "bench - --json --target=cuda --layout={layout} --precision={precision}{domain}"
        );
        let report = halocline(&flags.split(' ').collect_vec(), program).success();
        let report: Value = serde_json::from_str(&report).unwrap();
        assert_eq!(report[0]["checked"], true, "{flags}");
    }
}
