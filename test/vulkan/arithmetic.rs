//! Operations whose rounding or special values Vulkan leaves to the driver, against the host's IEEE
//! 754 arithmetic.

use itertools::iproduct;
use rand::{Rng, SeedableRng, seq::IndexedRandom};
use rand_pcg::Pcg64;

use super::{is_tested, row};
use crate::support::{Trial, halocline};

/// A pipeline that forces Halocline's software division, square root and fused multiply-add, even
/// on a device whose own instructions are correctly rounded.
const ROUTINES: &str = "stencil-optimize,convert-stencil-to-std,convert-loops-to-gpu,\
    gpu-kernel-outlining,convert-kernels-to-spirv{division sqrt fma}";

/// Defines a test that each formula in `a`, `b` and `c` gives the same bits on Vulkan as the Rust
/// expression beside it, in f32 and f64, on special and random values.
macro_rules! formulas {
    ($test:ident, $flags:expr, |$a:ident, $b:ident, $c:ident| $($text:literal => $value:expr,)*) => {
        #[test]
        #[allow(clippy::useless_conversion, reason = "it is of use in the other precision")]
        fn $test() {
            formulas!(@in f32, $flags, |$a, $b, $c| $($text => $value,)*);
            formulas!(@in f64, $flags, |$a, $b, $c| $($text => $value,)*);
        }
    };
    (@in $float:ident, $flags:expr, |$a:ident, $b:ident, $c:ident| $($text:literal => $value:expr,)*) => {
        if is_tested() {
            let (tiny, huge) = ($float::MIN_POSITIVE, $float::MAX);
            let ends = [0.0, $float::from_bits(1), tiny / 3.0, tiny, 1.0, huge, $float::INFINITY, $float::NAN];
            let ends = [ends, ends.map(|end| -end)].concat();
            let mut rows: Vec<_> = iproduct!(&ends, &ends, &ends).map(|(&a, &b, &c)| [a, b, c]).collect();
            let mut random = Pcg64::seed_from_u64(1);
            rows.extend((0..30_000).map(|_| {
                [(); 3].map(|()| match random.random_range(0..6) {
                    0 => $float::from_bits(random.random()),
                    1 => random.random_range(-4.0..4.0) * tiny,
                    2 => $float::from(random.random_range(-9i8..9)) / 2.0,
                    3 => 1.0 + [-1.5, -0.5, 1.0, 3.0].choose(&mut random).unwrap() * $float::EPSILON,
                    4 => (random.random::<i64>() >> random.random_range(0..64)) as $float / 4.0,
                    _ => random.random_range(-4.0..4.0),
                })
            }));
            let texts = [$($text),*];
            let outputs: String = (0..texts.len()).map(|n| format!(", out r{n}")).collect();
            let body: String = texts.iter().enumerate().map(|(n, text)| format!("r{n} = {text}\n")).collect();
            let mut trial = Trial::new(&format!("stencil f(in a, in b, in c{outputs}) {{\n{body}}}"));
            for (n, name) in ["a", "b", "c"].into_iter().enumerate() {
                trial = trial.input(name, &row(&rows.iter().map(|row| row[n]).collect::<Vec<_>>()));
            }
            let trial = trial.flags(&["--precision", stringify!($float)]).flags($flags);
            trial.attempt("vulkan").success();
            let values: Vec<[$float; _]> = rows.iter().map(|&[$a, $b, $c]| [$($value),*]).collect();
            for (n, text) in texts.into_iter().enumerate() {
                let expected: Vec<$float> = values.iter().map(|row| row[n]).collect();
                trial.output("vulkan", &format!("r{n}")).assert_same(&row(&expected), text);
            }
        }
    };
}

formulas!(our_routines_round_correctly, &["--pass-pipeline", ROUTINES], |a, b, c|
    "a / b" => a / b,
    "sqrt(a)" => a.sqrt(),
    "fma(a, b, c)" => a.mul_add(b, c),
    "fma(a, b, -(a * b))" => a.mul_add(b, -(a * b)),
);

formulas!(zeros_subnormals_and_ties_survive_the_driver, &[], |a, b, c|
    "a + 0.0" => a + 0.0,
    "0.0 - a" => 0.0 - a,
    "a * 0.0" => a * 0.0,
    "0.0 / a" => 0.0 / a,
    "a / b" => a / b,
    "sqrt(a)" => a.sqrt(),
    "fma(a, b, 0.0)" => a.mul_add(b, 0.0),
    "a * b + c" => a * b + c,
    "-abs(a)" => -a.abs(),
    "floor(a)" => a.floor(),
    "ceil(a)" => a.ceil(),
    "trunc(a)" => a.trunc(),
    "round(a)" => a.round_ties_even(),
    "round_away(a)" => a.round(),
    "real(i64(a))" => a as i64 as _,
    "if a < b then a else c" => if a < b { a } else { c },
    "if a != b then a else c" => if a != b { a } else { c },
    "if abs(a) >= 0.0 then b else c" => if a.abs() >= 0.0 { b } else { c },
    "real(f32(f64(a) * 0.3))" => ((f64::from(a) * 0.3) as f32).into(),
);

/// Guards the workaround for a bug in Mesa 22, which wrongly compares a sign-extended `i32` with a
/// constant.
#[test]
fn a_widened_i32_keeps_its_sign_in_a_comparison() {
    if !is_tested() {
        return;
    }
    let program = "stencil below(in n: i32, out r) { r = if i64(n) < 1 then 1.0 else 0.0 }";
    let numbers = [i32::MIN, -7, -1, 0, 1, 2, i32::MAX];
    let trial = Trial::new(program).input("n", &row(&numbers));
    trial.attempt("vulkan").success();
    let expected = row(&numbers.map(|n| f64::from(n < 1)));
    trial.output("vulkan", "r").assert_same(&expected, "n < 1");
}

/// Only NVIDIA's driver gets this wrong, and only for these inputs, unless the mask is hidden.
#[test]
fn the_lowest_bit_of_a_sum_survives_the_driver() {
    if is_tested() {
        let inputs = ["--seed=3100219", "--values=special", "--pass-pipeline="];
        let command = ["fuzz", "test/vulkan/parity.mlir", "--targets=vulkan"];
        halocline(&[&command[..], &inputs].concat(), "").success();
    }
}

/// Only NVIDIA's driver gets this wrong, unless the additions of constants are hidden.
#[test]
fn neighbouring_quotients_survive_the_driver() {
    let program = "stencil prolong(in v, out r) {
        boundary zero_gradient j for coarse
        coarsen j by 3 {
            var coarse[i, j, k] = v[3*j+2]
        }
        r = coarse[(j+1)//3] + coarse[j//3]
    }";
    if is_tested() {
        let command = ["run", "-", "--target=vulkan", "--domain=36x6x5", "--check"];
        halocline(&command, program).success();
    }
}
