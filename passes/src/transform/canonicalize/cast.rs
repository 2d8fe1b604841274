//! Works around an MLIR canonicalisation that would change the result of an index cast.

use halocline_core::element::Scalar;
use halocline_dialects::ir::{Op, OrDecline, Outcome, Rewriter, ops::arith};

/// Rewrites a narrowing cast from `index` as a cast to `i64` and an `arith.trunci`. MLIR folds away
/// a cast from `index` and back even if it loses bits, but it preserves a `trunci`.
pub fn show_truncation<'a>(op: Op<'a>, rewriter: &Rewriter<'a>) -> Outcome {
    let narrow = op.result(0).ty().as_scalar();
    let narrow = narrow
        .filter(|ty| ty.bits() < 64)
        .or_decline("it keeps all bits")?;
    let builder = rewriter.before(op);
    let wide = builder.convert(op.name(), op.operand(0), Scalar::I64);
    rewriter.replace(op, &[builder.convert(arith::TRUNCI, wide, narrow)]);
    Ok(())
}
