//! The language features that real models need, against expected values computed in Rust.

use super::experiment::{Experiment, noise};

const DOMAIN: [i64; 3] = [NI, NJ, NK];
pub const NI: i64 = 37;
pub const NJ: i64 = 5;
pub const NK: i64 = 7;

pub fn u(at: [i64; 3]) -> f64 {
    noise(1, at)
}

pub fn v(at: [i64; 3]) -> f64 {
    noise(2, at)
}

/// A pseudo-random integer field, with values from -4 to 4.
pub fn n(at: [i64; 3]) -> i32 {
    (4.4 * noise(3, at)).round() as i32
}

pub fn experiment(text: &str) -> Experiment {
    Experiment::new(text, DOMAIN)
}

#[test]
fn a_field_is_updated_in_place_and_its_halo_stays() {
    let all = || [-1..NI + 1, 0..NJ, 0..NK];
    let step = |field: &dyn Fn([i64; 3]) -> f64, [i, j, k]: [i64; 3]| match i {
        0..NI => field([i - 1, j, k]) + field([i + 1, j, k]),
        _ => field([i, j, k]),
    };
    experiment("stencil s(inout u) { for turn in 0..2 { u = u[i-1] + u[i+1] } }")
        .given("u", all(), u)
        .gives("u", all(), |at| step(&|at| step(&u, at), at))
        .run();
}

#[test]
fn fields_lie_on_any_axes() {
    let text = "stencil s(in x[i], in y[j], in z[k], in xz[i, k], scale, shift: i32,
                          out r, out yz[j, k], inout line[k]) {
        r = x[i+1] * scale + y - z[k-1] * xz[i-1] + shift
        var twice[j] = 2 * y
        yz = twice[j+1] + z
        line += z + k
    }";
    let (x, y, z) = (|i| noise(4, [i]), |j| noise(5, [j]), |k| noise(6, [k]));
    experiment(text)
        .flags(&["--origin", "x=0", "--origin", "xz=1,0"])
        .given("x", [0..NI + 1], |[i]| x(i))
        .given("y", [0..NJ + 1], |[j]| y(j))
        .given("z", [-1..NK], |[k]| z(k))
        .given("xz", [-1..NI, 0..NK], |at| noise(7, at))
        .given("line", [0..NK], |_| 1.0)
        .scalar("scale", 1.5)
        .scalar("shift", 3)
        .gives_inside("r", |[i, j, k]| {
            x(i + 1) * 1.5 + y(j) - z(k - 1) * noise(7, [i - 1, k]) + 3.0
        })
        .gives("yz", [0..NJ, 0..NK], |[j, k]| 2.0 * y(j + 1) + z(k))
        .gives("line", [0..NK], |[k]| 1.0 + (z(k) + k as f64))
        .run();
}

#[test]
fn regions_assign_edges_corners_and_halos() {
    let text = "stencil s(in u, out r, inout v) {
        t = u
        at i in ..1 { t = 0 }
        at j = nj-1 { at i in ni-2.. { t = 2 * t } }
        r = t[i-1] + t[i+1]
        at i = -1 { v = v[i+1] }
        at i = 3, k = 2 { v = 9 }
    }";
    let t = |at @ [i, j, _]: [i64; 3]| match i {
        ..1 => 0.0,
        _ if j == NJ - 1 && i >= NI - 2 => 2.0 * u(at),
        _ => u(at),
    };
    experiment(text)
        .flags(&["--origin", "u=i:0", "--origin", "v=i:1"])
        .given("u", [0..NI + 1, 0..NJ, 0..NK], u)
        .given("v", [-1..NI, 0..NJ, 0..NK], v)
        .gives_inside("r", |[i, j, k]| t([i - 1, j, k]) + t([i + 1, j, k]))
        .gives("v", [-1..NI, 0..NJ, 0..NK], |at| match at {
            [3, _, 2] => 9.0,
            [i, j, k] => v([i.max(0), j, k]),
        })
        .run();
}

#[test]
fn an_if_chooses_among_statements() {
    let text = "stencil s(in u, inout v, out r) {
        if u > 0.5 {
            t = 2 * u
            v = t
            s = 1
        } else if v > 0 and not u < -0.5 {
            s = v
        } else {
            s = 3
            if v < -0.5 { v = 0 }
        }
        r = s
    }";
    let both = |at| match (u(at), v(at)) {
        (u, _) if u > 0.5 => (1.0, 2.0 * u),
        (u, v) if v > 0.0 && u >= -0.5 => (v, v),
        (_, v) => (3.0, if v < -0.5 { 0.0 } else { v }),
    };
    experiment(text)
        .given_inside("u", u)
        .given_inside("v", v)
        .gives_inside("r", |at| both(at).0)
        .gives_inside("v", |at| both(at).1)
        .run();
}

#[test]
fn each_statement_under_an_if_is_complete_before_the_next() {
    let body = "if u > 0 { u = -u; half = u / 2; r = u[i+1] + half } else { r = u[i+1]; u = 5 }";
    let after = |at: [i64; 3]| if at[0] < NI { -u(at).abs() } else { u(at) };
    let r = |at @ [i, j, k]: [i64; 3]| match u(at) > 0.0 {
        true => after([i + 1, j, k]) + after(at) / 2.0,
        false => after([i + 1, j, k]),
    };
    let all = || [0..NI + 1, 0..NJ, 0..NK];
    for order in ["at k in 0..", "forward", "backward"] {
        experiment(&format!(
            "stencil s(inout u, out r) {{ {order} {{ {body} }} }}"
        ))
        .given("u", all(), u)
        .gives_inside("r", r)
        .gives("u", all(), |at| {
            if u(at) > 0.0 || at[0] == NI {
                after(at)
            } else {
                5.0
            }
        })
        .run();
    }
}

#[test]
fn a_local_of_an_if_does_not_widen_the_fields_beside_it() {
    let text = "stencil s(in u, inout v, out r, out some) {
        t = 0
        if u > 0 { v = 1; t = v + u; some = 4 }
        r = t[i+1]
    }";
    let new_v = |at: [i64; 3]| {
        if u(at) > 0.0 && at[0] < NI {
            1.0
        } else {
            v(at)
        }
    };
    let t = |at| if u(at) > 0.0 { new_v(at) + u(at) } else { 0.0 };
    let all = || [0..NI + 1, 0..NJ, 0..NK];
    experiment(text)
        .given("u", all(), u)
        .given("v", all(), v)
        .gives("v", all(), new_v)
        .gives_inside("r", |[i, j, k]| t([i + 1, j, k]))
        .gives_inside("some", |at| if u(at) > 0.0 { 4.0 } else { 0.0 })
        .run();
}

#[test]
fn intervals_count_from_either_end() {
    let text = "stencil s(in u, out r, out ends) {
        at k in ..2      { r = u[k+1] }
        at k in 2..=nk-3 { r = u }
        at k in nk-2..   { r = u[k-2] }
        at k = 0  { ends = 1 }
        at k = nk { ends = 2 }
    }";
    let from = |k| {
        if k < 2 {
            k + 1
        } else if k < NK - 2 {
            k
        } else {
            k - 2
        }
    };
    experiment(text)
        .given_inside("u", u)
        .given("ends", [0..NI, 0..NJ, 0..NK + 1], v)
        .gives_inside("r", |[i, j, k]| u([i, j, from(k)]))
        .gives("ends", [0..NI, 0..NJ, 0..NK + 1], |at| match at[2] {
            0 => 1.0,
            NK => 2.0,
            _ => v(at),
        })
        .run();
}

#[test]
fn fields_hold_integers_and_truths() {
    let text = "stencil s(in n: i32, in wet: bool, on: bool, out m: i16, out flag: bool) {
        m = if wet and on then n * n else -n
        flag = wet != (n > 0)
    }";
    experiment(text)
        .given_inside("n", n)
        .given_inside("wet", |at| u(at) > 0.0)
        .scalar("on", true)
        .gives_inside(
            "m",
            |at| if u(at) > 0.0 { n(at) * n(at) } else { -n(at) } as i16,
        )
        .gives_inside("flag", |at| (u(at) > 0.0) != (n(at) > 0))
        .run();
}

#[test]
fn tracers_and_tables_take_constant_and_computed_indices() {
    let text = "stencil s(inout q[i, j, k, 3], in table[4, 2], in by_level[7], in n: i32, out r) {
        var old[i, j, k, 3]
        for m in 0..3 {
            old[m] = q[m]
            q[m] = q[i+1, m] * table[m, 1]
        }
        r = old[n] + q[n - 1] + table[n, n] + by_level[k]
        q[-n] = 7
    }";
    let all = || [0..NI + 1, 0..NJ, 0..NK, 0..3];
    let (old, table) = (|at: [i64; 4]| noise(4, at), |at: [i64; 2]| noise(5, at));
    let new = |[i, j, k, m]: [i64; 4]| old([i + 1, j, k, m]) * table([m, 1]);
    experiment(text)
        .given("q", all(), old)
        .given("table", [0..4, 0..2], table)
        .given("by_level", [0..7], |[k]| k as f64)
        .given_inside("n", n)
        .gives_inside("r", |at @ [i, j, k]| {
            let n = i64::from(n(at));
            old([i, j, k, n.clamp(0, 2)])
                + new([i, j, k, (n - 1).clamp(0, 2)])
                + table([n.clamp(0, 3), n.clamp(0, 1)])
                + k as f64
        })
        .gives("q", all(), |at @ [i, j, k, m]| match i {
            NI => old(at),
            _ if m == i64::from(-n([i, j, k])).clamp(0, 2) => 7.0,
            _ => new(at),
        })
        .run();
}

#[test]
fn coordinates_and_sizes_are_values() {
    experiment("stencil s(out r: i64, out x) { r = i + ni * (j + nj * k); x = (k + 0.5) / nk }")
        .gives_inside("r", |[i, j, k]| i + NI * (j + NJ * k))
        .gives_inside("x", |[.., k]| (k as f64 + 0.5) / NK as f64)
        .run();
}

#[test]
fn levels_and_offsets_may_be_computed() {
    let text = "stencil s(in u, in n: i32, out level, out near, out corner) {
        t = 2 * u
        level = t[k = n + 3]
        near = u[i + n within -1..=2, j - n within -1..1, k + 1]
        corner = t[i = 0, j = nj-1]
    }";
    let n64 = |at| i64::from(n(at));
    experiment(text)
        .given("u", [-1..NI + 2, -1..NJ, 0..NK + 1], u)
        .given_inside("n", n)
        .gives_inside("level", |at @ [i, j, _]| {
            2.0 * u([i, j, (n64(at) + 3).clamp(0, NK - 1)])
        })
        .gives_inside("near", |at @ [i, j, k]| {
            u([i + n64(at).clamp(-1, 2), j + (-n64(at)).clamp(-1, 0), k + 1])
        })
        .gives_inside("corner", |[.., k]| 2.0 * u([0, NJ - 1, k]))
        .run();
}

#[test]
fn a_while_runs_at_each_point() {
    let text = "
    fn gcd(a, b) {
        x = a; y = b
        while y != 0 { rest = x % y; x = y; y = rest }
        return x
    }
    stencil s(out steps: i32, out common: i64) {
        m = i + 1
        steps = 0
        while m != 1 {
            if m % 2 == 0 { m = m // 2 } else { m = 3 * m + 1 }
            steps += 1
        }
        common = gcd(i + 1, 6 * k)
    }";
    let next = |&m: &i64| (m != 1).then(|| if m % 2 == 0 { m / 2 } else { 3 * m + 1 });
    experiment(text)
        .gives_inside("steps", |[i, ..]| {
            std::iter::successors(Some(i + 1), next).count() as i32 - 1
        })
        .gives_inside("common", |[i, _, k]| {
            (1..=i + 1)
                .rfind(|d| (i + 1) % d == 0 && 6 * k % d == 0)
                .unwrap()
        })
        .run();
}

#[test]
fn functions_read_neighbours_and_constants_follow_loops() {
    let text = "version 1
    stencil other(out r) { r = 0 }
    stencil s(in q[i, j, k, 2], out r) {
        r = 0
        for m in 0..2 {
            const weight = (m + 1) * half
            if m > 0 { r += q[m-1] }
            r += weight * twice(q[m])
        }
    }
    fn twice(x) = slope(x) * 2
    fn slope(x) = if i < ni-1 then x[i+1] - x else 0
    const half = 1 / 2";
    let q = |at: [i64; 4]| noise(4, at);
    experiment(text)
        .flags(&["--entry", "s"])
        .given("q", [0..NI, 0..NJ, 0..NK, 0..2], q)
        .gives_inside("r", |[i, j, k]| {
            let slope = |m| q([(i + 1).min(NI - 1), j, k, m]) - q([i, j, k, m]);
            slope(0) + q([i, j, k, 0]) + slope(1) * 2.0
        })
        .run();
}
