//! The tile and thread block sizes that are chosen for short, unpadded rows.

use itertools::{Itertools, iproduct};

use crate::support::halocline;

/// Schedules a program for CUDA in f32, on unpadded rows of `length` points. Returns the sizes
/// along i and j of its tile, and then of its thread block.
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

/// A stencil that sums a 5 x 5 box in the j-k plane, under the given pins.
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
    let expensive = "stencil s(in u, out r) { r = f32(sin(f64(u[j+1])) ** tan(f64(u[j-1]))) }";
    assert_eq!(block(79, expensive), [79, 2]);
}
