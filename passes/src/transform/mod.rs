//! Transformations from stencil IR to stencil IR, with one pass in each file or folder.

pub(crate) mod accuracy;
pub(crate) mod adapt;
pub(crate) mod boundary;
pub(crate) mod canonicalize;
pub(crate) mod collect_updates;
pub(crate) mod copy_terms;
pub mod derivative;
pub(crate) mod fast_math;
pub(crate) mod forward_reads;
pub(crate) mod forward_states;
pub(crate) mod forward_stores;
pub(crate) mod fuse_levels;
pub(crate) mod fusion;
pub(crate) mod hoist_reads;
pub(crate) mod load_components;
pub(crate) mod merge_regions;
pub(crate) mod merge_sweeps;
pub mod oec;
pub(crate) mod order_operations;
pub(crate) mod permute_axes;
pub(crate) mod pin_fields;
pub(crate) mod raise;
pub(crate) mod shape_inference;
pub(crate) mod splice;
pub(crate) mod split;
pub(crate) mod split_levels;
pub(crate) mod time;
pub(crate) mod unroll_time;

use halocline_dialects::{
    ir::{Op, Rewriter, Value, ops::stencil},
    stencil::{Stage, is_stage_or_boundary},
};

pub use self::{
    adapt::{
        attach_schedule::pin_option, drop_undefined_inits::NOWHERE, set_layouts::LayoutOption,
    },
    forward_stores::certain_boxes,
    shape_inference::infer as infer_shapes,
    unroll_time::MAX_STEPS,
};

/// Makes the users of `old` use `new`, whose bounds may differ.
pub fn forward<'a>(rewriter: &Rewriter<'a>, old: Value<'a>, new: Value<'a>) {
    rewriter.replace_uses(old, new);
    for reader in new.users().into_iter().filter_map(Stage::of) {
        reader.refresh_types(rewriter);
    }
}

/// Whether only stages, boundaries, combines and stores use `temp`, so that any equal temp can take
/// its place.
pub fn is_replaceable(temp: Value) -> bool {
    let flexible = |user: &Op| {
        is_stage_or_boundary(*user) || user.is(stencil::COMBINE) || user.is(stencil::STORE)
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
