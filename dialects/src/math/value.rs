//! Wrappers that pair a value with its [`Machine`], so that routines can use Rust's operators.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Shl, Shr, Sub};

use super::{BinaryOp, Comparison, IntegerOp, Machine, UnaryOp};

macro_rules! wrapper {
    ($(#[$doc:meta])* $name:ident, $raw:ident) => {
        $(#[$doc])*
        pub struct $name<'m, M: Machine> {
            /// The machine that the value lives on.
            pub machine: &'m M,
            /// The machine's own representation of the value.
            pub raw: M::$raw,
        }

        impl<'m, M: Machine> $name<'m, M> {
            /// Wraps a value of `machine`.
            pub fn new(machine: &'m M, raw: M::$raw) -> Self {
                Self { machine, raw }
            }
        }

        // Deriving these would ask for `M: Copy`.
        impl<M: Machine> Copy for $name<'_, M> {}
        impl<M: Machine> Clone for $name<'_, M> {
            fn clone(&self) -> Self {
                *self
            }
        }
    };
}

wrapper! {
    /// A float of the machine's precision.
    Real, Float
}
wrapper! {
    /// A wrapping integer of the same width as a [`Real`]. `>>` is a logical shift.
    Integer, Int
}
wrapper! {
    /// A truth value.
    Condition, Bool
}

/// A [`Real`], or an `f64` that becomes a constant.
pub trait Operand<M: Machine>: Copy {
    /// Converts the operand to a float of `machine`.
    fn on(self, machine: &M) -> M::Float;
}

impl<M: Machine> Operand<M> for Real<'_, M> {
    fn on(self, _: &M) -> M::Float {
        self.raw
    }
}

impl<M: Machine> Operand<M> for f64 {
    fn on(self, machine: &M) -> M::Float {
        machine.float(self)
    }
}

impl<'m, M: Machine> Real<'m, M> {
    /// A constant on the same machine.
    pub fn constant(self, value: f64) -> Self {
        Self::new(self.machine, self.machine.float(value))
    }

    /// `self * factor + addend`, with one rounding. See [`Machine::multiply_add`].
    pub fn mul_add(self, factor: impl Operand<M>, addend: impl Operand<M>) -> Self {
        let machine = self.machine;
        let sum = machine.multiply_add(self.raw, factor.on(machine), addend.on(machine));
        Self::new(machine, sum)
    }

    /// The magnitude.
    pub fn abs(self) -> Self {
        self.unary(UnaryOp::Abs)
    }

    /// The square root.
    pub fn sqrt(self) -> Self {
        self.unary(UnaryOp::Sqrt)
    }

    /// The nearest integer, with ties to even.
    pub fn round(self) -> Self {
        self.unary(UnaryOp::RoundEven)
    }

    /// This magnitude with the sign of `sign`.
    pub fn copysign(self, sign: Self) -> Self {
        self.binary(BinaryOp::CopySign, self, sign)
    }

    /// `self == other`.
    pub fn equals(self, other: impl Operand<M>) -> Condition<'m, M> {
        self.compare(Comparison::Equal, self, other)
    }

    /// `self < other`.
    pub fn lt(self, other: impl Operand<M>) -> Condition<'m, M> {
        self.compare(Comparison::Less, self, other)
    }

    /// `self <= other`.
    pub fn le(self, other: impl Operand<M>) -> Condition<'m, M> {
        self.compare(Comparison::LessOrEqual, self, other)
    }

    /// `self > other`.
    pub fn gt(self, other: impl Operand<M>) -> Condition<'m, M> {
        self.compare(Comparison::Less, other, self)
    }

    /// `self >= other`.
    pub fn ge(self, other: impl Operand<M>) -> Condition<'m, M> {
        self.compare(Comparison::LessOrEqual, other, self)
    }

    /// The bits, as an integer.
    pub fn bits(self) -> Integer<'m, M> {
        Integer::new(self.machine, self.machine.float_to_bits(self.raw))
    }

    fn unary(self, op: UnaryOp) -> Self {
        Self::new(self.machine, self.machine.unary(op, self.raw))
    }

    fn binary(self, op: BinaryOp, a: impl Operand<M>, b: impl Operand<M>) -> Self {
        let machine = self.machine;
        Self::new(machine, machine.binary(op, a.on(machine), b.on(machine)))
    }

    fn compare(self, op: Comparison, a: impl Operand<M>, b: impl Operand<M>) -> Condition<'m, M> {
        let machine = self.machine;
        Condition::new(machine, machine.compare(op, a.on(machine), b.on(machine)))
    }
}

impl<M: Machine> Neg for Real<'_, M> {
    type Output = Self;
    fn neg(self) -> Self {
        self.unary(UnaryOp::Neg)
    }
}

macro_rules! real_operators {
    ($($operator:ident $method:ident),+) => {$(
        impl<M: Machine, T: Operand<M>> $operator<T> for Real<'_, M> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.binary(BinaryOp::$operator, self, other)
            }
        }

        impl<'m, M: Machine> $operator<Real<'m, M>> for f64 {
            type Output = Real<'m, M>;
            fn $method(self, other: Real<'m, M>) -> Real<'m, M> {
                other.binary(BinaryOp::$operator, self, other)
            }
        }
    )+};
}

real_operators!(Add add, Sub sub, Mul mul, Div div);

impl<'m, M: Machine> Integer<'m, M> {
    /// The float with these bits.
    pub fn reinterpret(self) -> Real<'m, M> {
        Real::new(self.machine, self.machine.bits_to_float(self.raw))
    }
}

macro_rules! integer_operators {
    ($($operator:ident $method:ident $op:ident),+) => {$(
        impl<M: Machine> $operator for Integer<'_, M> {
            type Output = Self;
            fn $method(self, other: Self) -> Self {
                Self::new(self.machine, self.machine.integer(IntegerOp::$op, self.raw, other.raw))
            }
        }

        impl<M: Machine> $operator<i64> for Integer<'_, M> {
            type Output = Self;
            fn $method(self, other: i64) -> Self {
                self.$method(Self::new(self.machine, self.machine.int(other)))
            }
        }
    )+};
}

integer_operators!(
    Add add Add, Sub sub Sub, Mul mul Mul, BitAnd bitand And,
    Shl shl ShiftLeft, Shr shr ShiftRightLogical
);

impl<'m, M: Machine> Condition<'m, M> {
    /// `then` where this holds, else `otherwise`.
    pub fn select(self, then: impl Operand<M>, otherwise: impl Operand<M>) -> Real<'m, M> {
        let machine = self.machine;
        let chosen = machine.select(self.raw, then.on(machine), otherwise.on(machine));
        Real::new(machine, chosen)
    }

    /// Runs `then` if this condition holds, and `otherwise` if not. See [`Machine::branch`].
    pub fn branch<const N: usize>(
        self,
        then: impl FnOnce() -> [Real<'m, M>; N],
        otherwise: impl FnOnce() -> [Real<'m, M>; N],
    ) -> [Real<'m, M>; N] {
        let results = self
            .machine
            .branch(self.raw, || unwrap(then()), || unwrap(otherwise()));
        results.map(|raw| Real::new(self.machine, raw))
    }
}

impl<M: Machine> BitAnd for Condition<'_, M> {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self::new(self.machine, self.machine.and(self.raw, other.raw))
    }
}

impl<M: Machine> BitOr for Condition<'_, M> {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self::new(self.machine, self.machine.or(self.raw, other.raw))
    }
}

/// Replaces `state` by `step(state)` while `condition` holds. See [`Machine::repeat_while`].
pub fn repeat_while<'m, M: Machine, const N: usize>(
    state: [Real<'m, M>; N],
    condition: impl Fn([Real<'m, M>; N]) -> Condition<'m, M>,
    step: impl Fn([Real<'m, M>; N]) -> [Real<'m, M>; N],
) -> [Real<'m, M>; N] {
    let machine = state[0].machine;
    let wrap = |state: [M::Float; N]| state.map(|raw| Real::new(machine, raw));
    wrap(machine.repeat_while(
        unwrap(state),
        |state| condition(wrap(state)).raw,
        |state| unwrap(step(wrap(state))),
    ))
}

fn unwrap<M: Machine, const N: usize>(values: [Real<M>; N]) -> [M::Float; N] {
    values.map(|value| value.raw)
}
