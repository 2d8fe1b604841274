//! Expands `stencil.math` in place, by running its routine on a machine that emits IR.

use std::{array, cell::Cell};

use halocline_dialects::{
    ir::{Builder, Comparison, Op, OrDecline, Outcome, Pattern, Rewriter, Scalar, Value},
    math::{self, BinaryOp, IntegerOp, Machine, UnaryOp},
    stencil::Routine,
};
use itertools::Itertools;

pub fn patterns() -> [Pattern; 1] {
    [Pattern::new("stencil.math", expand)]
}

fn expand<'a>(op: Op<'a>, rewriter: &Rewriter<'a>) -> Outcome {
    let (routine, builder) = (
        Routine::of(op).or_decline("not a routine")?,
        rewriter.before(op),
    );
    let is_single = op.result(0).ty() == builder.ty(Scalar::F32);
    let convert = |name, value, to| {
        if is_single {
            builder.convert(name, value, to)
        } else {
            value
        }
    };
    let arguments = op
        .operands()
        .into_iter()
        .map(|x| convert("arith.extf", x, Scalar::F64))
        .collect_vec();
    let value = routine
        .function()
        .evaluate(&Emitter(Cell::new(builder)), &arguments);
    rewriter.replace(op, &[convert("arith.truncf", value, Scalar::F32)]);
    Ok(())
}

struct Emitter<'a>(Cell<Builder<'a>>);

impl<'a> Emitter<'a> {
    fn builder(&self) -> Builder<'a> {
        self.0.get()
    }

    fn inside<T>(&self, builder: Builder<'a>, emit: impl FnOnce() -> T) -> T {
        let outer = self.0.replace(builder);
        let result = emit();
        self.0.set(outer);
        result
    }
}

impl<'a> Machine for Emitter<'a> {
    type Float = Value<'a>;
    type Int = Value<'a>;
    type Bool = Value<'a>;

    fn float(&self, value: f64) -> Value<'a> {
        self.builder().float(value, Scalar::F64)
    }

    fn int(&self, value: i64) -> Value<'a> {
        self.builder().integer(value, Scalar::I64)
    }

    fn unary(&self, op: UnaryOp, x: Value<'a>) -> Value<'a> {
        let name = match op {
            UnaryOp::Neg => "arith.negf",
            UnaryOp::Abs => "math.absf",
            UnaryOp::Sqrt => "math.sqrt",
            UnaryOp::RoundEven => "math.roundeven",
        };
        self.builder().compute(name, &[x])
    }

    fn binary(&self, op: BinaryOp, a: Value<'a>, b: Value<'a>) -> Value<'a> {
        let name = match op {
            BinaryOp::Add => "arith.addf",
            BinaryOp::Sub => "arith.subf",
            BinaryOp::Mul => "arith.mulf",
            BinaryOp::Div => "arith.divf",
            BinaryOp::CopySign => "math.copysign",
        };
        self.builder().compute(name, &[a, b])
    }

    fn integer(&self, op: IntegerOp, a: Value<'a>, b: Value<'a>) -> Value<'a> {
        let name = match op {
            IntegerOp::Add => "arith.addi",
            IntegerOp::Sub => "arith.subi",
            IntegerOp::Mul => "arith.muli",
            IntegerOp::And => "arith.andi",
            IntegerOp::ShiftLeft => "arith.shli",
            IntegerOp::ShiftRightLogical => "arith.shrui",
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
        self.builder().compute("arith.andi", &[a, b])
    }

    fn or(&self, a: Value<'a>, b: Value<'a>) -> Value<'a> {
        self.builder().compute("arith.ori", &[a, b])
    }

    fn select(&self, condition: Value<'a>, then: Value<'a>, otherwise: Value<'a>) -> Value<'a> {
        self.builder().select(condition, then, otherwise)
    }

    fn float_to_bits(&self, x: Value<'a>) -> Value<'a> {
        self.builder().convert("arith.bitcast", x, Scalar::I64)
    }

    fn bits_to_float(&self, bits: Value<'a>) -> Value<'a> {
        self.builder().convert("arith.bitcast", bits, Scalar::F64)
    }

    fn branch<const N: usize>(
        &self,
        condition: Value<'a>,
        then: impl FnOnce() -> [Value<'a>; N],
        otherwise: impl FnOnce() -> [Value<'a>; N],
    ) -> [Value<'a>; N] {
        let builder = self.builder();
        let (op, [first, second]) = builder.scf_if(condition, &[builder.ty(Scalar::F64); N]);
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
            .op("scf.while")
            .operands(&state)
            .results(&types)
            .regions(2)
            .build();
        let [test, body] = [0, 1].map(|region| builder.add_block(op, region, &types));
        let arguments = |place: Builder<'a>| array::from_fn(|n| place.block().argument(n));
        let goes_on = self.inside(test, || condition(arguments(test)));
        test.op("scf.condition")
            .operands(&[goes_on])
            .operands(&arguments(test))
            .build();
        body.scf_yield(&self.inside(body, || step(arguments(body))));
        array::from_fn(|n| op.result(n))
    }
}
