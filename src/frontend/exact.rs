//! Takes from a program whatever would let upstream passes or the target change its bits.

use halocline_core::{diagnostic::Result, element::Scalar};
use halocline_dialects::{
    ir::{Builder, Comparison, Module, Op, Value},
    math::Function,
    stencil::Stage,
};

/// Turns inexact upstream operations into `stencil.math`, in the functions that hold stages.
pub fn use_own_routines(module: &mut Module) -> Result<()> {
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
        "arith.remf" => "fmod",
        name => name.strip_prefix("math.")?,
    };
    let operands = op.operands();
    let x = *operands.first()?;
    let float = x.ty().as_scalar().filter(|scalar| scalar.is_float())?;
    let routine = |function| builder.routine(function, &operands);
    Some(match name {
        "powf" => vec![routine(Function::Pow)],
        "sincos" => vec![routine(Function::Sin), routine(Function::Cos)],
        "rsqrt" => {
            let quotient = [
                builder.float(1.0, float),
                builder.compute("math.sqrt", &[x]),
            ];
            vec![builder.compute("arith.divf", &quotient)]
        }
        "fpowi" => {
            let exponent = builder.convert("arith.sitofp", operands[1], float);
            vec![builder.routine(Function::Pow, &[x, exponent])]
        }
        "clampf" => {
            let capped = builder.compute("arith.minimumf", &[x, operands[2]]);
            vec![builder.compute("arith.maximumf", &[capped, operands[1]])]
        }
        "isnormal" => {
            let smallest = match float {
                Scalar::F32 => f32::MIN_POSITIVE.into(),
                _ => f64::MIN_POSITIVE,
            };
            let size = builder.compute("math.absf", &[x]);
            let large = builder.compare(Comparison::Ge, size, builder.float(smallest, float));
            let finite = builder.convert("math.isfinite", x, Scalar::Bool);
            vec![builder.compute("arith.andi", &[large, finite])]
        }
        _ => {
            let function = Function::from_name(name).filter(|f| f.arity() == operands.len());
            vec![routine(function?)]
        }
    })
}

/// Clears `fastmath` and overflow flags: `--math` alone says what may be reordered.
pub fn strip_flags(module: &mut Module) -> Result<()> {
    module.edit(|root, rewriter| {
        let context = root.context();
        let defaults = [
            ("fastmath", Some("#arith.fastmath<none>")),
            ("overflowFlags", Some("#arith.overflow<none>")),
            ("isExact", None),
        ];
        let defaults =
            defaults.map(|(name, text)| (name, text.map(|t| context.parse_attribute(t))));
        for op in root.descendants() {
            for (name, default) in defaults {
                if op
                    .attribute(name)
                    .is_some_and(|flags| Some(flags) != default)
                {
                    rewriter.set_attribute(op, name, default);
                }
            }
        }
        Ok(())
    })
}
