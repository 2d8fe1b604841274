//! The maths routines: the same bits on every target, and the error bounds of fast mode.

use halocline_dialects::math::Function;
use itertools::{Itertools, iproduct, izip};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use crate::support::{Field, Trial, halocline, targets};

const INF: f64 = f64::INFINITY;

/// A program with the inputs `x` and `y` that stores its formulas in the outputs `r0`, `r1`, ...
fn program(formulas: &[impl AsRef<str>]) -> String {
    let outputs = (0..formulas.len()).map(|n| format!(", out r{n}")).join("");
    let statements = formulas.iter().enumerate();
    let body = statements.map(|(n, formula)| format!("r{n} = {}\n", formula.as_ref()));
    format!("stencil f(in x, in y{outputs}) {{\n{}}}", { body }.join(""))
}

/// An error bound of fast mode: the formula in `x` and `y`, its reference value `r(x, y)`, and the
/// absolute error allowed as a function of `(x, y, r)`, in units of the type's epsilon.
type Bound = (&'static str, fn(f64, f64) -> f64, fn(f64, f64, f64) -> f64);

const OF_LOGARITHM: fn(f64, f64, f64) -> f64 = |_, _, r| 4.0 * (1.0 + r.abs());

fn of_power(x: f64, y: f64, r: f64) -> f64 {
    (2.0 + y.abs() * (2.0 + 4.0 * x.abs().ln().abs())) * r.abs()
}

/// The error bounds that `docs/reference/maths.md` promises for fast mode.
const BOUNDS: [Bound; 9] = [
    ("x / y", |x, y| x / y, |_, _, r| 2.0 * r.abs()),
    ("sqrt(x)", |x, _| x.sqrt(), |_, _, r| 2.0 * r),
    ("exp(y)", |_, y| y.exp(), |_, y, r| (2.0 + y.abs()) * r),
    ("exp2(y)", |_, y| y.exp2(), |_, y, r| (2.0 + y.abs()) * r),
    ("log(x)", |x, _| x.ln(), OF_LOGARITHM),
    ("log2(x)", |x, _| x.log2(), OF_LOGARITHM),
    ("log10(x)", |x, _| x.log10(), OF_LOGARITHM),
    ("pow(x, y)", f64::powf, of_power),
    (
        "pow(abs(x), -0.375)",
        |x, _| x.abs().powf(-0.375),
        |_, _, r| (2.0 + 32.0 * 0.375) * r,
    ),
];

macro_rules! in_precision {
    ($float:ident, $module:ident) => {
        #[allow(clippy::unnecessary_cast, reason = "the other precision needs it")]
        mod $module {
            use super::*;

            fn trial(formulas: &[impl AsRef<str>], pairs: &[[$float; 2]]) -> Trial {
                let column = |n: usize| Field::from_fn([pairs.len(), 1, 1], |[i, ..]| pairs[i][n]);
                let trial = Trial::new(&program(formulas));
                let trial = trial.input("x", &column(0)).input("y", &column(1));
                trial.flags(&["--precision", stringify!($float)])
            }

            /// Covers subnormals and extremes, where targets could differ: one without fused
            /// multiply-add emulates it, and one that has it may flush subnormals to zero.
            #[test]
            fn agree_to_the_bit_over_the_whole_range() {
                let (tiny, huge) = ($float::MIN_POSITIVE, $float::MAX);
                let ends = [0.0, tiny / 5.0, tiny, 1.0, 3.0, huge / 2.0, huge];
                let ends = ends.into_iter().chain([INF as $float, $float::NAN]);
                let ends = ends.flat_map(|end| [end, end.next_down(), -end]);
                let mut pairs = iproduct!(ends.clone(), ends)
                    .map(<[_; 2]>::from)
                    .collect_vec();
                let mut random = Pcg64::seed_from_u64(1);
                let mut draw = || match random.random_range(0..5) {
                    0 => $float::from_bits(random.random()),
                    1 => random.random_range(-1.1..1.1) * huge.ln(),
                    2 => 1.0 + random.random_range(-1.0 as $float..1.0).powi(15),
                    3 => random.random_range(-1.0 as $float..1.0).powi(31),
                    _ => random.random_range(-4.0..4.0),
                };
                pairs.extend((0..4000).map(|_| [draw(), draw()]));

                let call =
                    |f: Function| format!("{}({})", f.name(), ["x", "y"][..f.arity()].join(", "));
                // Use three functions per program: a software Vulkan device compiles several small
                // programs much faster than one large one.
                for formulas in Function::ALL.map(call).chunks(3) {
                    let trial = trial(formulas, &pairs).run();
                    for ((n, formula), target) in iproduct!(formulas.iter().enumerate(), targets())
                    {
                        let result = |target| trial.output::<$float>(target, &format!("r{n}"));
                        let context = format!("{formula} on {target}");
                        result(target).assert_same(&result(targets()[0]), &context);
                    }
                }
            }

            #[test]
            fn approximations_keep_their_bounds_and_special_values() {
                let special = [0.0, 1.0, 2.5, 3.0, -3.0, INF, f64::NAN].map(|x| x as $float);
                let mut pairs = iproduct!(special, special)
                    .map(<[_; 2]>::from)
                    .collect_vec();
                let mut random = Pcg64::seed_from_u64(1);
                pairs.extend((0..4000).map(|n| {
                    let reach: $float = [0.01, 1.0, 20.0][n % 3];
                    let x = random.random_range(-reach..reach).exp2();
                    [x, random.random_range(-80.0..80.0) / reach.max(1.0)]
                }));
                let trial = trial(&BOUNDS.map(|(formula, ..)| formula), &pairs);
                let trial = trial.flags(&["--math", "fast"]).run();
                for (target, (n, bound)) in iproduct!(targets(), BOUNDS.into_iter().enumerate()) {
                    let (formula, exact, allowed) = bound;
                    let found = trial.output::<$float>(target, &format!("r{n}"));
                    for (found, &[x, y]) in izip!(found.values, &pairs) {
                        let [found, x, y] = [found, x, y].map(|each| each as f64);
                        let expected = exact(x, y);
                        let allowed = allowed(x, y, expected) * $float::EPSILON as f64;
                        assert!(
                            found == expected
                                || found.is_nan() && expected.is_nan()
                                || allowed.is_finite() && (found - expected).abs() <= allowed,
                            "{formula} of {x:e}, {y:e} is {found:e} on {target}, not {expected:e}"
                        );
                    }
                }
            }
        }
    };
}
in_precision!(f32, single);
in_precision!(f64, double);

fn ptx(formula: &str, flags: &str) -> String {
    let command = format!("compile - --emit=ptx --target=cuda --domain=1x1x1 {flags}");
    halocline(&command.split(' ').collect_vec(), &program(&[formula])).success()
}

#[test]
fn single_precision_routines_do_not_widen() {
    let ptx = ptx("pow(x, y) + exp(x) + log(y) + tanh(x)", "--precision=f32");
    assert!(ptx.contains("fma.rn.f32") && !ptx.contains(".f64"), "{ptx}");
}

#[test]
fn only_fast_mode_trusts_the_hardwares_estimates() {
    let formula = "exp(x) + log(x) / sqrt(y)";
    let strict = ptx(formula, "--precision=f32");
    let fast = ptx(formula, "--precision=f32 --math=fast");
    for estimate in [
        "ex2.approx",
        "lg2.approx",
        "sqrt.approx",
        "add.ftz",
        "fma.rn.ftz",
    ] {
        assert!(!strict.contains(estimate), "{strict}");
    }
    for estimate in ["ex2.approx", "lg2.approx", "sqrt.approx", "rcp.approx"] {
        assert!(fast.contains(estimate), "{fast}");
    }
    let wide = ptx("x / sqrt(y)", "--math=fast");
    for code in [fast, wide] {
        assert!(
            !["div.rn", "sqrt.rn"].iter().any(|slow| code.contains(slow)),
            "{code}"
        );
    }
}

#[test]
fn a_divisor_that_fast_mode_takes_for_zero_fails_its_guard() {
    let divisors = [f32::from_bits(1), f32::MIN_POSITIVE / 3.0, 0.0, 2.0];
    let field = Field::from_fn([4, 1, 1], |[i, ..]| divisors[i]);
    let trial = Trial::new(&program(&["if y > 0 then x / y else 1"]));
    let trial = trial.input("x", &field).input("y", &field);
    let trial = trial.flags(&["--precision=f32", "--math=fast"]).run();
    trial.expect("r0", &Field::from_fn([4, 1, 1], |_| 1.0_f32));
}
