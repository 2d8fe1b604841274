//! Expands `stencil.math` inline, by running its routine on a [`Machine`] that emits IR.
//!
//! An operation with fast-math flags gets the approximate routine. In `f32` that is built on
//! *estimates*: `math.exp2` and similar operations with the flag `afn`, which each target lowers in
//! its own way.
//!
//! Only cold code calls its routines as functions: on a large physics kernel that was slightly faster
//! in strict mode, but slower by more in fast mode.

use std::{array, cell::Cell};

use halocline_core::element::Scalar;
use halocline_dialects::{
    ir::{
        Attribute, Builder, Comparison, Op, OrDecline, Outcome, Pattern, Rewriter, Value,
        ops::{self, arith, scf, stencil},
        require,
    },
    math,
    math::{BinaryOp, Estimator, Function, IntegerOp, Machine, Precision, UnaryOp},
    stencil::Routine,
};
use itertools::Itertools;

use crate::transform::fast_math;

/// Marks a `math.fma` or `arith.divf` in a routine whose result does not matter near overflow or
/// underflow, so that a cheaper lowering may be used.
pub(crate) const IN_RANGE: &str = "stencil.in_range";

/// Marks an `scf.if` in a routine whose condition nearly always holds.
pub(crate) const LIKELY: &str = "stencil.likely";

/// Marks a `stencil.math` or an `arith.divf` that is left for `outline-gpu-cold-code`.
pub(super) const COLD: &str = "stencil.cold";

const ESTIMATE_FLAGS: &str = "#arith.fastmath<afn>";

/// The operations that can be estimates.
pub(crate) const ESTIMATES: [(&str, Function); 5] = [
    (ops::math::EXP, Function::Exp),
    (ops::math::EXP2, Function::Exp2),
    (ops::math::LOG, Function::Log),
    (ops::math::LOG2, Function::Log2),
    (ops::math::LOG10, Function::Log10),
];

pub fn patterns() -> [Pattern; 1] {
    [Pattern::new(stencil::MATH, expand)]
}

/// Whether `op` is marked as [`COLD`].
pub(crate) fn is_cold(op: Op) -> bool {
    (op.is(stencil::MATH) || op.is(arith::DIVF)) && op.attribute(COLD).is_some()
}

/// Whether `op`, one of the [`ESTIMATES`], is an estimate: `f32`, with `afn` as its only flag.
pub(crate) fn is_estimate(op: Op) -> bool {
    let flags = op.context().parse_attribute(ESTIMATE_FLAGS);
    op.attribute(fast_math::ATTRIBUTE) == Some(flags)
        && op.result(0).ty().as_scalar() == Some(Scalar::F32)
}

/// Patterns that replace estimates with the exact routines, for targets without hardware estimates.
pub(crate) fn exact_estimates() -> [Pattern; 5] {
    ESTIMATES.map(|(name, function)| {
        Pattern::new(name, move |op, rewriter| {
            require(is_estimate(op), "it is no estimate")?;
            let emitter = Emitter::new(rewriter.before(op), Precision::Single);
            rewriter.replace(op, &[function.evaluate(&emitter, &op.operands())]);
            Ok(())
        })
    })
}

fn expand<'a>(op: Op<'a>, rewriter: &Rewriter<'a>) -> Outcome {
    let routine = Routine::of(op).or_decline("not a routine")?;
    require(!is_cold(op), "it becomes a call")?;
    rewriter.replace(op, &[emit(rewriter.before(op), routine, &op.operands())]);
    Ok(())
}

/// Builds the arithmetic of a routine on `operands`.
pub(crate) fn emit<'a>(
    builder: Builder<'a>,
    routine: Routine<'a>,
    operands: &[Value<'a>],
) -> Value<'a> {
    let (op, function) = (*routine, routine.function());
    let precision = match op.result(0).ty().as_scalar() {
        Some(Scalar::F32) => Precision::Single,
        _ => Precision::Double,
    };
    let emitter = Emitter::new(builder, function.working_precision(precision));
    let convert = |name, value, to| match emitter.precision == precision {
        true => value,
        false => builder.convert(name, value, to),
    };
    let arguments = (operands.iter())
        .map(|&x| convert(arith::EXTF, x, Scalar::F64))
        .collect_vec();
    let value = match fast_math::is_relaxed(op) {
        true => function.approximate(&emitter, &arguments),
        false => function.evaluate(&emitter, &arguments),
    };
    convert(arith::TRUNCF, value, Scalar::F32)
}

struct Emitter<'a> {
    place: Cell<Builder<'a>>,
    precision: Precision,
}

impl<'a> Emitter<'a> {
    fn new(builder: Builder<'a>, precision: Precision) -> Self {
        let place = Cell::new(builder);
        Self { place, precision }
    }

    fn builder(&self) -> Builder<'a> {
        self.place.get()
    }

    fn float_type(&self) -> Scalar {
        match self.precision {
            Precision::Single => Scalar::F32,
            Precision::Double => Scalar::F64,
        }
    }

    fn integer_type(&self) -> Scalar {
        match self.precision {
            Precision::Single => Scalar::I32,
            Precision::Double => Scalar::I64,
        }
    }

    /// Builds an operation on floats that carries the attribute `key`.
    fn marked(
        &self,
        name: &str,
        operands: &[Value<'a>],
        (key, mark): (&str, Attribute<'a>),
    ) -> Value<'a> {
        let op = self.builder().op(name).operands(operands);
        op.attribute(key, mark).value(operands[0].ty())
    }

    fn inside<T>(&self, builder: Builder<'a>, emit: impl FnOnce() -> T) -> T {
        let outer = self.place.replace(builder);
        let result = emit();
        self.place.set(outer);
        result
    }
}

impl<'a> Machine for Emitter<'a> {
    type Float = Value<'a>;
    type Int = Value<'a>;
    type Bool = Value<'a>;

    fn precision(&self) -> Precision {
        self.precision
    }

    fn float(&self, value: f64) -> Value<'a> {
        self.builder().float(value, self.float_type())
    }

    fn int(&self, value: i64) -> Value<'a> {
        let spare = 64 - self.integer_type().bits();
        self.builder()
            .integer(value << spare >> spare, self.integer_type())
    }

    fn unary(&self, op: UnaryOp, x: Value<'a>) -> Value<'a> {
        let name = match op {
            UnaryOp::Neg => arith::NEGF,
            UnaryOp::Abs => ops::math::ABSF,
            UnaryOp::Sqrt => ops::math::SQRT,
            UnaryOp::RoundEven => ops::math::ROUNDEVEN,
        };
        self.builder().compute(name, &[x])
    }

    fn binary(&self, op: BinaryOp, a: Value<'a>, b: Value<'a>) -> Value<'a> {
        let name = match op {
            BinaryOp::Add => arith::ADDF,
            BinaryOp::Sub => arith::SUBF,
            BinaryOp::Mul => arith::MULF,
            BinaryOp::Div => arith::DIVF,
            BinaryOp::CopySign => ops::math::COPYSIGN,
        };
        self.builder().compute(name, &[a, b])
    }

    fn multiply_add(&self, a: Value<'a>, b: Value<'a>, c: Value<'a>) -> Value<'a> {
        let mark = self.builder().context().unit();
        self.marked(ops::math::FMA, &[a, b, c], (IN_RANGE, mark))
    }

    fn integer(&self, op: IntegerOp, a: Value<'a>, b: Value<'a>) -> Value<'a> {
        let name = match op {
            IntegerOp::Add => arith::ADDI,
            IntegerOp::Sub => arith::SUBI,
            IntegerOp::Mul => arith::MULI,
            IntegerOp::And => arith::ANDI,
            IntegerOp::ShiftLeft => arith::SHLI,
            IntegerOp::ShiftRightLogical => arith::SHRUI,
        };
        self.builder().compute(name, &[a, b])
    }

    fn compare(&self, op: math::Comparison, a: Value<'a>, b: Value<'a>) -> Value<'a> {
        let comparison = match op {
            math::Comparison::Equal => Comparison::Eq,
            math::Comparison::Less => Comparison::Lt,
            math::Comparison::LessOrEqual => Comparison::Le,
        };
        self.builder().compare(comparison, a, b)
    }

    fn and(&self, a: Value<'a>, b: Value<'a>) -> Value<'a> {
        self.builder().compute(arith::ANDI, &[a, b])
    }

    fn or(&self, a: Value<'a>, b: Value<'a>) -> Value<'a> {
        self.builder().compute(arith::ORI, &[a, b])
    }

    fn select(&self, condition: Value<'a>, then: Value<'a>, otherwise: Value<'a>) -> Value<'a> {
        self.builder().select(condition, then, otherwise)
    }

    fn float_to_bits(&self, x: Value<'a>) -> Value<'a> {
        self.builder()
            .convert(arith::BITCAST, x, self.integer_type())
    }

    fn bits_to_float(&self, bits: Value<'a>) -> Value<'a> {
        self.builder()
            .convert(arith::BITCAST, bits, self.float_type())
    }

    fn branch<const N: usize>(
        &self,
        condition: Value<'a>,
        then: impl FnOnce() -> [Value<'a>; N],
        otherwise: impl FnOnce() -> [Value<'a>; N],
    ) -> [Value<'a>; N] {
        let builder = self.builder();
        let op = builder
            .op(scf::IF)
            .operands(&[condition])
            .results(&[builder.ty(self.float_type()); N])
            .attribute(LIKELY, builder.context().unit())
            .regions(2)
            .build();
        let [first, second] = [0, 1].map(|region| builder.add_block(op, region, &[]));
        first.scf_yield(&self.inside(first, then));
        second.scf_yield(&self.inside(second, otherwise));
        array::from_fn(|n| op.result(n))
    }

    fn repeat_while<const N: usize>(
        &self,
        state: [Value<'a>; N],
        condition: impl Fn([Value<'a>; N]) -> Value<'a>,
        step: impl Fn([Value<'a>; N]) -> [Value<'a>; N],
    ) -> [Value<'a>; N] {
        let (builder, types) = (self.builder(), state.map(Value::ty));
        let op = builder
            .op(scf::WHILE)
            .operands(&state)
            .results(&types)
            .regions(2)
            .build();
        let [test, body] = [0, 1].map(|region| builder.add_block(op, region, &types));
        let arguments = |place: Builder<'a>| array::from_fn(|n| place.block().argument(n));
        let goes_on = self.inside(test, || condition(arguments(test)));
        test.op(scf::CONDITION)
            .operands(&[goes_on])
            .operands(&arguments(test))
            .build();
        body.scf_yield(&self.inside(body, || step(arguments(body))));
        array::from_fn(|n| op.result(n))
    }
}

impl<'a> Estimator for Emitter<'a> {
    fn estimate(&self, function: Function, x: Value<'a>) -> Value<'a> {
        let flags = self.builder().context().parse_attribute(ESTIMATE_FLAGS);
        let estimate = ESTIMATES.iter().find(|each| each.1 == function);
        let (name, _) = estimate.expect("the routines ask only for these estimates");
        self.marked(name, &[x], (fast_math::ATTRIBUTE, flags))
    }

    fn quotient(&self, a: Value<'a>, b: Value<'a>) -> Value<'a> {
        let context = self.builder().context();
        let division = self.builder().op(arith::DIVF).operands(&[a, b]);
        division
            .attribute(fast_math::ATTRIBUTE, fast_math::flags(context))
            .attribute(IN_RANGE, context.unit())
            .value(a.ty())
    }

    fn known(&self, x: Value<'a>) -> Option<f64> {
        x.constant()?.as_float()
    }
}
