//! Index-set splitting: a statement costs only the points that it can change.

use serde_json::json;

use super::{benchmark, check, explain, traffic};
use crate::support::{Field, Trial, halocline};

#[test]
fn corners_share_one_launch_and_move_only_their_own_points() {
    for name in ["corners", "guarded_corners"] {
        let found = explain(&benchmark(name), &[]);
        assert_eq!(found["launches"], 1, "{name}");
        assert_eq!(found["temporaries"]["bytes"], 0, "{name}");
        let points = 36 * 137;
        assert!(found["bytes"].as_u64().unwrap() <= points * 4 * 8, "{name}");
        check(&benchmark(name), "13x14x3");
    }
}

/// Damping of the fourth order, with the corners of a cubed sphere filled before each Laplacian.
fn damping_with_corners() -> String {
    let corners = benchmark("guarded_corners");
    let fill = &corners[corners.find("    if order").unwrap()..corners.rfind('}').unwrap()];
    let laplacian = "if i > 0 and i < ni-1 and j > 0 and j < nj-1 {
        q = q[i-1] + q[i+1] + q[j-1] + q[j+1] - 4 * q
    }";
    format!(
        "stencil damp(in u, in order[k], out r) {{
            var q = 2 * u\n{fill}{laplacian}\n{fill}{laplacian}\nr = q
        }}"
    )
}

#[test]
fn corners_between_stencils_cost_no_pass_over_the_field() {
    let found = explain(&damping_with_corners(), &[]);
    assert!(traffic(&found) < 1.1, "{}", traffic(&found));
    check(&damping_with_corners(), "13x14x3");
}

/// A time block reads outside its guards, so that each update reads the one before at other points.
#[test]
fn corners_in_a_time_block_compile() {
    let corners = benchmark("guarded_corners");
    let body = &corners[..corners.rfind('}').unwrap()];
    let inside = "if i > 0 and i < ni-1 and j > 0 and j < nj-1";
    let program = format!("{body}{inside} {{ q = q[i-1] + q[i+1] + q[j-1] + q[j+1] - 4 * q }} }}");
    let steps = ["--steps=4", "--temporal-blocking=2"];
    let command = ["run", "-", "--check", "--target=cpu", "--domain=24x20x3"];
    halocline(&[&command[..], &steps].concat(), &program).success();
}

#[test]
fn a_guard_on_data_still_decides_which_corners_change() {
    let program = "stencil s(inout q, in order) {
        if order > 0 { if i == 0 and j == 0 { q = q[i+2] }; if i == ni-1 and j == 0 { q = q[i-2] } }
    }";
    let after = |[i, j, k]: [usize; 3]| match [i, j, k] {
        [0, 0, 1] => 2.0,
        [8, 0, 1] => 6.0,
        _ => i as f64,
    };
    Trial::new(program)
        .input("q", &Field::from_fn([9, 8, 2], |[i, ..]| i as f64))
        .input("order", &Field::from_fn([9, 8, 2], |[_, _, k]| k as f64))
        .run()
        .expect("q", &Field::from_fn([9, 8, 2], after));
}

#[test]
fn formulas_at_the_edges_leave_the_interior_one_kernel_at_the_floor() {
    let found = explain(&benchmark("edge_flux"), &[]);
    assert_eq!((&found["launches"], traffic(&found)), (&json!(1), 1.0));
    assert_eq!(found["kernels"][0]["strips"].as_array().unwrap().len(), 2);
    // Only the boundary strips divide by the cell widths, so the average per point is small.
    assert!(found["per_point"]["divisions"].as_f64().unwrap() < 0.1);
    check(&benchmark("edge_flux"), "70x5x3");
}

/// The IR of each `stencil.apply` in a program scheduled for CUDA, leaving out the boundary strips.
fn interiors(program: &str) -> Vec<String> {
    let command = [
        "compile",
        "-",
        "--emit=stencil",
        "--target=cuda",
        "--domain=128x128x8",
    ];
    let text = halocline(&command, program).success();
    let applies = text.split("stencil.apply").skip(1).map(str::to_owned);
    applies
        .filter(|apply| !apply.contains("strip_of"))
        .collect()
}

#[test]
fn the_interior_holds_no_test_of_position() {
    let periodic = "stencil s(in u, out r) {
        boundary periodic i, j
        lap = u[i-1] + u[i+1] + u[j-1] + u[j+1] - 4 * u
        r = lap[i-1] + lap[i+1] + lap[j-1] + lap[j+1] - 4 * lap
    }";
    for program in [periodic, &benchmark("edge_flux")] {
        let [interior] = &interiors(program)[..] else {
            panic!("several kernels for {program}");
        };
        assert!(!interior.contains("stencil.index"), "{interior}");
        check(program, "67x65x2");
    }
    let whole = interiors(&periodic.replace("r = ", "@split(none) r = "));
    assert!(whole.concat().contains("stencil.index"));
}

#[test]
fn an_update_of_an_edge_from_the_interior_needs_no_copy() {
    let program = "stencil s(inout q) { at i = 0 { q = q[i+1] }; at i = ni-1 { q = q[i-1] } }";
    let found = explain(program, &[]);
    assert_eq!(
        (&found["launches"], &found["temporaries"]["bytes"]),
        (&json!(1), &json!(0))
    );
    check(program, "9x7x3");
}

#[test]
fn an_update_of_an_edge_from_itself_still_reads_the_old_values() {
    let program = "stencil s(inout q) { at i = 0, j in 1.. { q = q[j-1] } }";
    let after = |[i, j, _]: [usize; 3]| j.saturating_sub(usize::from(i == 0)) as f64;
    Trial::new(program)
        .input("q", &Field::from_fn([9, 200, 2], |[_, j, _]| j as f64))
        .run()
        .expect("q", &Field::from_fn([9, 200, 2], after));
}
