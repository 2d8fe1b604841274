//! The list of functions, with their names and routines.

use super::value::Real;
use super::{
    Estimator, Machine, Native, NativeSingle, Precision, approximate, cube_root, error_function,
    exponential, gamma, hyperbolic, inverse_trigonometric, logarithm, power, remainder,
    trigonometric,
};

macro_rules! functions {
    ($($(#[$doc:meta])* $variant:ident $name:literal => $file:ident::$routine:ident($($argument:ident),+),)+) => {
        /// A maths function that this module implements. Special values follow Annex F of C99.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Function {
            $($(#[$doc])* $variant,)+
        }

        impl Function {
            /// Every function.
            pub const ALL: [Self; [$($name),+].len()] = [$(Self::$variant),+];

            /// The function's name, in lower case.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }

            /// The function with this [name](Self::name), if there is one.
            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.into_iter().find(|function| function.name() == name)
            }

            /// How many arguments the function takes.
            pub fn arity(self) -> usize {
                match self {
                    $(Self::$variant => [$(stringify!($argument)),+].len(),)+
                }
            }

            /// Runs the function's routine on `machine`.
            ///
            /// # Panics
            ///
            /// If the number of arguments is not [`arity`](Self::arity), or if the machine's
            /// precision is not a [working precision](Self::working_precision) of the function.
            #[inline]
            pub fn evaluate<M: Machine>(self, machine: &M, arguments: &[M::Float]) -> M::Float {
                assert_eq!(self.working_precision(machine.precision()), machine.precision());
                match (self, arguments) {
                    $((Self::$variant, &[$($argument),+]) => {
                        $file::$routine($(Real::new(machine, $argument)),+).raw
                    })+
                    _ => panic!(
                        "`{}` takes {} argument(s), not {}",
                        self.name(),
                        self.arity(),
                        arguments.len()
                    ),
                }
            }
        }
    };
}

functions! {
    /// `x` to the power `y`.
    Pow "pow" => power::pow(x, y),
    /// e to the power `x`.
    Exp "exp" => exponential::exp(x),
    /// 2 to the power `x`.
    Exp2 "exp2" => exponential::exp2(x),
    /// `exp(x) - 1`, accurate near zero.
    Expm1 "expm1" => exponential::expm1(x),
    /// The natural logarithm.
    Log "log" => logarithm::log(x),
    /// The logarithm to base 2.
    Log2 "log2" => logarithm::log2(x),
    /// The logarithm to base 10.
    Log10 "log10" => logarithm::log10(x),
    /// `log(1 + x)`, accurate near zero.
    Log1p "log1p" => logarithm::log1p(x),
    /// The sine of an angle in radians.
    Sin "sin" => trigonometric::sin(x),
    /// The cosine of an angle in radians.
    Cos "cos" => trigonometric::cos(x),
    /// The tangent of an angle in radians.
    Tan "tan" => trigonometric::tan(x),
    /// The inverse sine, from -π/2 to π/2.
    Asin "asin" => inverse_trigonometric::asin(x),
    /// The inverse cosine, from 0 to π.
    Acos "acos" => inverse_trigonometric::acos(x),
    /// The inverse tangent, from -π/2 to π/2.
    Atan "atan" => inverse_trigonometric::atan(x),
    /// `atan2(y, x)`: the angle of the point `(x, y)`, from -π to π.
    Atan2 "atan2" => inverse_trigonometric::atan2(y, x),
    /// The hyperbolic sine.
    Sinh "sinh" => hyperbolic::sinh(x),
    /// The hyperbolic cosine.
    Cosh "cosh" => hyperbolic::cosh(x),
    /// The hyperbolic tangent.
    Tanh "tanh" => hyperbolic::tanh(x),
    /// The inverse hyperbolic sine.
    Asinh "asinh" => hyperbolic::asinh(x),
    /// The inverse hyperbolic cosine.
    Acosh "acosh" => hyperbolic::acosh(x),
    /// The inverse hyperbolic tangent.
    Atanh "atanh" => hyperbolic::atanh(x),
    /// The real cube root.
    Cbrt "cbrt" => cube_root::cbrt(x),
    /// The error function.
    Erf "erf" => error_function::erf(x),
    /// `1 - erf(x)`, accurate for large `x`.
    Erfc "erfc" => error_function::erfc(x),
    /// The gamma function, C's `tgamma`.
    Gamma "gamma" => gamma::gamma(x),
    /// The remainder of `x / y` with the sign of `y`, Python's `%`.
    Mod "mod" => remainder::modulo(x, y),
    /// The exact remainder of `x / y` with the sign of `x`, C's `fmod`.
    Fmod "fmod" => remainder::fmod(x, y),
}

impl Function {
    /// The precision in which the routine runs, given that of its `arguments`. If it is the higher
    /// of the two, the arguments are widened and the result is rounded back.
    pub fn working_precision(self, arguments: Precision) -> Precision {
        use Function::*;
        match self {
            Atan2 | Erf | Erfc | Gamma => Precision::Double,
            _ => arguments,
        }
    }

    /// Evaluates the function on the host, for `f64` arguments.
    pub fn evaluate_double(self, arguments: &[f64]) -> f64 {
        self.evaluate(&Native, arguments)
    }

    /// Evaluates the function on the host, for `f32` arguments.
    pub fn evaluate_single(self, arguments: &[f32]) -> f32 {
        if self.working_precision(Precision::Single) == Precision::Single {
            return self.evaluate(&NativeSingle, arguments);
        }
        let widened = [0, arguments.len() - 1].map(|n| f64::from(arguments[n]));
        self.evaluate_double(&widened[..arguments.len()]) as f32
    }

    /// Like [`evaluate`](Self::evaluate), but uses the faster, less accurate routine of
    /// `--math fast` if the function has one.
    pub fn approximate<M: Estimator>(self, machine: &M, arguments: &[M::Float]) -> M::Float {
        let reals: Vec<_> = arguments.iter().map(|&x| Real::new(machine, x)).collect();
        approximate::of(self, &reals).map_or_else(|| self.evaluate(machine, arguments), |x| x.raw)
    }
}
