//! Gives every float value, field and temp one type, as `--precision` asks, and rounds the
//! constants to it.
//!
//! ```text
//! field<[0,8]xf64>, arith.constant 0.1 : f64   ⇒   field<[0,8]xf32>, arith.constant 0.1 : f32
//! ```

use halocline_core::{diagnostic::Result, element::Scalar};
use halocline_dialects::{
    ir::{Block, Function, Module, Op, Rewriter, Type, ops::arith},
    stencil::Grid,
};

use crate::manager::{Options, Pass};

pub const PASS: Pass = Pass::new(
    "stencil-set-precision",
    "Gives every float of a program the same type",
    run,
)
.with_options(&[("type", "f32 or f64")]);

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let float = match options.required::<String>("type")?.as_str() {
        "f32" => Scalar::F32,
        "f64" => Scalar::F64,
        _ => return Err(options.refuse("type", "f32 or f64")),
    };
    module.edit(|root, rewriter| {
        let ops = root.descendants();
        for &op in &ops {
            let arguments = op.blocks().into_iter().flat_map(Block::arguments);
            for value in op.results().into_iter().chain(arguments) {
                rewriter.set_type(value, converted(value.ty(), float));
            }
        }
        ops.into_iter()
            .try_for_each(|op| update_for_types(op, rewriter, float))
    })
}

fn converted(ty: Type, float: Scalar) -> Type {
    let context = ty.context();
    if let Some(grid) = ty.as_grid() {
        let element = converted(grid.element, float);
        Grid { element, ..grid }.ty()
    } else if let Some(element) = ty.result_element() {
        converted(element, float).into_result()
    } else if ty.is_memref() {
        let text = ty.to_string().replacen("xf32", "xf64", 1);
        context.parse_type(&text.replacen("xf64", &format!("x{float}"), 1))
    } else if ty.as_scalar().is_some_and(Scalar::is_float) {
        context.scalar(float)
    } else {
        ty
    }
}

/// Makes an operation agree with the new types of its values.
fn update_for_types<'a>(op: Op<'a>, rewriter: &Rewriter<'a>, float: Scalar) -> Result<()> {
    let bits = |ty: Type| ty.as_scalar().map(Scalar::bits);
    match op.name() {
        arith::CONSTANT if op.result(0).ty().as_scalar() == Some(float) => {
            let value = op.attribute("value").and_then(|value| value.as_float());
            let value = value.map(|value| op.context().float(value, float));
            rewriter.set_attribute(op, "value", value);
        }
        arith::EXTF | arith::TRUNCF if op.operand(0).ty() == op.result(0).ty() => {
            rewriter.replace(op, &op.operands());
        }
        arith::BITCAST if bits(op.operand(0).ty()) != bits(op.result(0).ty()) => {
            return Err(op.error(format!(
                "`--precision {float}` cannot change a float whose bits the program uses"
            )));
        }
        _ => Function::of(op)
            .into_iter()
            .for_each(|f| f.refresh_type(rewriter)),
    }
    Ok(())
}
