//! Lowers stages on fields to loops on memrefs. It obeys the schedule and decides nothing.
//!
//! ```text
//! apply(%a) outs(%b) { ... } on R   ⇒   scf.parallel (%i, %j, %k) { load, compute, store }
//! ```

mod accumulators;
mod apply;
mod arithmetic;
mod column;
mod encoding;
mod layout;
mod legality;
mod levels;
mod lookahead;
mod nest;
mod pack;
mod results;
pub(super) mod routines;
mod sectors;
mod sliding;
mod sweep;
mod tile;
mod transpose;
pub(super) mod warp;

use halocline_core::{diagnostic::Result, geometry::Axes};
use halocline_dialects::{
    ir::{Attribute, Function, Module, Op, Rewriter, ops::stencil},
    stencil::{Apply, Stage, Sweep},
};

use self::{apply::Extent, layout::KernelLayouts};
use crate::{
    analysis::target,
    autoschedule::{cold::cold_operations, sliding::FusedLoop},
    manager::{Options, Pass},
};

pub const PASS: Pass = Pass::new(
    "convert-stencil-to-loops",
    "Lowers stages on fields to parallel loops on memrefs, and the maths routines to arithmetic",
    run,
)
.with_options(&[
    (
        "warps",
        "obey `stencil.share`; `convert-loops-to-gpu` must then come next",
    ),
    (
        "sectors",
        "for cuda alone: obey `stencil.sectors`, and fetch the sectors that a row fills only in part, before it is stored",
    ),
    (
        "calls",
        "for cuda alone: leave the divisions and maths routines of cold stages for `outline-gpu-cold-code`",
    ),
]);

/// The attribute that marks a store as non-temporal: it bypasses the caches.
pub(super) const NONTEMPORAL: &str = "nontemporal";

/// The features of a GPU that the loops may rely on, from the pass's options.
#[derive(Clone, Copy)]
struct GpuFeatures {
    /// The number of threads in a warp, if the loops may pass values within one.
    warp_size: Option<i64>,
    has_sectors: bool,
}

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let gpu = GpuFeatures {
        warp_size: (options.flag("warps")?).then(|| target::warp_size(module.root())),
        has_sectors: options.flag("sectors")?,
    };
    let has_calls = options.flag("calls")?;
    module.edit(|root, rewriter| {
        let stages = Stage::all_in(root).into_iter().filter(|_| has_calls);
        for op in stages.flat_map(cold_operations) {
            rewriter.set_attribute(op, routines::COLD, root.context().unit());
        }
        let mut functions = Function::all_in(root)
            .into_iter()
            .filter(|&function| is_stencil(function));
        functions.try_for_each(|function| lower(function, rewriter, gpu))
    })?;
    module.rewrite(&routines::patterns())
}

/// Whether `op` is a store that bypasses the caches.
pub(super) fn is_streaming(op: Op) -> bool {
    op.attribute(NONTEMPORAL).and_then(Attribute::as_integer) == Some(1)
}

/// Whether a function is still at the stencil level.
pub fn is_stencil(function: Function) -> bool {
    function
        .body()
        .arguments()
        .iter()
        .any(|argument| argument.ty().is_field())
        || Stage::skeleton(*function)
            .iter()
            .any(|op| op.dialect() == stencil::DIALECT && !stays_in_loops(*op))
}

/// Whether `op` is one of the operations of the stencil dialect that lowered loops hold.
fn stays_in_loops(op: Op) -> bool {
    op.is(stencil::ACCUMULATE) || op.is(stencil::ALL_REDUCE) || routines::is_cold(op)
}

fn lower<'a>(function: Function<'a>, rewriter: &Rewriter<'a>, gpu: GpuFeatures) -> Result<()> {
    let ops = Stage::skeleton(*function);
    legality::check(function)?;
    let layouts = KernelLayouts::of(function, accumulators::allocate(function, rewriter)?)?;
    let mut stages = ops.iter().filter_map(|&op| Stage::of(op));
    while let Some(stage) = stages.next() {
        let builder = rewriter.before(*stage);
        if let Some(fused) = FusedLoop::starting_at(*stage)? {
            sliding::lower(builder, &fused, &layouts, gpu)?;
            stages.by_ref().take(fused.members.len() - 1).for_each(drop);
        } else if let Some(apply) = Apply::of(*stage) {
            let layouts = layouts.within(&[stage], &stage.inputs());
            let everywhere = Extent {
                axes: Axes::ALL,
                point: [builder.index(0); 3],
                prefetches: &[],
            };
            apply::lower(builder, apply, everywhere, &layouts, gpu)?;
        } else if let Some(sweep) = Sweep::of(*stage) {
            sweep::lower(builder, sweep, &layouts, gpu)?;
        }
    }
    let replaced = |op: Op<'a>| {
        [op].into_iter()
            .chain(op.ancestors())
            .any(|outer| Stage::of(outer).is_some())
    };
    for op in function
        .descendants()
        .into_iter()
        .filter(|&op| !replaced(op))
    {
        arithmetic::define(rewriter, op);
    }
    results::lower(rewriter, &ops, &layouts, gpu);
    layouts.retype(rewriter);
    function.refresh_type(rewriter);
    let lowered = ops
        .into_iter()
        .filter(|op| op.dialect() == stencil::DIALECT && !op.is(stencil::MATH));
    lowered.for_each(|op| rewriter.erase(op));
    Ok(())
}
