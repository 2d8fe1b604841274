//! Hides each addition of a constant, in a kernel that divides the result of one.
//!
//! ```text
//! (%x + 1) / 3   ⇒   ((%x + %zero) + 1) / 3
//! ```
//!
//! NVIDIA's driver can read a wrong element if a kernel indexes with both `(j + 1) / 3` and `j / 3`, as
//! a prolongation does. It is right if neither the dividend nor the limits of the indices, which are
//! such sums too, are known to it.

use halocline_core::element::Scalar;
use halocline_dialects::ir::{Op, Rewriter, Value, ops::arith};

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
    let ops = kernel.descendants();
    if !(ops.iter()).any(|op| DIVISIONS.contains(&op.name()) && is_shifted(op.operand(0))) {
        return;
    }
    let zero = Opaque::zero(kernel, rewriter);
    for op in ops.into_iter().filter(|&op| is_shift(op)) {
        let at = rewriter.before(op);
        let zero = match op.result(0).ty().as_scalar() {
            Some(Scalar::I64) => zero.bits(at, Scalar::F64),
            Some(Scalar::Index) => {
                (zero.bits(at, Scalar::F64)).to(arith::INDEX_CAST, Scalar::Index)
            }
            _ => continue,
        };
        let hidden = Number::new(at, op.operand(0)) + zero;
        rewriter.set_operands(op, &[hidden.value, op.operand(1)]);
    }
}

fn is_shift(op: Op) -> bool {
    (op.is(arith::ADDI) || op.is(arith::SUBI)) && constant_integer(op.operand(1)).is_some()
}

/// Whether `value` is another plus or minus a constant, perhaps after casts.
fn is_shifted(value: Value) -> bool {
    (value.producer())
        .is_some_and(|op| is_shift(op) || op.is(arith::INDEX_CAST) && is_shifted(op.operand(0)))
}
