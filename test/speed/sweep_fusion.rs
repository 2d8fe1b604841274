//! Sweep fusion: consecutive sweeps, their vertical intervals and the statements between them
//! become one loop over the levels.

use super::{AS_ON_A_GPU, benchmark, check, explain, traffic};
use crate::support::{Field, Trial, halocline};

#[test]
fn sweeps_in_one_direction_keep_nothing_in_memory() {
    let found = explain(&benchmark("sweeps_in_a_row"), &[]);
    assert_eq!(found["launches"], 1);
    assert_eq!(traffic(&found), 1.0);
    check(&benchmark("sweeps_in_a_row"), "35x2x19");
}

/// Counts sweeps and not kernels: the autoscheduler may leave pointwise stages in separate kernels,
/// which have a thread per point rather than per column.
#[test]
fn column_physics_is_one_sweep_that_does_not_spill() {
    let found = explain(&benchmark("column_physics"), &[]);
    let stages = found["stages"].as_array().unwrap().iter();
    assert_eq!(stages.filter(|stage| stage["kind"] == "sweep").count(), 1);
    for kernel in found["kernels"].as_array().unwrap() {
        assert_eq!(kernel["predicted_spill_bytes"], 0);
    }
    assert!(traffic(&found) < 1.35);
}

/// The second sweep needs the first one's result from two levels ahead, so in the fused loop it
/// must lag two levels behind.
#[test]
fn a_sweep_that_reads_ahead_is_skewed() {
    let program = "stencil s(in a, out r) {
        forward { at k = 0 { s = a }; at k in 1.. { s = s[k-1] + a } }
        at k in ..nk-2 { t = s[k+2] - s }
        at k in nk-2.. { t = 0 }
        forward { at k = 0 { r = t }; at k in 1.. { r = r[k-1] + t } }
    }";
    let found = explain(program, &[]);
    assert_eq!(traffic(&found), 1.0);
    assert!(found["kernels"][0]["schedule"]["resident"].is_null());
    // With a = k, t is 2k + 3, and its sum up to k is (k + 1)(k + 3).
    let sum = |[_, _, k]: [usize; 3]| ((k.min(9) + 1) * (k.min(9) + 3)) as f64;
    Trial::new(program)
        .input("a", &Field::from_fn([35, 2, 12], |[_, _, k]| k as f64))
        .run()
        .expect("r", &Field::from_fn([35, 2, 12], sum));
}

/// GTScript can assign a 2D field only inside a sweep, so it clears `total` at every level. Only
/// the last assignment matters, so the loop that clears it must shrink to one level.
#[test]
fn a_sum_that_a_sweep_of_its_own_clears_takes_one_pass() {
    let program = "stencil s(in a, inout total[i, j], out r) {
        forward { total = 0 }
        forward { total += a; r = total }
    }";
    let command = [
        "compile",
        "-",
        "--emit=loops",
        "--domain=8x8x30",
        "--target=cpu",
    ];
    let loops = halocline(&command, program).success();
    assert_eq!(loops.matches("to %c30").count(), 2, "{loops}");
    assert_eq!(loops.matches("= %c29 to %c30").count(), 1, "{loops}");
    check(program, "9x3x7");
}

/// `@resident` leaves room on the chip for only some levels of `s`, and the upper ones go to main
/// memory. The read `s[k-2]` would also fall below level 0 but for its guard.
#[test]
fn a_column_that_is_only_partly_on_the_chip_keeps_its_values() {
    for resident in [8, 64, 120] {
        let program = format!(
            "stencil s(in a, out r) {{
                @resident({resident}) forward {{ s = a; if k >= 2 {{ s = s[k-2] + a }} }}
                @resident({resident}) backward {{ at k = nk-1 {{ r = s }}; at k in ..nk-1 {{ r = r[k+1] - s }} }}
            }}"
        );
        check(&program, "35x2x17");
    }
}

/// In C order k has unit stride, so warps transpose their loads by shuffles. The domains leave
/// remainders of columns and of levels, which are handled without the transpose.
#[test]
fn sweeps_along_the_fastest_axis_agree_at_every_remainder() {
    for domain in ["70x3x21", "3x70x21", "33x33x8", "64x64x40"] {
        let command = ["bench", "-", "--layout=c", "--domain", domain, AS_ON_A_GPU];
        halocline(&command, &benchmark("tridiagonal")).success();
    }
    let command = [
        "compile",
        "-",
        "--layout=c",
        "--domain=64x64x40",
        "--emit=ptx",
    ];
    assert!(
        halocline(&command, &benchmark("tridiagonal"))
            .success()
            .contains("shfl")
    );
}

#[test]
fn a_loop_over_many_fields_keeps_one_index_and_not_an_address_for_each() {
    let llvm = |count: usize| {
        let fields: String = (0..count).map(|n| format!("in a{n}, ")).collect();
        let sum: String = (0..count).map(|n| format!(" + a{n}")).collect();
        let program = format!(
            "stencil s({fields}out r) {{ forward {{ at k = 0 {{ r = 0 }}; at k in 1.. {{ r = r[k-1]{sum} }} }} }}"
        );
        check(&program, "35x2x9");
        let command = [
            "compile",
            "-",
            "--emit=llvm",
            "--target=cuda",
            "--domain=64x64x40",
        ];
        halocline(&command, &program).success()
    };
    assert!(llvm(20).contains("llvm.nvvm.move.i64") && !llvm(4).contains("llvm.nvvm.move.i64"));
}

/// The IR of `program` for CUDA, after the default optimisations.
fn optimised(program: &str, flags: &[&str]) -> String {
    let command = ["compile", "-", "--target=cuda", "--domain=256x256x137"];
    halocline(&[&command[..], flags].concat(), program).success()
}

#[test]
fn components_are_prefetched_as_separate_fields_are() {
    let prefetches = |inputs: &str, [a, b]: [&str; 2]| {
        let program = format!(
            "stencil s({inputs}, out r) {{
                @lookahead(2) forward {{ at k = 0 {{ r = 0 }}; at k in 1.. {{ r = r[k-1] * {a} + {b} }} }}
            }}"
        );
        check(&program, "35x2x19");
        optimised(&program, &["--emit=ptx"])
            .matches("prefetch")
            .count()
    };
    let separate = prefetches("in a, in b", ["a", "b"]);
    assert!(separate > 0);
    assert_eq!(prefetches("in q[i, j, k, 3]", ["q[2]", "q[0]"]), separate);
}

/// The last sweep must wait a level for the first, which clears `flux`. It is the clearing that goes
/// ahead, and not also the sweeps between them, whose values would then wait in registers.
#[test]
fn only_the_runs_that_are_read_ahead_go_ahead() {
    let program = "stencil s(in a, out flux) {
        forward { flux = 0 }
        forward { x = a * a }
        forward { u = exp(x) }
        forward { v = log(x) }
        forward { w = sin(x) }
        forward { at k in ..nk-1 { flux[k+1] += flux * u + v * w } }
    }";
    let ir = optimised(program, &["--emit=stencil"]);
    assert_eq!(ir.matches("[0, 0, -1] : !stencil.field").count(), 0, "{ir}");
    check(program, "35x2x19");
}
