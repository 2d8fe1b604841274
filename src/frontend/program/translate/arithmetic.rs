//! The language's operations on numbers, as operations of `arith`, `math` and `stencil.math`.

use std::ops::Range;

use halocline_core::element::Scalar;
use halocline_dialects::{
    ir::{Builder, Comparison, Value},
    math,
};

use crate::frontend::program::{Number, Operation, raise};

pub fn constant(at: Builder<'_>, number: Number, element: Scalar) -> Value<'_> {
    match number {
        Number::Whole(value) => at.integer(value, element),
        Number::Real(value) => at.float(value, element),
    }
}

/// Clamps an `i64` to the half-open `range`.
pub fn clamp<'a>(at: Builder<'a>, value: Value<'a>, range: Range<i64>) -> Value<'a> {
    let [first, last] = [range.start, range.end - 1].map(|end| at.integer(end, Scalar::I64));
    at.compute(
        "arith.minsi",
        &[at.compute("arith.maxsi", &[value, first]), last],
    )
}

pub fn convert<'a>(at: Builder<'a>, value: Value<'a>, from: Scalar, to: Scalar) -> Value<'a> {
    let (widens, from_bool) = (to.bits() > from.bits(), from == Scalar::Bool);
    let name = match (from.is_float(), to.is_float()) {
        (true, true) if widens => "arith.extf",
        (true, true) => "arith.truncf",
        (true, false) => "arith.fptosi",
        (false, true) if from_bool => "arith.uitofp",
        (false, true) => "arith.sitofp",
        (false, false) if from_bool => "arith.extui",
        (false, false) if widens => "arith.extsi",
        (false, false) => "arith.trunci",
    };
    at.convert(name, value, to)
}

/// An operation on operands of the type `element`.
pub fn operate<'a>(
    at: Builder<'a>,
    operation: Operation,
    operands: &[Value<'a>],
    element: Scalar,
) -> Value<'a> {
    let (is_float, x) = (element.is_float(), operands[0]);
    let either = |float, integer| if is_float { float } else { integer };
    let whole = |value| at.integer(value, element);
    let test = |name| at.convert(name, x, Scalar::Bool);
    let name = match operation {
        Operation::Add => either("arith.addf", "arith.addi"),
        Operation::Subtract => either("arith.subf", "arith.subi"),
        Operation::Multiply => either("arith.mulf", "arith.muli"),
        Operation::Divide => "arith.divf",
        Operation::FloorDivide if is_float => {
            return at.compute("math.floor", &[at.compute("arith.divf", operands)]);
        }
        Operation::FloorDivide => "arith.floordivsi",
        Operation::Modulo if is_float => return at.routine(math::Function::Mod, operands),
        Operation::Modulo => return integer_modulo(at, x, operands[1], whole(0)),
        Operation::Negate if is_float => "arith.negf",
        Operation::Negate => return at.compute("arith.subi", &[whole(0), x]),
        Operation::Raise(exponent) => {
            let multiply = |a, b| operate(at, Operation::Multiply, &[a, b], element);
            return raise(x, exponent, whole(1), multiply);
        }
        Operation::Min => either("arith.minimumf", "arith.minsi"),
        Operation::Max => either("arith.maximumf", "arith.maxsi"),
        Operation::Abs => either("math.absf", "math.absi"),
        Operation::Sqrt => "math.sqrt",
        Operation::Floor => "math.floor",
        Operation::Ceil => "math.ceil",
        Operation::Trunc => "math.trunc",
        Operation::Round => "math.roundeven",
        Operation::RoundAway => "math.round",
        Operation::CopySign => "math.copysign",
        Operation::Fma => "math.fma",
        Operation::Routine(function) => return at.routine(function, operands),
        Operation::IsNan => return test("math.isnan"),
        Operation::IsInf => return test("math.isinf"),
        Operation::IsFinite => return test("math.isfinite"),
        Operation::Compare(comparison) => return at.compare(comparison, x, operands[1]),
        Operation::Not => return at.compute("arith.xori", &[x, whole(1)]),
        Operation::And => "arith.andi",
        Operation::Or => "arith.ori",
    };
    at.compute(name, operands)
}

/// The remainder with the sign of the divisor.
fn integer_modulo<'a>(at: Builder<'a>, x: Value<'a>, y: Value<'a>, zero: Value<'a>) -> Value<'a> {
    let divisor = y.constant().and_then(|value| value.as_integer());
    if let Some((divisor, scalar)) = divisor.zip(y.ty().as_scalar())
        && divisor > 0
        && divisor.count_ones() == 1
    {
        return at.compute("arith.andi", &[x, at.integer(divisor - 1, scalar)]);
    }
    let remainder = at.compute("arith.remsi", &[x, y]);
    let signs = at.compute("arith.xori", &[remainder, y]);
    let tests = [
        at.compare(Comparison::Ne, remainder, zero),
        at.compare(Comparison::Lt, signs, zero),
    ];
    let moved = at.compute("arith.addi", &[remainder, y]);
    at.select(at.compute("arith.andi", &tests), moved, remainder)
}
