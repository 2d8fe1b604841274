//! Generators of long programs, for measuring how compile time grows with the number of statements.
//! Each generator stresses a different part of the compiler.

/// A function that returns the source of a program with about the given number of statements.
type Generate = fn(usize) -> String;

pub const GENERATORS: [(&str, Generate); 7] = [
    ("pointwise", |n| locals(n, &[""])),
    ("neighbours", |n| {
        locals(n, &["", "[i+1]", "[j-1]", "", "[k+1]", "[i-1]", ""])
    }),
    ("in_place", |n| {
        updates(n / 2, |_| {
            "u = u[i+1] / 2 + v[j-1] + a; v = u[i+1] + v[j-1] / 2".into()
        })
    }),
    ("regions", |n| {
        updates(n / 2, |s| {
            format!(
                "at k = {} {{ u = u / 2 + v[i+1] }}\nat i in 1..ni-1 {{ v += u[j+1] * a }}",
                s % 20
            )
        })
    }),
    ("sweeps", |n| {
        updates(n / 2, |_| {
            "forward k in 1..nk { u = u[k-1] / 2 + v[i+1] }\nv += u[j+1] * a".into()
        })
    }),
    ("column", column),
    ("tracers", tracers),
];

/// A chain of local variables, each of which reads two earlier ones. The reads cycle through
/// `offsets`, which are subscripts such as `[i+1]`.
fn locals(statements: usize, offsets: &[&str]) -> String {
    let assign = |s: usize| {
        let [near, far] = [s, 3 * s + 1].map(|turn| offsets[turn % offsets.len()]);
        let (last, other) = (s - 1, s.saturating_sub(2 + s % 5));
        format!("t{s} = t{last}{near} / 2 + t{other}{far} * a\n")
    };
    let body: String = (1..=statements).map(assign).collect();
    format!("stencil long(in a, out r) {{\nt0 = a\n{body}r = t{statements}\n}}")
}

/// A program that updates the fields `u` and `v` in place `rounds` times. `round(n)` returns the
/// statements of round `n`.
fn updates(rounds: usize, round: fn(usize) -> String) -> String {
    let body: String = (0..rounds).map(|s| round(s) + "\n").collect();
    format!("stencil long(in a, inout u, inout v) {{\n{body}}}")
}

/// A program like column physics: one vertical sweep through many processes, each of which updates
/// the fields under a condition.
fn column(statements: usize) -> String {
    let process = |s| {
        format!(
            "rate{s} = u / (1 + abs(v))\nif rate{s} > a {{ v += rate{s}; u -= rate{s} * v[k-1] }}\n"
        )
    };
    let body: String = (0..statements / 4).map(process).collect();
    format!("stencil long(in a, inout u, inout v) {{\nforward k in 1..nk {{\n{body}}}\n}}")
}

/// A program that advects `count` tracers, with one statement for each component of the field `q`.
fn tracers(count: usize) -> String {
    let body = format!("for n in 0..{count} {{ q[n] -= a * (q[i+1, n] - q[n]) }}");
    format!("stencil long(in a, inout q[i, j, k, {count}]) {{\n{body}\n}}")
}
