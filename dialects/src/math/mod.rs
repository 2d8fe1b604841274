//! Elementary and special functions that give the same bits on every target.
//!
//! Each routine is written once, over the primitive operations of a [`Machine`]. [`Native`]
//! evaluates them on the host; another machine may emit them as IR. IEEE 754 or two's complement
//! arithmetic specifies each primitive's result exactly, so every machine gets the same answer.
//!
//! The routines are straight-line code, apart from the loop in the remainders and short branches
//! for rare arguments. They run the main path on any input, and then fix up the special values.

mod approximate;
mod coefficients;
mod cube_root;
mod error_function;
mod exponential;
mod function;
mod gamma;
mod hyperbolic;
mod inverse_trigonometric;
mod logarithm;
mod native;
mod power;
mod precision;
mod quarter_turns;
mod real;
mod remainder;
#[cfg(test)]
mod tests;
mod trigonometric;
mod value;
mod wide;

pub use self::function::Function;
pub use self::native::{Native, NativeSingle};
pub use self::precision::Precision;

/// The operations that the routines are made of.
///
/// Floating-point operations must round to nearest even, keep subnormals, and be neither fused nor
/// reassociated, whatever the mode of the code around them: the routines recover rounding errors
/// with expressions such as `(a - (a + b)) + b`. The sign and payload of a NaN are free.
pub trait Machine {
    /// An IEEE 754 number of the machine's [precision](Self::precision).
    type Float: Copy;
    /// A wrapping integer of the same width as [`Self::Float`].
    type Int: Copy;
    /// A truth value.
    type Bool: Copy;

    /// The precision of the machine's floats.
    fn precision(&self) -> Precision;
    /// The float nearest to a constant, which may be infinite or NaN.
    fn float(&self, value: f64) -> Self::Float;
    /// An integer constant, truncated to the width of [`Self::Int`].
    fn int(&self, value: i64) -> Self::Int;
    /// An operation on one float.
    fn unary(&self, op: UnaryOp, x: Self::Float) -> Self::Float;
    /// An operation on two floats.
    fn binary(&self, op: BinaryOp, a: Self::Float, b: Self::Float) -> Self::Float;
    /// The fused multiply-add `a * b + c`, with one rounding.
    ///
    /// No routine depends on the result when `a * b` overflows, or on bits of the operands, the
    /// product or the sum that lie below the smallest normal number. So a machine may flush
    /// subnormals here, or emulate the operation with sums and products.
    fn multiply_add(&self, a: Self::Float, b: Self::Float, c: Self::Float) -> Self::Float;
    /// An operation on two integers.
    fn integer(&self, op: IntegerOp, a: Self::Int, b: Self::Int) -> Self::Int;
    /// An ordered comparison: false if either side is NaN.
    fn compare(&self, op: Comparison, a: Self::Float, b: Self::Float) -> Self::Bool;
    /// The logical and of two conditions.
    fn and(&self, a: Self::Bool, b: Self::Bool) -> Self::Bool;
    /// The logical or of two conditions.
    fn or(&self, a: Self::Bool, b: Self::Bool) -> Self::Bool;
    /// Selects one of two floats. Every bit must be preserved, even of a NaN, since the value may
    /// be a bitcast integer.
    fn select(
        &self,
        condition: Self::Bool,
        then: Self::Float,
        otherwise: Self::Float,
    ) -> Self::Float;
    /// The bits of a float, as an integer.
    fn float_to_bits(&self, x: Self::Float) -> Self::Int;
    /// The float with these bits.
    fn bits_to_float(&self, bits: Self::Int) -> Self::Float;

    /// Returns the results of `then` if `condition` holds, which is the likely case, and those of
    /// `otherwise` if not.
    ///
    /// Both sides are safe for any input, so a vector machine may run both and select.
    fn branch<const N: usize>(
        &self,
        condition: Self::Bool,
        then: impl FnOnce() -> [Self::Float; N],
        otherwise: impl FnOnce() -> [Self::Float; N],
    ) -> [Self::Float; N];

    /// Replaces `state` by `step(state)` while `condition(state)` holds, and returns the last one.
    fn repeat_while<const N: usize>(
        &self,
        state: [Self::Float; N],
        condition: impl Fn([Self::Float; N]) -> Self::Bool,
        step: impl Fn([Self::Float; N]) -> [Self::Float; N],
    ) -> [Self::Float; N];
}

/// The extra operations that [`Function::approximate`] needs. Unlike those of [`Machine`], their
/// results may differ between targets.
pub trait Estimator: Machine {
    /// An estimate of `exp`, `exp2`, `log`, `log2` or `log10` in single precision.
    fn estimate(&self, function: Function, x: Self::Float) -> Self::Float;
    /// `a / b` within 2 ulp, for a divisor near 1.
    fn quotient(&self, a: Self::Float, b: Self::Float) -> Self::Float;
    /// The value of `x`, if it is a constant.
    fn known(&self, x: Self::Float) -> Option<f64>;
}

/// An operation of [`Machine::unary`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    /// Flips the sign bit.
    Neg,
    /// Clears the sign bit.
    Abs,
    /// The correctly rounded square root.
    Sqrt,
    /// The nearest integer, with ties to even.
    RoundEven,
}

/// An operation of [`Machine::binary`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a * b`.
    Mul,
    /// `a / b`, correctly rounded.
    Div,
    /// The magnitude of `a` with the sign of `b`.
    CopySign,
}

/// An operation of [`Machine::integer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IntegerOp {
    /// `a + b`, wrapping.
    Add,
    /// `a - b`, wrapping.
    Sub,
    /// `a * b`, wrapping.
    Mul,
    /// The bitwise and, `a & b`.
    And,
    /// `a << b`. The count is always less than the width.
    ShiftLeft,
    /// `a >> b`, filling with zeros. The count is always less than the width.
    ShiftRightLogical,
}

/// A predicate of [`Machine::compare`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    /// `a == b`.
    Equal,
    /// `a < b`.
    Less,
    /// `a <= b`.
    LessOrEqual,
}
