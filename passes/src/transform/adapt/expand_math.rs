//! Replaces MLIR's inexact `math` operations by Halocline's own routines. Their results would
//! otherwise depend on the target and on constant folding.
//!
//! ```text
//! math.exp %x   ⇒   stencil.math "exp"(%x)
//! ```

use halocline_core::{diagnostic::Result, element::Scalar};
use halocline_dialects::{
    ir::{
        Builder, Comparison, Module, Op, Value,
        ops::{arith, math},
    },
    math::Function,
    stencil::Stage,
};

use crate::manager::{Options, Pass};

pub const PASS: Pass = Pass::new(
    "stencil-expand-math",
    "Turns inexact operations of `math` into `stencil.math`, in the functions that hold stages",
    run,
);

fn run(module: &mut Module, _: &Options) -> Result<()> {
    module.edit(|root, rewriter| {
        let functions = root.body().ops().into_iter();
        let programs = functions.filter(|&function| !Stage::all_in(function).is_empty());
        for op in programs.flat_map(Op::descendants) {
            if let Some(values) = expansion(rewriter.before(op), op) {
                rewriter.replace(op, &values);
            }
        }
        Ok(())
    })
}

fn expansion<'a>(builder: Builder<'a>, op: Op<'a>) -> Option<Vec<Value<'a>>> {
    let name = match op.name() {
        arith::REMF => "fmod",
        name => name.strip_prefix("math.")?,
    };
    let operands = op.operands();
    let x = *operands.first()?;
    let float = x.ty().as_scalar().filter(|scalar| scalar.is_float())?;
    let routine = |function| builder.routine(function, &operands);
    Some(match op.name() {
        math::POWF => vec![routine(Function::Pow)],
        math::SINCOS => vec![routine(Function::Sin), routine(Function::Cos)],
        math::RSQRT => {
            let quotient = [builder.float(1.0, float), builder.compute(math::SQRT, &[x])];
            vec![builder.compute(arith::DIVF, &quotient)]
        }
        math::FPOWI => {
            let exponent = builder.convert(arith::SITOFP, operands[1], float);
            vec![builder.routine(Function::Pow, &[x, exponent])]
        }
        math::CLAMPF => {
            let capped = builder.compute(arith::MINIMUMF, &[x, operands[2]]);
            vec![builder.compute(arith::MAXIMUMF, &[capped, operands[1]])]
        }
        math::ISNORMAL => {
            let smallest = match float {
                Scalar::F32 => f32::MIN_POSITIVE.into(),
                _ => f64::MIN_POSITIVE,
            };
            let size = builder.compute(math::ABSF, &[x]);
            let large = builder.compare(Comparison::Ge, size, builder.float(smallest, float));
            let finite = builder.convert(math::ISFINITE, x, Scalar::Bool);
            vec![builder.compute(arith::ANDI, &[large, finite])]
        }
        _ => {
            let function = Function::from_name(name).filter(|f| f.arity() == operands.len());
            vec![routine(function?)]
        }
    })
}
