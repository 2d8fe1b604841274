//! Makes one stage of each kernel that `stencil-plan-fusion` has planned.
//!
//! ```text
//! %t = apply { f(%a) } {keep = "chip"}
//! %u = apply { %t[1] } {kernel = "k"}    ⇒   %u, %v = apply { f(%a[1]), g(f(%a)) } {name = "k"}
//! %v = apply { g(%t) } {kernel = "k"}
//! ```
//!
//! A fused kernel runs on the bounding box of its results. A read that would then go beyond the
//! required region of its temp is guarded, and the values computed from it there are never stored.

use std::collections::{HashMap, HashSet};

use halocline_core::{diagnostic::Result, geometry::Bounds};
use halocline_dialects::{
    ir::{
        Block, Function, Module, Op, Rewriter, Value,
        ops::{scf, stencil},
    },
    schedule::{KEEP, KERNEL, Keep, NAME},
    stencil::{Apply, Buffer, Reference, Stage},
};
use indexmap::IndexMap;
use itertools::Itertools;

use super::{
    canonicalize::order::{dependences, in_order},
    forward, is_replaceable,
    splice::{Presence, StageBody, movable_producer, rebuilt, zero},
};
use crate::{
    analysis::{InferredBounds, access_footprints},
    decisions::Decisions,
    manager::{Options, Pass},
};

pub const PASS: Pass = Pass::recording(
    "stencil-fusion",
    "Inlines and merges stages as their `stencil.keep` and `stencil.kernel` say",
    run,
);

fn run(module: &mut Module, _: &Options, decisions: Option<&mut Decisions>) -> Result<()> {
    if let Some(plan) = decisions.and_then(|decisions| decisions.fusion.as_mut()) {
        plan.is_applied |= plan.program.is_some();
    }
    module.edit_functions(fuse)?;
    // With no patterns, the rewrite driver only erases dead code: here, the inlined stages.
    module.rewrite(&[])?;
    module.edit(|root, rewriter| {
        let blocks = Stage::all_in(root).into_iter().map(|stage| stage.block());
        blocks
            .unique()
            .try_for_each(|block| restore_order(block, rewriter))
    })
}

/// Sorts a block topologically after stages have been merged. A merged stage takes the position of
/// its last member, which may be after a use of an earlier member's result.
pub(super) fn restore_order<'a>(block: Block<'a>, rewriter: &Rewriter<'a>) -> Result<()> {
    let mut ops = block.ops();
    let Some(end) = ops.pop() else { return Ok(()) };
    let sorted = in_order(&ops, &dependences(&ops));
    if sorted.len() < ops.len() {
        return Err(block
            .parent()
            .error("two kernels would each have to run before the other"));
    }
    sorted
        .into_iter()
        .for_each(|op| rewriter.move_to(op, rewriter.before(end)));
    Ok(())
}

/// For each stage, the bounding box of the points that stores, combines and other operations
/// between stages require of its results. Reads inside other stages do not count.
pub fn stored_extents<'a>(inferred: &InferredBounds<'a>) -> HashMap<Stage<'a>, Bounds> {
    let required_regions = inferred
        .required_regions()
        .iter()
        .filter(|required| Reference::of(required.by).is_none());
    let boxes = required_regions
        .filter_map(|required| Some((Stage::defining(required.grid)?, required.bounds)));
    boxes
        .into_grouping_map()
        .reduce(|all, _, one| all.hull(one))
}

/// Whether a stage can safely run beyond its bounds, with zeros in place of the reads that would be
/// out of bounds there.
pub fn can_overrun(stage: Stage) -> bool {
    let is_whole = |input: &Value| {
        let source = Buffer::defining(*input).map_or(*input, |buffer| buffer.operand(0));
        let producer = source.producer().filter(|_| input.ty().is_temp());
        producer.is_none_or(|op| op.is(stencil::LOAD) || Stage::of(op).is_some())
    };
    let is_harmless = |op: Op| match Reference::of(op) {
        Some(read) => read.offset().is_some(),
        None => op.region_count() == 0 || op.is(scf::IF),
    };
    stage.inputs().iter().all(is_whole) && stage.descendants().into_iter().all(is_harmless)
}

fn fuse<'a>(function: Function<'a>, rewriter: &Rewriter<'a>) -> Result<()> {
    let inferred = InferredBounds::of(function);
    let mut kernels = IndexMap::<_, Vec<Stage>>::new();
    for stage in Stage::all_in(*function) {
        let name = stage.schedule().get(KERNEL);
        if let Some(name) =
            name.filter(|_| inferred.stage(stage).is_some() && !stage.writes_fields())
        {
            kernels
                .entry((stage.block(), name))
                .or_default()
                .push(stage);
        }
    }
    let fused = kernels
        .values()
        .map(|roots| build(rewriter, roots, &inferred));
    let fused: Vec<Stage> = fused.try_collect()?;

    let loaded: HashSet<Value> = fused.iter().flat_map(|stage| stage.inputs()).collect();
    let extents = stored_extents(&inferred);
    for (roots, &stage) in kernels
        .values()
        .zip(&fused)
        .filter(|(roots, _)| roots.len() > 1)
    {
        let extent = |root: &Stage<'a>| {
            let is_loaded = root.results().iter().any(|result| loaded.contains(result));
            extents
                .get(root)
                .copied()
                .filter(|_| !is_loaded)
                .or(inferred.stage(*root))
        };
        if let Some(bounds) = roots.iter().filter_map(extent).reduce(Bounds::hull) {
            guard_reads(rewriter, stage, bounds, &inferred);
            for result in stage
                .results()
                .into_iter()
                .filter(|_| stage.bounds().is_some())
            {
                rewriter.set_type(result, result.grid().with_bounds(bounds).ty());
            }
        }
    }
    for (((_, name), roots), stage) in kernels.into_iter().zip(fused) {
        let results = roots.iter().flat_map(|root| root.results());
        for (old, new) in results.zip(stage.results()) {
            forward(rewriter, old, new);
        }
        roots.into_iter().for_each(|root| rewriter.erase(*root));
        stage.schedule().set(rewriter, NAME, name);
        stage.schedule().remove(rewriter, KEEP);
        stage.schedule().remove(rewriter, KERNEL);
    }
    Ok(())
}

/// Builds one stage with the results of all `roots`, and inserts it before the last of them.
fn build<'a>(
    rewriter: &Rewriter<'a>,
    roots: &[Stage<'a>],
    inferred: &InferredBounds<'a>,
) -> Result<Stage<'a>> {
    let (own, last) = (roots.to_vec(), roots[roots.len() - 1]);
    let inlines = move |producer: Apply<'a>| {
        let keep = producer.schedule().get(KEEP);
        own.contains(&producer) || keep.is_some_and(|keep| keep != Keep::Memory)
    };
    if roots.len() == 1 {
        return rebuilt(rewriter, last, inlines);
    }
    let results = roots.iter().flat_map(|root| root.results()).collect_vec();
    let as_apply = |&root: &Stage<'a>| {
        let fits = root.axes() == last.axes() && root.results().into_iter().all(is_replaceable);
        let refusal =
            || root.error("this stage cannot share a kernel; run `stencil-plan-fusion` first");
        movable_producer(root.result(0))
            .filter(|_| fits)
            .ok_or_else(refusal)
    };
    let applies: Vec<Apply> = roots.iter().map(as_apply).try_collect()?;
    let hull = roots
        .iter()
        .filter_map(|&root| inferred.stage(root))
        .reduce(Bounds::hull);
    let types = results
        .iter()
        .map(|result| result.grid().with_bounds(last.bounds().and(hull)).ty());
    let (merged, builder) = rewriter.before(*last).apply(&types.collect_vec());
    for (name, value) in roots.iter().flat_map(|root| root.annotations()) {
        rewriter.set_attribute(**merged, &name, value);
    }
    let mut splicer = StageBody::splicer(rewriter, *merged, *last).inlining(inlines);
    let mut returned = Vec::new();
    for apply in applies {
        let originals = apply.body().yielded();
        let copies = splicer.evaluate(apply, &originals, [0; 3])?.into_iter();
        returned.extend(
            copies
                .zip(originals)
                .map(|(copy, original)| copy.like(builder, original)),
        );
    }
    builder.stencil_return(&returned, [1; 3]);
    Ok(*merged)
}

/// Guards the reads that would leave their temp's required region when `stage` runs on `bounds`.
/// All reads of one temp get the same guard, so that value numbering still sees them as shifts of
/// one another.
fn guard_reads<'a>(
    rewriter: &Rewriter<'a>,
    stage: Stage<'a>,
    bounds: Bounds,
    inferred: &InferredBounds<'a>,
) {
    let mut reads = access_footprints(stage, bounds)
        .into_iter()
        .into_group_map_by(|access| access.reference.grid);
    for (parameter, input) in stage.bindings() {
        let own = reads.remove(&parameter).unwrap_or_default();
        let Some(touched) = own
            .iter()
            .filter_map(|read| read.footprint().hull())
            .reduce(Bounds::hull)
        else {
            continue;
        };
        let needed = inferred
            .needed(input)
            .unwrap_or(Bounds::new(touched.hi, touched.hi));
        for (op, offset) in own
            .iter()
            .filter_map(|read| Some((read.op, read.reference.offset()?)))
        {
            let (builder, element) = (rewriter.before(op), op.result(0).ty());
            if let Presence::When(inside) = Presence::inside(builder, needed, touched, offset) {
                let (guard, [then, otherwise]) = builder.scf_if(inside, &[element]);
                then.scf_yield(&then.deep_copy(op).results());
                otherwise.scf_yield(&[zero(otherwise, element)]);
                rewriter.replace(op, &guard.results());
            }
        }
    }
}
