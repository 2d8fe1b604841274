//! Keeps NVIDIA's assembler from losing the sign of a zero.
//!
//! It turns a select between -1 and -0 into a conversion of the integers -1 and 0, which gives +0. A
//! select of bits means the same, and is left alone.

use itertools::Itertools;

/// Each select of floats, its negative zero, and the select of as many bits.
const SELECTS: [(&str, &str, &str); 2] = [
    ("selp.f32", "0f80000000", "selp.b32"),
    ("selp.f64", "0d8000000000000000", "selp.b64"),
];

pub fn keep_signs(ptx: &str) -> String {
    let mend = |line: &str| {
        let mut selects = SELECTS.iter();
        match selects.find(|(select, zero, _)| line.contains(select) && line.contains(zero)) {
            Some((select, _, of_bits)) => line.replace(select, of_bits),
            None => line.to_owned(),
        }
    };
    ptx.split('\n').map(mend).join("\n")
}
