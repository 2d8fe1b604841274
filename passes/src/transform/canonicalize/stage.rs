//! Removes the unused results of applies, and the unused or duplicate inputs of stages.

use halocline_dialects::{
    ir::{Op, OrDecline, Outcome, Rewriter, require},
    stencil::{Apply, Stage},
};
use itertools::Itertools;

use crate::transform::splice::{StageBody, apply_like, rebuilt};

pub fn drop_unused_results<'a>(op: Op<'a>, rewriter: &Rewriter<'a>) -> Outcome {
    let apply = Apply::of(op).or_decline("not an apply")?;
    let used = op
        .results()
        .into_iter()
        .positions(|result| result.is_used())
        .collect_vec();
    require(
        !used.is_empty() && used.len() < op.results().len(),
        "all results are used, or none",
    )?;
    let smaller = apply_like(rewriter, apply, &used);
    StageBody::splicer(rewriter, *smaller, op).return_outputs(apply, &used, apply.tile())?;
    for (old, new) in used.into_iter().zip(smaller.results()) {
        rewriter.replace_uses(op.result(old), new);
    }
    rewriter.erase(op);
    Ok(())
}

pub fn drop_spare_inputs<'a>(op: Op<'a>, rewriter: &Rewriter<'a>) -> Outcome {
    let stage = Stage::of(op).or_decline("not a stage")?;
    let all_used = stage
        .bindings()
        .iter()
        .all(|(parameter, _)| parameter.is_used());
    require(
        !all_used || !stage.inputs().iter().all_unique(),
        "it uses each input, and takes it once",
    )?;
    rewriter.replace(op, &rebuilt(rewriter, stage, |_| false)?.results());
    Ok(())
}
