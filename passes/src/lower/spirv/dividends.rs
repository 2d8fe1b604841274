//! Hides that an integer which is divided lies at a constant distance from another.
//!
//! ```text
//! (%x + 1) / 3   ⇒   ((%x + %zero) + 1) / 3
//! ```
//!
//! NVIDIA's driver can read the wrong element if a kernel indexes with both `(j + 1) / 3` and `j / 3`,
//! as a prolongation does. It is right if it cannot tell that the two dividends share `j`.

use halocline_core::element::Scalar;
use halocline_dialects::ir::{Op, Rewriter, Value, ops::arith};
use itertools::Itertools;

use super::opaque::Opaque;
use crate::lower::kernel::{integer::constant_integer, number::Number};

const DIVISIONS: [&str; 5] = [
    arith::DIVSI,
    arith::DIVUI,
    arith::REMUI,
    arith::FLOORDIVSI,
    arith::CEILDIVSI,
];

pub(super) fn hide<'a>(kernel: Op<'a>, rewriter: &Rewriter<'a>) {
    let ops = kernel.descendants().into_iter();
    let divisions = ops.filter(|op| DIVISIONS.contains(&op.name()));
    let shifts = divisions.filter_map(|op| shift(op.operand(0))).unique();
    let mut zero = None;
    for (op, scalar) in shifts.collect_vec() {
        let zero = *zero.get_or_insert_with(|| Opaque::zero(kernel, rewriter));
        let at = rewriter.before(op);
        let zero = match scalar {
            Scalar::I64 => zero.bits(at, Scalar::F64),
            Scalar::Index => zero.bits(at, Scalar::F64).to(arith::INDEX_CAST, scalar),
            _ => zero.bits(at, Scalar::F64).to(arith::TRUNCI, scalar),
        };
        let hidden = Number::new(at, op.operand(0)) + zero;
        rewriter.set_operands(op, &[hidden.value, op.operand(1)]);
    }
}

/// The addition or subtraction of a constant that gives `value`, perhaps through casts, with its type.
fn shift(value: Value<'_>) -> Option<(Op<'_>, Scalar)> {
    let op = value.producer()?;
    match op.name() {
        arith::INDEX_CAST => shift(op.operand(0)),
        arith::ADDI | arith::SUBI => constant_integer(op.operand(1))
            .and(value.ty().as_scalar())
            .map(|scalar| (op, scalar)),
        _ => None,
    }
}
