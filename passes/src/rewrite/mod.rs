//! Rewrites within the stencil level, one pass a file.

pub mod canonicalize;
pub mod combine_to_ifelse;
pub mod domain_split;
pub mod fast_math;
pub mod fusion;
pub mod hoist_reads;
pub mod inlining;
pub mod peeling;
pub mod permute_axes;
pub mod pin_fields;
pub mod raise;
pub mod shape_inference;
pub mod shape_overlap;
pub mod storage_materialization;
pub mod unrolling;

use halocline_dialects::{
    ir::{Op, Rewriter, Value},
    stencil::Stage,
};

/// Makes the users of `old` use `new`, whose bounds may differ.
fn forward<'a>(rewriter: &Rewriter<'a>, old: Value<'a>, new: Value<'a>) {
    rewriter.replace_uses(old, new);
    for reader in new.users().into_iter().filter_map(Stage::of) {
        reader.refresh_types(rewriter);
    }
}

/// Whether only stages, combines and stores use `temp`, so that any equal temp can take its place.
pub fn is_replaceable(temp: Value) -> bool {
    let flexible = |user: &Op| {
        Stage::of(*user).is_some() || user.is("stencil.combine") || user.is("stencil.store")
    };
    temp.users().iter().all(flexible)
}

/// Puts a `stencil.buffer` between `temp` and all of its users.
pub fn keep_in_memory<'a>(rewriter: &Rewriter<'a>, producer: Op<'a>, temp: Value<'a>) {
    let uses = temp.uses();
    let buffer = rewriter.after(producer).buffer(temp);
    uses.into_iter()
        .for_each(|each| rewriter.replace_use(each, buffer));
}
