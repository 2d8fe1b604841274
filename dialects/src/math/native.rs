//! The machine that computes on the host.

use super::{BinaryOp, Comparison, IntegerOp, Machine, UnaryOp};

/// Carries out each operation at once, on `f64`, `i64` and `bool`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Native;

impl Machine for Native {
    type Float = f64;
    type Int = i64;
    type Bool = bool;

    #[inline]
    fn float(&self, value: f64) -> f64 {
        value
    }

    #[inline]
    fn int(&self, value: i64) -> i64 {
        value
    }

    #[inline]
    fn unary(&self, op: UnaryOp, x: f64) -> f64 {
        match op {
            UnaryOp::Neg => -x,
            UnaryOp::Abs => x.abs(),
            UnaryOp::Sqrt => x.sqrt(),
            UnaryOp::RoundEven => x.round_ties_even(),
        }
    }

    #[inline]
    fn binary(&self, op: BinaryOp, a: f64, b: f64) -> f64 {
        match op {
            BinaryOp::Add => a + b,
            BinaryOp::Sub => a - b,
            BinaryOp::Mul => a * b,
            BinaryOp::Div => a / b,
            BinaryOp::CopySign => a.copysign(b),
        }
    }

    #[inline]
    fn integer(&self, op: IntegerOp, a: i64, b: i64) -> i64 {
        match op {
            IntegerOp::Add => a.wrapping_add(b),
            IntegerOp::Sub => a.wrapping_sub(b),
            IntegerOp::Mul => a.wrapping_mul(b),
            IntegerOp::And => a & b,
            IntegerOp::ShiftLeft => a << b,
            IntegerOp::ShiftRightLogical => (a as u64 >> b) as i64,
        }
    }

    #[inline]
    fn compare(&self, op: Comparison, a: f64, b: f64) -> bool {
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
    fn select(&self, condition: bool, then: f64, otherwise: f64) -> f64 {
        if condition { then } else { otherwise }
    }

    #[inline]
    fn float_to_bits(&self, x: f64) -> i64 {
        x.to_bits() as i64
    }

    #[inline]
    fn bits_to_float(&self, bits: i64) -> f64 {
        f64::from_bits(bits as u64)
    }

    fn branch<const N: usize>(
        &self,
        condition: bool,
        then: impl FnOnce() -> [f64; N],
        otherwise: impl FnOnce() -> [f64; N],
    ) -> [f64; N] {
        if condition { then() } else { otherwise() }
    }

    fn repeat_while<const N: usize>(
        &self,
        mut state: [f64; N],
        condition: impl Fn([f64; N]) -> bool,
        step: impl Fn([f64; N]) -> [f64; N],
    ) -> [f64; N] {
        while condition(state) {
            state = step(state);
        }
        state
    }
}
