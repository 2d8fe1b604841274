//! Accuracy against `reference.txt`, special values, and results that must be exact.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, PI};
use std::{env, fs};

use super::Function::{self, *};
use super::Precision;

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;
const LEAST: f64 = 5e-324;
const BOUND_F64: f64 = 2.0;

/// The error bound for `f32`, in ulp. A routine that runs in `f64` is almost correctly rounded.
fn bound_f32(function: Function) -> f64 {
    match function.working_precision(Precision::Single) {
        Precision::Single => 1.0,
        Precision::Double => 0.501,
    }
}

/// One line of `reference.txt`. The true result is `nearest` plus `excess` ulp.
struct Case {
    function: Function,
    arguments: Vec<f64>,
    nearest: f64,
    excess: f64,
}

impl Case {
    fn error_f64(&self) -> f64 {
        let result = self.function.evaluate_double(&self.arguments);
        if self.nearest.is_infinite() {
            return if result == self.nearest { 0.0 } else { INF };
        }
        ((result - self.nearest) / self.ulp(53, LEAST) - self.excess).abs()
    }

    /// The error of the `f32` routine in ulp, or `None` if an argument is not exactly an `f32`.
    fn error_f32(&self) -> Option<f64> {
        let narrow = |x: f64| f64::from(x as f32);
        self.arguments.iter().all(|&x| narrow(x) == x).then(|| {
            let arguments: Vec<_> = self.arguments.iter().map(|&x| x as f32).collect();
            let result = f64::from(self.function.evaluate_single(&arguments));
            if result.is_infinite() && result == narrow(self.nearest) {
                return 0.0;
            }
            ((result - self.nearest) / self.ulp(24, f32::from_bits(1).into())).abs()
        })
    }

    /// The spacing of floats with `precision` bits at the true result.
    fn ulp(&self, precision: u32, least: f64) -> f64 {
        let rounded_outwards = self.excess * self.nearest.signum() < 0.0;
        let bits = self
            .nearest
            .abs()
            .to_bits()
            .saturating_sub(rounded_outwards.into());
        let binade = f64::from_bits(bits >> 52 << 52);
        (binade / (1u64 << (precision - 1)) as f64).max(least)
    }
}

/// The cases of `reference.txt`, or of the file that `MATH_REFERENCE` names.
fn reference() -> Vec<Case> {
    let text = match env::var_os("MATH_REFERENCE") {
        Some(path) => fs::read_to_string(path).expect("MATH_REFERENCE names a readable file"),
        None => include_str!("reference.txt").to_owned(),
    };
    let float =
        |hex: &str| f64::from_bits(u64::from_str_radix(&format!("{hex:0<16}"), 16).unwrap());
    let mut function = None;
    let mut cases = Vec::new();
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        match line.split(' ').collect::<Vec<_>>().as_slice() {
            [name] => function = Function::from_name(name),
            [arguments @ .., nearest, excess] => cases.push(Case {
                function: function.expect("a function's name comes before its cases"),
                arguments: arguments.iter().map(|hex| float(hex)).collect(),
                nearest: float(nearest),
                excess: excess.parse::<f64>().unwrap() / 1000.0,
            }),
            [] => {}
        }
    }
    cases
}

#[track_caller]
fn assert_gives(function: Function, arguments: &[f64], expected: f64) {
    let result = function.evaluate_double(arguments);
    assert!(
        result.to_bits() == expected.to_bits() || (result.is_nan() && expected.is_nan()),
        "{function:?}{arguments:?} is {result:?}, not {expected:?}"
    );
}

#[track_caller]
fn assert_gives_single(function: Function, arguments: &[f32], expected: f32) {
    let result = function.evaluate_single(arguments);
    assert!(
        result.to_bits() == expected.to_bits() || (result.is_nan() && expected.is_nan()),
        "{function:?}{arguments:?} is {result:?} in f32, not {expected:?}"
    );
}

/// The error in ulp of `f32`, against the routine in `f64`. Special values must be the same.
fn single_error(function: Function, arguments: &[f32]) -> f64 {
    let widened = [0, arguments.len() - 1].map(|n| f64::from(arguments[n]));
    let exact = function.evaluate_double(&widened[..arguments.len()]);
    if exact == 0.0 || !(exact as f32).is_finite() {
        assert_gives_single(function, arguments, exact as f32);
        return 0.0;
    }
    let binade = f64::from_bits(exact.abs().to_bits() >> 52 << 52);
    let ulp = binade.max(f32::MIN_POSITIVE.into()) * f64::from(f32::EPSILON);
    (f64::from(function.evaluate_single(arguments)) - exact).abs() / ulp
}

/// Tests every `MATH_STRIDE`th `f32` bit pattern. For a function of two arguments, the second is
/// derived from a hash of the first.
#[test]
fn single_precision_is_within_its_bound_over_the_whole_range() {
    let stride = env::var("MATH_STRIDE").map_or(65_521, |text| text.parse().expect("a number"));
    for function in Function::ALL {
        let mut worst = 0.0_f64;
        for bits in (0..=u32::MAX).step_by(stride) {
            let (x, hash) = (f32::from_bits(bits), bits.wrapping_mul(0x9e37_79b9));
            let y = match function {
                Pow => hash as i32 as f32 * 2f32.powi(-31) * 105.0 / x.abs().ln(),
                _ => f32::from_bits(hash),
            };
            let arguments = &[x, y][..function.arity()];
            let error = single_error(function, arguments);
            assert!(
                error <= bound_f32(function),
                "{function:?}{arguments:?} is off by {error} ulp"
            );
            worst = worst.max(error);
        }
        println!("{:6} f32 {worst:.3}", function.name());
    }
}

#[test]
fn single_precision_has_the_same_special_values() {
    let (least, odd) = (f32::from_bits(1), 16_777_215.0);
    let magnitudes = [
        0.0,
        least,
        0.5,
        1.0,
        2.5,
        3.0,
        odd,
        f32::MAX,
        f32::INFINITY,
        f32::NAN,
    ];
    let values = magnitudes.map(|x| [x, -x]).concat();
    for function in Function::ALL {
        for (&x, &y) in itertools::iproduct!(&values, &values) {
            let error = single_error(function, &[x, y][..function.arity()]);
            assert!(
                error <= bound_f32(function),
                "{function:?}({x}, {y}) is off by {error} ulp"
            );
        }
    }
}

#[test]
fn single_precision_has_the_same_exact_results() {
    let mut power = f32::from_bits(1);
    for n in (-149_i16..=127).map(f32::from) {
        assert_gives_single(Exp2, &[n], power);
        assert_gives_single(Pow, &[2.0, n], power);
        assert_gives_single(Log2, &[power], n);
        power *= 2.0;
    }
    for n in -37_i16..=38 {
        assert_gives_single(Log10, &[format!("1e{n}").parse().unwrap()], n.into());
    }
    for base in 2..1000_u32 {
        let x = base as f32;
        let powers = (1..).map_while(|n| Some((n, base.checked_pow(n)?)));
        for (n, power) in powers.take_while(|&(_, power)| power < 1 << 24) {
            assert_gives_single(Pow, &[x, n as f32], power as f32);
            if n == 3 {
                assert_gives_single(Cbrt, &[power as f32], x);
            }
        }
        assert_gives_single(Pow, &[x * x, 0.5], x);
    }
    for x in (0..=u32::MAX).step_by(65_521).map(f32::from_bits) {
        assert_gives_single(Pow, &[x, 1.0], x);
    }
}

#[test]
fn errors_are_within_bounds() {
    let cases = reference();
    for function in Function::ALL {
        let mut worst = [0.0_f64; 2];
        for case in cases.iter().filter(|case| case.function == function) {
            let (double, single) = (case.error_f64(), case.error_f32().unwrap_or(0.0));
            assert!(
                double <= BOUND_F64 && single <= bound_f32(function),
                "{function:?}{:?} is off by {double} ulp in f64 and {single} in f32",
                case.arguments
            );
            if matches!(function, Mod | Fmod) {
                assert_gives(function, &case.arguments, case.nearest);
            }
            worst = [worst[0].max(double), worst[1].max(single)];
        }
        assert!(cases.iter().any(|case| case.function == function));
        println!(
            "{:6} f64 {:.3}  f32 {:.3}",
            function.name(),
            worst[0],
            worst[1]
        );
    }
}

#[test]
fn zeros_and_infinities() {
    // The results at -∞, -0, +0 and +∞.
    let table = [
        (Exp, [0.0, 1.0, 1.0, INF]),
        (Exp2, [0.0, 1.0, 1.0, INF]),
        (Expm1, [-1.0, -0.0, 0.0, INF]),
        (Log, [NAN, -INF, -INF, INF]),
        (Log2, [NAN, -INF, -INF, INF]),
        (Log10, [NAN, -INF, -INF, INF]),
        (Log1p, [NAN, -0.0, 0.0, INF]),
        (Sin, [NAN, -0.0, 0.0, NAN]),
        (Cos, [NAN, 1.0, 1.0, NAN]),
        (Tan, [NAN, -0.0, 0.0, NAN]),
        (Asin, [NAN, -0.0, 0.0, NAN]),
        (Acos, [NAN, FRAC_PI_2, FRAC_PI_2, NAN]),
        (Atan, [-FRAC_PI_2, -0.0, 0.0, FRAC_PI_2]),
        (Sinh, [-INF, -0.0, 0.0, INF]),
        (Cosh, [INF, 1.0, 1.0, INF]),
        (Tanh, [-1.0, -0.0, 0.0, 1.0]),
        (Asinh, [-INF, -0.0, 0.0, INF]),
        (Acosh, [NAN, NAN, NAN, INF]),
        (Atanh, [NAN, -0.0, 0.0, NAN]),
        (Cbrt, [-INF, -0.0, 0.0, INF]),
        (Erf, [-1.0, -0.0, 0.0, 1.0]),
        (Erfc, [2.0, 1.0, 1.0, 0.0]),
        (Gamma, [NAN, -INF, INF, INF]),
    ];
    for (function, results) in table {
        for (x, expected) in [-INF, -0.0, 0.0, INF].into_iter().zip(results) {
            assert_gives(function, &[x], expected);
        }
    }
}

#[test]
fn poles_and_ends_of_domains() {
    let above_one = 1.0_f64.next_up();
    let table = [
        (Log, 1.0, 0.0),
        (Log, -LEAST, NAN),
        (Log2, -1.0, NAN),
        (Log10, -1.0, NAN),
        (Log1p, -1.0, -INF),
        (Log1p, -above_one, NAN),
        (Asin, -1.0, -FRAC_PI_2),
        (Asin, above_one, NAN),
        (Acos, 1.0, 0.0),
        (Acos, -1.0, PI),
        (Acos, -above_one, NAN),
        (Atan, 1.0, FRAC_PI_4),
        (Acosh, 1.0, 0.0),
        (Acosh, 1.0_f64.next_down(), NAN),
        (Acosh, f64::MIN, NAN),
        (Atanh, 1.0, INF),
        (Atanh, -1.0, -INF),
        (Atanh, above_one, NAN),
        (Gamma, -1.0, NAN),
        (Gamma, -1e300, NAN),
        (Gamma, -200.5, -0.0),
        (Gamma, -201.5, 0.0),
        (Gamma, -4503599627370494.5, -0.0),
    ];
    for (function, x, expected) in table {
        assert_gives(function, &[x], expected);
    }
}

#[test]
fn every_nan_passes() {
    // Targets differ in the sign and payload of the NaNs that they make.
    for bits in [0x7ff8 << 48, 0xfff8 << 48, (0x7ff0 << 48) + 1, u64::MAX] {
        let nan = f64::from_bits(bits);
        for function in Function::ALL {
            assert_gives(function, &[nan, nan][..function.arity()], NAN);
            if function.arity() == 2 {
                for other in [-INF, -3.0, -1.0, LEAST, 0.5, 2.0, INF] {
                    assert_gives(function, &[nan, other], NAN);
                    assert_gives(function, &[other, nan], NAN);
                }
            }
        }
        assert_gives(Pow, &[nan, 0.0], 1.0);
        assert_gives(Pow, &[1.0, nan], 1.0);
    }
}

/// Annex F fixes these results, so the host's library is a fair reference.
#[test]
fn special_pairs_match_the_host() {
    let odd = 9007199254740991.0;
    let magnitudes = [
        0.0,
        LEAST,
        0.5,
        1.0,
        2.0,
        2.5,
        3.0,
        odd,
        odd + 1.0,
        f64::MAX,
        INF,
        NAN,
    ];
    let values = magnitudes.map(|x| [x, -x]).concat();
    let special = |x: f64| x == 0.0 || !x.is_finite();
    for &x in &values {
        for &y in &values {
            if special(x) || special(y) || special(x.powf(y)) || x.abs() == 1.0 {
                assert_gives(Pow, &[x, y], x.powf(y));
            }
            if special(x) || special(y) {
                assert_gives(Atan2, &[x, y], x.atan2(y));
            }
            let remainder = x % y;
            assert_gives(Fmod, &[x, y], remainder);
            let python = match remainder {
                0.0 => 0.0_f64.copysign(y),
                _ if (remainder < 0.0) != (y < 0.0) => remainder + y,
                _ => remainder,
            };
            assert_gives(Mod, &[x, y], python);
        }
    }
}

#[test]
fn powers_of_two_and_ten_are_exact() {
    let mut power = LEAST;
    for n in (-1074..=1023).map(f64::from) {
        assert_gives(Exp2, &[n], power);
        assert_gives(Pow, &[2.0, n], power);
        assert_gives(Log2, &[power], n);
        power *= 2.0;
    }
    for n in -307..=308 {
        let power = format!("1e{n}").parse().unwrap();
        assert_gives(Log10, &[power], n.into());
    }
}

#[test]
fn integer_results_are_exact() {
    for base in 2..1000_u64 {
        let x = base as f64;
        let powers = (1..).map_while(|n| Some((n, base.checked_pow(n)?)));
        for (n, power) in powers.take_while(|&(_, power)| power < 1 << 53) {
            assert_gives(Pow, &[x, n.into()], power as f64);
        }
        assert_gives(Pow, &[-x, 3.0], -x * x * x);
        assert_gives(Pow, &[x * x, 0.5], x);
        assert_gives(Cbrt, &[-x * x * x], -x);
    }
    let mut factorial = 1.0;
    for n in (1..=23).map(f64::from) {
        assert_gives(Gamma, &[n], factorial);
        factorial *= n;
    }
}

#[test]
fn first_powers_are_exact() {
    for x in reference().iter().map(|case| case.arguments[0]) {
        assert_gives(Pow, &[x, 1.0], x);
    }
}

#[test]
fn names_round_trip() {
    for function in Function::ALL {
        assert_eq!(Function::from_name(function.name()), Some(function));
    }
    assert_eq!(Function::from_name("sqrt"), None);
}
