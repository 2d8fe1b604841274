//! Scalars whose operators emit IR, so that routines read as formulas.

use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Neg, Shl, Shr, Sub};

use halocline_core::element::Scalar;
use halocline_dialects::ir::{
    Builder, Comparison, Value,
    ops::{arith, math},
};

/// A scalar value, with the builder that emits operations on it. Integers wrap, and `>>` is a
/// logical shift.
#[derive(Clone, Copy)]
pub(super) struct Number<'a> {
    pub at: Builder<'a>,
    pub value: Value<'a>,
}

/// The right side of an operator: a number, or a constant that takes the type of the left side.
pub(super) trait Operand<'a>: Copy {
    fn beside(self, left: Number<'a>) -> Value<'a>;
}

impl<'a> Operand<'a> for Number<'a> {
    fn beside(self, _: Number<'a>) -> Value<'a> {
        self.value
    }
}

impl<'a> Operand<'a> for i64 {
    fn beside(self, left: Number<'a>) -> Value<'a> {
        left.at.integer(self, left.scalar())
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, left: Number<'a>) -> Value<'a> {
        left.at.float(self, left.scalar())
    }
}

impl<'a> Number<'a> {
    pub fn new(at: Builder<'a>, value: Value<'a>) -> Self {
        Self { at, value }
    }

    pub fn scalar(self) -> Scalar {
        self.value.ty().as_scalar().expect("it is a scalar")
    }

    /// A constant of the same type as this number.
    pub fn like(self, constant: impl Operand<'a>) -> Self {
        self.with(constant.beside(self))
    }

    fn with(self, value: Value<'a>) -> Self {
        Self { value, ..self }
    }

    /// Applies the unary operation `name`.
    pub fn map(self, name: &str) -> Self {
        self.with(self.at.compute(name, &[self.value]))
    }

    /// Applies the binary operation `name` to this number and `other`.
    pub fn zip(self, name: &str, other: impl Operand<'a>) -> Self {
        self.with(self.at.compute(name, &[self.value, other.beside(self)]))
    }

    /// Converts to `scalar` with the operation `name`.
    pub fn to(self, name: &str, scalar: Scalar) -> Self {
        self.with(self.at.convert(name, self.value, scalar))
    }

    /// Reinterprets a float as the integer of the same width, or an integer as the float.
    pub fn bitcast(self) -> Self {
        let scalar = match self.scalar() {
            Scalar::F32 => Scalar::I32,
            Scalar::F64 => Scalar::I64,
            Scalar::I32 => Scalar::F32,
            _ => Scalar::F64,
        };
        self.to(arith::BITCAST, scalar)
    }

    pub fn abs(self) -> Self {
        self.map(math::ABSF)
    }

    /// This float with the sign of another.
    pub fn signed_like(self, other: Self) -> Self {
        let sign = -1 << (self.scalar().bits() - 1);
        (self.bitcast() & !sign | other.bitcast() & sign).bitcast()
    }

    pub fn compare(self, comparison: Comparison, other: impl Operand<'a>) -> Self {
        self.with(self.at.compare(comparison, self.value, other.beside(self)))
    }

    pub fn equals(self, other: impl Operand<'a>) -> Self {
        self.compare(Comparison::Eq, other)
    }

    pub fn differs(self, other: impl Operand<'a>) -> Self {
        self.compare(Comparison::Ne, other)
    }

    pub fn less(self, other: impl Operand<'a>) -> Self {
        self.compare(Comparison::Lt, other)
    }

    pub fn greater(self, other: impl Operand<'a>) -> Self {
        self.compare(Comparison::Gt, other)
    }

    /// An unsigned less-than comparison.
    pub fn below(self, other: Self) -> Self {
        self.with(self.at.unsigned_less(self.value, other.value))
    }

    /// Selects `then` if this boolean is true, and `otherwise` if not.
    pub fn select(self, then: Self, otherwise: impl Operand<'a>) -> Self {
        self.with(
            self.at
                .select(self.value, then.value, otherwise.beside(then)),
        )
    }

    /// Converts this boolean to 1 or 0, in the integer type of `like`.
    pub fn count(self, like: Self) -> Self {
        self.to(arith::EXTUI, like.scalar())
    }
}

macro_rules! operators {
    ($($operator:ident::$method:ident => $integer:expr, $float:expr;)*) => {$(
        impl<'a, Right: Operand<'a>> $operator<Right> for Number<'a> {
            type Output = Self;
            fn $method(self, right: Right) -> Self {
                self.zip(if self.scalar().is_float() { $float } else { $integer }, right)
            }
        }
    )*};
    ($($operator:ident::$method:ident => $name:expr;)*) => {
        operators!($($operator::$method => $name, $name;)*);
    };
}

operators! {
    Add::add => arith::ADDI, arith::ADDF;
    Sub::sub => arith::SUBI, arith::SUBF;
    Mul::mul => arith::MULI, arith::MULF;
}

operators! {
    BitAnd::bitand => arith::ANDI;
    BitOr::bitor => arith::ORI;
    BitXor::bitxor => arith::XORI;
    Shl::shl => arith::SHLI;
    Shr::shr => arith::SHRUI;
}

impl Neg for Number<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        match self.scalar().is_float() {
            true => self.map(arith::NEGF),
            false => self.like(0) - self,
        }
    }
}

pub(super) fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}
