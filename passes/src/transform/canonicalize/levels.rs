//! Shrinks a `stencil.levels` to its last level if it reads no state, and only overwrites states
//! that lack the sweep's axis.
//!
//! ```text
//! forward 0 to 80 { sum = 0 }   ⇒   forward 79 to 80 { sum = 0 }
//! ```
//!
//! This is how GTScript assigns a two-dimensional field.

use halocline_core::element::Scalar;
use halocline_dialects::{
    ir::{Op, OrDecline, Outcome, Rewriter, require},
    stencil::{Levels, Reference, Sweep},
};

pub fn keep_last_level<'a>(op: Op<'a>, rewriter: &Rewriter<'a>) -> Outcome {
    let (levels, sweep) = Levels::of(op)
        .zip(Sweep::of(op.block().parent()))
        .or_decline("not a run of a sweep")?;
    let range = levels.range();
    require(range.end - range.start > 1, "it has one level at most")?;
    require(!sweep.writes_fields(), "a state may be one of its inputs")?;
    let is_overwritten = |inner: Op<'a>| {
        Reference::of(inner).is_none_or(|each| match each.written {
            None => each.grid.position() < sweep.input_count(),
            Some(_) => {
                inner.block().parent() == op
                    && !each.grid.grid().axes.contains(sweep.axis())
                    && each.offset() == Some([0; 3])
                    && each.data.is_empty()
            }
        })
    };
    let mut inside = op.descendants().into_iter();
    require(
        inside.all(is_overwritten),
        "an earlier level leaves a trace",
    )?;
    let (name, end) = match levels.is_backward() {
        true => ("upper", range.start + 1),
        false => ("lower", range.end - 1),
    };
    rewriter.set_attribute(op, name, op.context().integer(end, Scalar::I64));
    Ok(())
}
