//! Edge cases of the language's operators, built-in functions and casts.

use std::f64::consts::PI;

use itertools::Itertools;

use super::experiment::Experiment;
use crate::support::{Field, targets};

const FLOATS: [f64; 27] = [
    0.0,
    -0.0,
    0.3,
    -0.3,
    0.5,
    -0.5,
    0.499_999_999_999_999_94,
    1.0,
    -1.0,
    1.5,
    2.5,
    -2.5,
    3.0,
    -7.0,
    PI,
    30.25,
    200.0,
    -800.0,
    3e9,
    -3e9,
    1e19,
    1e300,
    1e-40,
    5e-324,
    f64::INFINITY,
    f64::NEG_INFINITY,
    f64::NAN,
];

type Formula<T, R = T> = (&'static str, fn(T, T) -> R);

/// A stencil that tabulates formulas: `r[i, j, k]` is formula k of `x[i]` and `y[j]`. The inputs
/// have `count` values of the type `from`, and the result has the type `to`.
fn table<F>(from: &str, to: &str, formulas: &[(&str, F)], count: usize) -> Experiment {
    let line = |(n, (formula, _))| format!("at k = {n} {{ r = {formula} }}");
    let numbered = formulas
        .iter()
        .map(|(formula, f)| (*formula, f))
        .enumerate();
    let body = numbered.map(line).join("\n");
    let text = format!("stencil s(in x[i]: {from}, in y[j]: {from}, out r: {to}) {{\n{body}\n}}");
    Experiment::new(
        &text,
        [count, count, formulas.len()].map(|size| size as i64),
    )
}

/// Asserts that each formula gives the same bits as its Rust closure, on every pair of `$values`.
macro_rules! check {
    ($from:ty => $to:ty, $values:expr, $formulas:expr) => {{
        let (values, formulas): (_, &[Formula<$from, $to>]) = ($values, $formulas);
        let (at, count) = (|n: i64| values[n as usize], values.len() as i64);
        table(stringify!($from), stringify!($to), formulas, values.len())
            .given("x", [0..count], |[i]| at(i))
            .given("y", [0..count], |[j]| at(j))
            .gives_inside("r", |[i, j, k]| formulas[k as usize].1(at(i), at(j)))
            .run();
    }};
}

macro_rules! exact_floats {
    ($name:ident, $float:ident, $other:ident) => {
        #[test]
        fn $name() {
            fn least(x: $float, y: $float) -> $float {
                match x.is_nan() || y.is_nan() {
                    true => $float::NAN,
                    false => std::cmp::min_by(x, y, $float::total_cmp),
                }
            }
            fn modulo(x: $float, y: $float) -> $float {
                match x % y {
                    0.0 => (0.0 as $float).copysign(y),
                    rest if (rest < 0.0) != (y < 0.0) => rest + y,
                    rest => rest,
                }
            }
            let values = FLOATS.map(|x| x as $float);
            check!($float => $float, values, &[
                ("x + y", |x, y| x + y),
                ("x - y", |x, y| x - y),
                ("x * y + x", |x, y| x * y + x),
                ("x / y", |x, y| x / y),
                ("x // y", |x, y| (x / y).floor()),
                ("x % y", modulo),
                ("mod(x, y)", modulo),
                ("fmod(x, y)", |x, y| x % y),
                ("-x", |x, _| -x),
                ("-x ** 2", |x, _| -(x * x)),
                ("x ** 5", |x, _| (x * x) * (x * x) * x),
                ("x ** -2", |x, _| 1.0 / (x * x)),
                ("x ** 0", |_, _| 1.0),
                ("min(x, y)", least),
                ("max(x, y, -1)", |x, y| -least(least(-x, -y), 1.0)),
                ("abs(x)", |x, _| x.abs()),
                ("sqrt(x)", |x, _| x.sqrt()),
                ("floor(x)", |x, _| x.floor()),
                ("ceil(x)", |x, _| x.ceil()),
                ("trunc(x)", |x, _| x.trunc()),
                ("round(x)", |x, _| x.round_ties_even()),
                ("round_away(x)", |x, _| x.round()),
                ("copysign(x, if isnan(y) then 1 else y)", |x, y| x.copysign(if y.is_nan() { 1.0 } else { y })),
                ("fma(x, y, 0.1)", |x, y| x.mul_add(y, 0.1)),
                ("x * (if y > 0 then 0.1 else 1/3)", |x, y| x * if y > 0.0 { 0.1 } else { 1.0 / 3.0 }),
                (concat!(stringify!($other), "(x)"), |x, _| x as $other as $float),
            ]);
            check!($float => bool, values, &[
                ("x == y", |x, y| x == y),
                ("x != y", |x, y| x != y),
                ("x < y", |x, y| x < y),
                ("x <= y", |x, y| x <= y),
                ("x > y", |x, y| x > y),
                ("x >= y", |x, y| x >= y),
                ("isnan(x)", |x, _| x.is_nan()),
                ("isinf(x)", |x, _| x.is_infinite()),
                ("isfinite(x)", |x, _| x.is_finite()),
                ("bool(x)", |x, _| x != 0.0),
            ]);
            check!($float => i64, values, &[
                ("i8(x)", |x, _| (x as i8).into()),
                ("i16(x)", |x, _| (x as i16).into()),
                ("i32(x)", |x, _| (x as i32).into()),
                ("i64(x)", |x, _| x as i64),
                ("i8(x < y)", |x, y| (x < y).into()),
            ]);
        }
    };
}
exact_floats!(exact_operations_on_f64, f64, f32);
exact_floats!(exact_operations_on_f32, f32, f64);

macro_rules! integers {
    ($name:ident, $integer:ident) => {
        #[test]
        fn $name() {
            fn quotient(x: $integer, y: $integer) -> $integer {
                let (x, y) = (i128::from(x), i128::from(y));
                (x * y.signum()).checked_div_euclid(y.abs()).unwrap_or(0) as $integer
            }
            let values = [0, 1, -1, 2, -2, 7, -7, 100, $integer::MAX, $integer::MIN];
            check!($integer => $integer, values, &[
                ("x + y", $integer::wrapping_add),
                ("x - y", $integer::wrapping_sub),
                ("x * y", $integer::wrapping_mul),
                ("x // y", quotient),
                ("x % y", |x, y| if y == 0 { 0 } else { x.wrapping_sub(y.wrapping_mul(quotient(x, y))) }),
                ("-x", |x, _| x.wrapping_neg()),
                ("abs(x)", |x, _| x.wrapping_abs()),
                ("x ** 3", |x, _| x.wrapping_pow(3)),
                ("min(x, y)", Ord::min),
                ("max(x, y)", Ord::max),
                ("i8(x)", |x, _| (x as i8).into()),
                ("i8(x + 1 > x)", |x, _| (x != $integer::MAX).into()),
            ]);
            check!($integer => f64, values, &[
                ("x / y", |x, y| x as f64 / y as f64),
                ("x + 0.5", |x, _| x as f64 + 0.5),
                ("x ** -1", |x, _| 1.0 / x as f64),
                ("f32(x)", |x, _| (x as f32).into()),
                ("real(bool(x))", |x, _| (x != 0).into()),
            ]);
        }
    };
}
integers!(i8_wraps_and_divides_by_zero, i8);
integers!(i16_wraps_and_divides_by_zero, i16);
integers!(i32_wraps_and_divides_by_zero, i32);
integers!(i64_wraps_and_divides_by_zero, i64);

unsafe extern "C" {
    // Functions of C's maths library that Rust's `std` lacks, or computes less accurately.
    safe fn erf(x: f64) -> f64;
    safe fn erfc(x: f64) -> f64;
    safe fn tgamma(x: f64) -> f64;
    safe fn asinh(x: f64) -> f64;
    safe fn acosh(x: f64) -> f64;
    safe fn atanh(x: f64) -> f64;
}

const ROUTINES: [Formula<f64>; 26] = [
    ("pow(x, y)", f64::powf),
    ("x ** y", f64::powf),
    ("exp(x)", |x, _| x.exp()),
    ("exp2(x)", |x, _| x.exp2()),
    ("expm1(x)", |x, _| x.exp_m1()),
    ("log(x)", |x, _| x.ln()),
    ("log2(x)", |x, _| x.log2()),
    ("log10(x)", |x, _| x.log10()),
    ("log1p(x)", |x, _| x.ln_1p()),
    ("sin(x)", |x, _| x.sin()),
    ("cos(x)", |x, _| x.cos()),
    ("tan(x)", |x, _| x.tan()),
    ("asin(x)", |x, _| x.asin()),
    ("acos(x)", |x, _| x.acos()),
    ("atan(x)", |x, _| x.atan()),
    ("atan2(x, y)", f64::atan2),
    ("sinh(x)", |x, _| x.sinh()),
    ("cosh(x)", |x, _| x.cosh()),
    ("tanh(x)", |x, _| x.tanh()),
    ("asinh(x)", |x, _| asinh(x)),
    ("acosh(x)", |x, _| acosh(x)),
    ("atanh(x)", |x, _| atanh(x)),
    ("cbrt(x)", |x, _| x.cbrt()),
    ("erf(x)", |x, _| erf(x)),
    ("erfc(x)", |x, _| erfc(x)),
    ("gamma(x)", |x, _| tgamma(x)),
];

/// Defines a test that each built-in name calls the right maths routine, with the same bits on
/// every target. The tolerance is a loose 8 ulps, since the routines' own tests measure accuracy.
macro_rules! routines {
    ($name:ident, $float:ident) => {
        #[test]
        fn $name() {
            let (name, count) = (stringify!($float), FLOATS.len());
            let at = |n: usize| FLOATS[n] as $float;
            let trial = table(name, name, &ROUTINES, count)
                .given("x", [0..count as i64], |[i]| at(i as usize))
                .given("y", [0..count as i64], |[j]| at(j as usize))
                .run();
            let found: Field<$float> = trial.output(targets()[0], "r");
            for (n, &found) in found.values.iter().enumerate() {
                let (x, y) = (at(n % count), at(n / count % count));
                let (formula, host) = ROUTINES[n / count / count];
                let expected = host(x.into(), y.into()) as $float;
                let agrees = match expected.is_nan() {
                    true => found.is_nan(),
                    false if expected == 0.0 || expected.is_infinite() => {
                        found.to_bits() == expected.to_bits()
                    }
                    false => found.to_bits().abs_diff(expected.to_bits()) <= 8,
                };
                assert!(
                    agrees,
                    "{formula} of {x:e}, {y:e} is {found:e}, not {expected:e}"
                );
            }
            trial.expect("r", &found);
        }
    };
}
routines!(routines_in_f64_agree_everywhere, f64);
routines!(routines_in_f32_agree_everywhere, f32);

#[test]
fn constants_and_precedence_follow_the_mathematics() {
    let formulas = [
        ("3/4", 0.75),
        ("-7 // 2", -4.0),
        ("-7 % 2", 1.0),
        ("7 // 0", 0.0),
        ("-2 ** 2", -4.0),
        ("2 ** -1", 0.5),
        ("2 ** 3 ** 2", 512.0),
        ("1 - 2 - 3 * 2", -7.0),
        ("2 ** 64", 18_446_744_073_709_551_616.0),
        ("9007199254740993 - 9007199254740992", 1.0),
        ("-0.0", -0.0),
        ("min(0.0, -0.0)", -0.0),
        ("max(nan, 1)", f64::NAN),
        ("round(2.5) + round_away(2.5)", 5.0),
        ("cos(pi) * sqrt(4)", -2.0),
        ("i8(300.5) + i8(i16(256))", 127.0),
        ("i32(inf)", 2_147_483_647.0),
        ("real(not 1 > 2 and true or false)", 1.0),
        ("f32(0.1)", 0.1_f32.into()),
        ("f32(1) + 1e-10", 1.0),
        ("f32(1) + f64(1e-10)", 1.0 + 1e-10),
    ];
    table("f64", "f64", &formulas, 1)
        .gives_inside("r", |[.., k]| formulas[k as usize].1)
        .run();
}
