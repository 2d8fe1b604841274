//! Hides the mask of each test of an integer's lowest bit.
//!
//! ```text
//! %x & 1   ⇒   %x & (%zero + 1)
//! ```
//!
//! NVIDIA's driver can give 0 for the lowest bit of a sum of booleans, in a kernel that also converts
//! between floats and `i64`. It is right if it does not know the mask.

use halocline_core::element::Scalar;
use halocline_dialects::ir::{Comparison, Op, Rewriter, Value, ops::arith};

use super::opaque::Opaque;
use crate::lower::kernel::{integer::constant_integer, number::Number};

pub(super) fn hide<'a>(kernel: Op<'a>, rewriter: &Rewriter<'a>) {
    let mut zero = None;
    for op in kernel.descendants() {
        let Some((value, scalar)) = tested(op) else {
            continue;
        };
        let zero = *zero.get_or_insert_with(|| Opaque::zero(kernel, rewriter));
        let at = rewriter.before(op);
        let one = zero.bits(at, Scalar::F64) + 1;
        let mask = match scalar {
            Scalar::I64 => one,
            Scalar::Index => one.to(arith::INDEX_CAST, scalar),
            _ => one.to(arith::TRUNCI, scalar),
        };
        let bit = (Number::new(at, value) & mask).value;
        let result = match op.is(arith::TRUNCI) {
            true => at.compare(Comparison::Ne, bit, at.integer(0, scalar)),
            false => bit,
        };
        rewriter.replace(op, &[result]);
    }
}

/// The integer, with its type, whose lowest bit is the result of `op`.
fn tested(op: Op<'_>) -> Option<(Value<'_>, Scalar)> {
    let is = |operand, number| constant_integer(op.operand(operand)) == Some(number);
    let value = match op.name() {
        arith::ANDI if is(0, 1) => op.operand(1),
        arith::ANDI if is(1, 1) => op.operand(0),
        arith::REMUI if is(1, 2) => op.operand(0),
        arith::TRUNCI if op.result(0).ty().as_scalar() == Some(Scalar::Bool) => op.operand(0),
        _ => return None,
    };
    let scalar = value.ty().as_scalar().filter(|&own| own != Scalar::Bool)?;
    Some((value, scalar))
}
