//! The implementations of [`Machine`] that evaluate a routine directly on the host.

use super::{BinaryOp, Comparison, IntegerOp, Machine, Precision, UnaryOp};

/// The [`Machine`] that evaluates double-precision routines on the host, with `f64` and `i64`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Native;

/// The [`Machine`] that evaluates single-precision routines on the host, with `f32` and `i32`.
#[derive(Clone, Copy, Debug, Default)]
pub struct NativeSingle;

macro_rules! native {
    ($machine:ty, $precision:ident, $float:ident, $int:ty, $bits:ty) => {
        impl Machine for $machine {
            type Float = $float;
            type Int = $int;
            type Bool = bool;

            #[inline]
            fn precision(&self) -> Precision {
                Precision::$precision
            }

            #[inline]
            fn float(&self, value: f64) -> $float {
                value as $float
            }

            #[inline]
            fn int(&self, value: i64) -> $int {
                value as $int
            }

            #[inline]
            fn unary(&self, op: UnaryOp, x: $float) -> $float {
                match op {
                    UnaryOp::Neg => -x,
                    UnaryOp::Abs => x.abs(),
                    UnaryOp::Sqrt => x.sqrt(),
                    UnaryOp::RoundEven => x.round_ties_even(),
                }
            }

            #[inline]
            fn binary(&self, op: BinaryOp, a: $float, b: $float) -> $float {
                match op {
                    BinaryOp::Add => a + b,
                    BinaryOp::Sub => a - b,
                    BinaryOp::Mul => a * b,
                    BinaryOp::Div => a / b,
                    BinaryOp::CopySign => a.copysign(b),
                }
            }

            #[inline]
            fn multiply_add(&self, a: $float, b: $float, c: $float) -> $float {
                a.mul_add(b, c)
            }

            #[inline]
            fn integer(&self, op: IntegerOp, a: $int, b: $int) -> $int {
                match op {
                    IntegerOp::Add => a.wrapping_add(b),
                    IntegerOp::Sub => a.wrapping_sub(b),
                    IntegerOp::Mul => a.wrapping_mul(b),
                    IntegerOp::And => a & b,
                    IntegerOp::ShiftLeft => a << b,
                    IntegerOp::ShiftRightLogical => (a as $bits >> b) as $int,
                }
            }

            #[inline]
            fn compare(&self, op: Comparison, a: $float, b: $float) -> bool {
                match op {
                    Comparison::Equal => a == b,
                    Comparison::Less => a < b,
                    Comparison::LessOrEqual => a <= b,
                }
            }

            #[inline]
            fn and(&self, a: bool, b: bool) -> bool {
                a & b
            }

            #[inline]
            fn or(&self, a: bool, b: bool) -> bool {
                a | b
            }

            #[inline]
            fn select(&self, condition: bool, then: $float, otherwise: $float) -> $float {
                if condition { then } else { otherwise }
            }

            #[inline]
            fn float_to_bits(&self, x: $float) -> $int {
                x.to_bits() as $int
            }

            #[inline]
            fn bits_to_float(&self, bits: $int) -> $float {
                $float::from_bits(bits as $bits)
            }

            #[inline]
            fn branch<const N: usize>(
                &self,
                condition: bool,
                then: impl FnOnce() -> [$float; N],
                otherwise: impl FnOnce() -> [$float; N],
            ) -> [$float; N] {
                if condition { then() } else { otherwise() }
            }

            fn repeat_while<const N: usize>(
                &self,
                mut state: [$float; N],
                condition: impl Fn([$float; N]) -> bool,
                step: impl Fn([$float; N]) -> [$float; N],
            ) -> [$float; N] {
                while condition(state) {
                    state = step(state);
                }
                state
            }
        }
    };
}

native!(Native, Double, f64, i64, u64);
native!(NativeSingle, Single, f32, i32, u32);
