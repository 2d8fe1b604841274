//! GPU divisions that are expanded into a reciprocal and corrections must still round correctly.

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use crate::support::{Field, Trial, halocline, targets};

/// The bits of a random float with `digits` fraction bits and `exponents` exponent bits, biased
/// towards hard cases: zeros, fractions of nearly all ones or all zeros, and extreme exponents.
fn hard_bits(random: &mut Pcg64, digits: u32, exponents: u32) -> u64 {
    let all = (1 << digits) - 1;
    let fraction = match random.random_range(0..4) {
        0 => all - random.random_range(0..4),
        1 => random.random_range(0..4),
        _ => random.random::<u64>() & all,
    };
    let (most, middle) = ((1 << exponents) - 1, 1 << (exponents - 1));
    if random.random_range(0..16) == 0 {
        return (random.random::<u64>() & 1) << (digits + exponents);
    }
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
    let mut wide = || Field::from_fn(shape, |_| f64::from_bits(hard_bits(&mut random, 52, 11)));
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
        Field::from_fn(shape, |_| {
            f32::from_bits(hard_bits(&mut random, 23, 8) as u32)
        })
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
fn a_constant_divisor_needs_no_estimate_and_rounds_the_same() {
    let divisors = [3.0, -9.80665, 1.0_f64.next_down(), 1e-14];
    let program = format!(
        "stencil s(in a, out r0, out r1, out r2, out r3) {{ r0 = a / {:e}; r1 = a / {:e}; r2 = a / {:e}; r3 = a / {:e} }}",
        divisors[0], divisors[1], divisors[2], divisors[3]
    );
    let mut random = Pcg64::seed_from_u64(2);
    let a = Field::from_fn([1024, 64, 1], |_| {
        f64::from_bits(hard_bits(&mut random, 52, 11))
    });
    let mut trial = Trial::new(&program).input("a", &a).run();
    for (n, divisor) in divisors.into_iter().enumerate() {
        let quotients = Field::from_fn([1024, 64, 1], |[i, j, _]| a.values[i + 1024 * j] / divisor);
        trial = trial.expect(&format!("r{n}"), &quotients);
    }
    let command = ["compile", "-", "--emit=ptx", "--domain=1x1x1"];
    let ptx = halocline(&command, &program).success();
    assert!(!ptx.contains("rcp.approx"), "{ptx}");
    assert_eq!(ptx.matches("div.rn").count(), 1, "the slow path is shared");
}
