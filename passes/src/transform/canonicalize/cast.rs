//! Keeps upstream's patterns from changing what a conversion gives.

use halocline_core::element::Scalar;
use halocline_dialects::ir::{Op, OrDecline, Outcome, Rewriter};

/// Upstream drops a cast from `index` and back even if it cuts bits off. It keeps a `trunci`.
pub fn show_truncation<'a>(op: Op<'a>, rewriter: &Rewriter<'a>) -> Outcome {
    let narrow = op.result(0).ty().as_scalar();
    let narrow = narrow
        .filter(|ty| ty.bits() < 64)
        .or_decline("it keeps all bits")?;
    let builder = rewriter.before(op);
    let wide = builder.convert(op.name(), op.operand(0), Scalar::I64);
    rewriter.replace(op, &[builder.convert("arith.trunci", wide, narrow)]);
    Ok(())
}
