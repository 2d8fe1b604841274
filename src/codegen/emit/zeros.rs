//! Works around a bug in NVIDIA's PTX assembler that loses the sign of a zero.
//!
//! The assembler turns a floating-point select between -1 and -0 into a conversion of the integers
//! -1 and 0, which gives +0. An untyped select (`selp.b32`, `selp.b64`) is equivalent, and is left
//! alone.

use itertools::Itertools;

/// For each float width: the PTX select, the literal for -0, and the untyped select to use instead.
const SELECTS: [(&str, &str, &str); 2] = [
    ("selp.f32", "0f80000000", "selp.b32"),
    ("selp.f64", "0d8000000000000000", "selp.b64"),
];

pub fn preserve_negative_zeros(ptx: &str) -> String {
    let mend = |line: &str| {
        let mut selects = SELECTS.iter();
        match selects.find(|(select, zero, _)| line.contains(select) && line.contains(zero)) {
            Some((select, _, of_bits)) => line.replace(select, of_bits),
            None => line.to_owned(),
        }
    };
    ptx.split('\n').map(mend).join("\n")
}
