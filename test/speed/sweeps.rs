//! The schedule of sweeps: levels that are prefetched in batches, and columns kept in on-chip
//! memory.

use itertools::Itertools;
use rayon::prelude::*;
use serde_json::Value;

use super::{AS_ON_A_GPU, check};
use crate::support::{Field, Trial, halocline};

fn loops(path: &str, flags: &[&str]) -> String {
    halocline(&[&["compile", path, "--emit=loops"], flags].concat(), "").success()
}

/// With a(k) = k, the forward sweep gives s(k) = 0 + 1 + ... + k, and the backward sweep gives r(k)
/// = s(k) + ... + s(nk-1). Neither may skip or repeat a level where two batches meet.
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

/// The kernels of a program for CUDA on `domain`, from `halocline explain`.
fn kernels(program: &str, domain: &str) -> Vec<Value> {
    let command = [
        "explain",
        "-",
        "--json",
        "--target=cuda",
        "--domain",
        domain,
    ];
    let report: Value = serde_json::from_str(&halocline(&command, program).success()).unwrap();
    report["kernels"].as_array().unwrap().clone()
}

/// A costly way down the column, and a cheap way back.
const LOPSIDED: &str = "stencil s(in a, out r) {
    forward {
        at k = 0 { s = a }
        at k in 1.. { s = exp(-abs(s[k-1])) + sin(s[k-1] + a) + cos(a * s[k-1]) + tanh(s[k-1]) + atan(s[k-1]) }
    }
    backward { at k = nk-1 { r = s }; at k in ..nk-1 { r = r[k+1] / 2 + s } }
}";

#[test]
fn a_small_run_is_batched_beside_a_large_one() {
    let schedule = &kernels(LOPSIDED, "192x192x79")[0]["schedule"];
    assert!(schedule["prefetch"].as_i64() > Some(1), "{schedule}");
    assert!(schedule["batch_ops"].as_i64() < Some(400), "{schedule}");
    check(LOPSIDED, "35x2x19");
}

#[test]
fn a_pinned_batch_holds_for_every_run() {
    let pinned = LOPSIDED.replace("forward", "@prefetch(2) forward");
    let schedule = &kernels(&pinned, "192x192x79")[0]["schedule"];
    assert!(schedule["batch_ops"].is_null() && schedule["registers"].is_null());
}

/// An H100 has 132 multiprocessors, each with 65,536 registers and 227 KiB of workgroup memory.
#[test]
fn few_columns_run_in_one_wave() {
    let schedule = &kernels(LOPSIDED, "192x192x137")[0]["schedule"];
    let threads = 192 * 192 / 132;
    assert!(schedule["registers"].as_i64().unwrap() * threads <= 65_536);
    assert!(schedule["resident"].as_i64().unwrap_or(0) * threads <= 227 << 10);
    assert!(kernels(LOPSIDED, "1024x1024x137")[0]["schedule"]["registers"].is_null());
}

#[test]
fn costly_work_between_sweeps_stays_parallel_if_columns_are_few() {
    let program = "stencil s(in a, out r) {
        forward { at k = 0 { s = a }; at k in 1.. { s = s[k-1] + a } }
        t = exp(-abs(s)) + sin(s) + cos(s)
        backward { at k = nk-1 { r = t }; at k in ..nk-1 { r = r[k+1] + t } }
    }";
    let counts = ["48x48x79", "512x512x79"].map(|domain| kernels(program, domain).len());
    assert_eq!(counts, [3, 1]);
    check(program, "35x2x19");
}

#[test]
fn a_solver_needs_no_temporary_in_main_memory() {
    for program in ["tridiagonal", "vertical_advection"] {
        for target in ["--target=cpu", "--target=cuda"] {
            let path = format!("benchmarks/programs/{program}.stencil");
            let text = loops(&path, &[target, "--domain=512x512x80"]);
            assert!(!text.contains("memref.alloc()"), "{text}");
            assert_eq!(text.matches("\n    scf.parallel").count(), 1, "{text}");
        }
    }
}

/// The size in levels of each thread-private buffer (`memref.alloca`) in the IR, in ascending
/// order.
fn own_buffers(loops: &str) -> Vec<usize> {
    let size = |line: &str| {
        line.rsplit_once("memref<")?
            .1
            .split('x')
            .next()?
            .parse()
            .ok()
    };
    let buffers = loops.lines().filter(|line| line.contains("memref.alloca"));
    buffers.filter_map(size).sorted().collect()
}

#[test]
fn columns_too_deep_for_the_chip_keep_some_levels_there() {
    let path = "benchmarks/programs/tridiagonal.stencil";
    for (levels, on_chip) in [(80, 80), (137, 96), (256, 96)] {
        let text = loops(
            path,
            &["--target=cuda", &format!("--domain=256x256x{levels}")],
        );
        assert_eq!(own_buffers(&text), [1, 1, on_chip, on_chip]);
        let domain = format!("--domain=40x2x{levels}");
        halocline(&["run", path, "--check", &domain, AS_ON_A_GPU], "").success();
    }
}

#[test]
fn a_state_that_is_read_only_close_behind_takes_a_window_or_a_ring() {
    for (behind, buffers) in [(2, vec![1, 1, 1]), (11, vec![16])] {
        let program = format!(
            "stencil s(in a, out r) {{ forward {{
                at k in ..{behind} {{ s = a; r = a }}
                at k in {behind}.. {{ s = s[k-{behind}] + a; r = s * s[k-1] }}
            }} }}"
        );
        let command = [
            "compile",
            "-",
            "--emit=loops",
            "--target=cuda",
            "--domain=8x8x60",
        ];
        let text = halocline(&command, &program).success();
        assert_eq!(own_buffers(&text), buffers, "{text}");
        for pipeline in [AS_ON_A_GPU, "--pass-pipeline=stencil-optimize"] {
            halocline(
                &["run", "-", "--check", "--domain=8x8x60", pipeline],
                &program,
            )
            .success();
        }
    }
}

#[test]
fn a_long_row_is_cut_to_fit_the_cache() {
    let flags = ["--check", "--target=cpu", "--domain=1001x2x80"];
    let run = ["run", "benchmarks/programs/tridiagonal.stencil"];
    halocline(&[&run[..], &flags].concat(), "").success();
}

#[test]
fn what_was_scheduled_for_the_cpu_is_scheduled_anew_for_a_gpu() {
    let path = "benchmarks/programs/tridiagonal.stencil";
    let flags = ["--domain=512x512x128", "--target=cpu", "--emit=stencil"];
    let for_cpu = halocline(&[&["compile", path], &flags[..]].concat(), "").success();
    let ptx = halocline(&["compile", "-", "--emit=ptx", "--target=cuda"], &for_cpu).success();
    assert!(ptx.contains(".shared") && !ptx.contains(".local"), "{ptx}");
}
