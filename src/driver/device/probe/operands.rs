//! Hard-to-round operands, which expose an inexact division, square root or fused multiply-add.

use halocline_core::element::Scalar;
use itertools::iproduct;
use rand::{RngCore, SeedableRng};
use rand_pcg::Pcg64;

/// The number of rows in each family of hard-to-round operands.
const COUNT: u32 = 512;

/// Rows of `[dividend, divisor, radicand]`, each exactly representable in the type `float`.
pub fn hard(float: Scalar) -> Vec<[f64; 3]> {
    let (precision, least, greatest) = match float {
        Scalar::F32 => (24, f64::from(f32::MIN_POSITIVE), f64::from(f32::MAX)),
        _ => (53, f64::MIN_POSITIVE, f64::MAX),
    };
    let (mut random, top) = (Pcg64::seed_from_u64(0), 1u64 << precision);
    let mut digits = || random.next_u64() >> (64 - precision) | top >> 1;
    let unit = 2.0 / top as f64;
    let mut rows = Vec::new();
    for n in 0..COUNT {
        let (divisor, odd) = (digits() | 1, f64::from(2 * n + 1));
        // The square roots of these numbers lie extremely close to a rounding tie between two
        // floats.
        let squares = [1.0 + odd * unit, 1.0 - odd * unit / 2.0];
        rows.push([digits(), digits(), digits() << (n & 1)].map(|digits| digits as f64));
        rows.push([
            near_tie(divisor, precision) as f64,
            divisor as f64,
            squares[0],
        ]);
        rows.push([
            (top >> 1) as f64 + f64::from(n % 8),
            (top - 1) as f64 - f64::from(n / 8),
            squares[1],
        ]);
    }
    let sizes = [
        0.0,
        least * unit,
        least * 0.75,
        least,
        least * 5.0,
        0.5,
        1.0,
        3.0,
        greatest / 4.0,
        greatest,
        f64::INFINITY,
        f64::NAN,
    ];
    let ends = iproduct!(sizes, sizes, [1.0, -1.0], [1.0, -1.0]);
    rows.extend(ends.map(|(a, b, a_sign, b_sign)| [a * a_sign, b * b_sign, a * a_sign]));
    rows
}

/// A dividend whose quotient by the odd `divisor` is as close as possible to a rounding tie.
/// `precision` is the number of significand bits.
fn near_tie(divisor: u64, precision: u32) -> u64 {
    // Inverts `divisor` modulo a power of two. Each Newton step doubles the number of correct bits.
    let refine =
        |inverse: u64, _| inverse.wrapping_mul(2u64.wrapping_sub(divisor.wrapping_mul(inverse)));
    let (inverse, modulus) = ((0..5).fold(divisor, refine), 2u64 << precision);
    // `middle` is odd and has one bit more than a significand, so it lies halfway between two
    // floats. `middle * divisor` differs by 1 from a multiple of `modulus`.
    let middle = (inverse % modulus).max(inverse.wrapping_neg() % modulus);
    ((u128::from(middle) * u128::from(divisor) + 1) / u128::from(modulus)) as u64
}
