//! Computes producers inside their consumers, then merges applies that read the same temps.
//!
//! ```text
//! %t = apply { f(%a) }; %u = apply { %t[-1] + %t[1] }   ⇒   %u = apply { f(%a[-1]) + f(%a[1]) }
//! ```
//!
//! The pass has no cost model: it inlines every producer that it can, unless a `stencil.buffer` or
//! a `stencil.keep` keeps it in memory.

use halocline_core::{diagnostic::Result, geometry::Bounds};
use halocline_dialects::{
    ir::{
        Block, Function, Module, Op, OrDecline, Outcome, Pattern, Rewriter, Use, Value,
        ops::stencil, require,
    },
    schedule::{KEEP, Keep, NAME},
    stencil::{Apply, Reference, Stage},
};
use itertools::Itertools;

use crate::{
    analysis::InferredBounds,
    manager::{Options, Pass},
    transform::{
        forward, is_replaceable,
        splice::{Presence, Produced, StageBody, inlinable, movable_producer, rebuilt},
    },
};

pub const PASS: Pass = Pass::new(
    "stencil-inlining",
    "Inlines applies into their readers, except through buffers, and merges those that share inputs",
    run,
);

/// The limit on a merged apply's points, as a multiple of those of each member. All members run on
/// their common bounding box.
const MAX_OVERHANG: f64 = 1.25;

/// The most results of a merged apply. More would cost more in registers than the shared reads
/// save.
const MAX_MERGED_RESULTS: usize = 8;

fn run(module: &mut Module, _: &Options) -> Result<()> {
    module.rewrite(&[
        Pattern::new(stencil::APPLY, inline_producers),
        Pattern::new(stencil::SWEEP, inline_producers),
    ])?;
    // Repeat to a fixed point, because a merged apply may share inputs with further applies.
    while module.edit(merge_siblings)? {}
    module.rewrite(&[])
}

fn is_free(producer: Apply) -> bool {
    producer.schedule().get(KEEP) != Some(Keep::Memory)
}

/// Whether this use of a temp is by a stage that can inline the temp's producer.
fn can_inline(Use { user, operand }: Use) -> bool {
    let Some(stage) = Stage::of(user).filter(|stage| operand < stage.inputs().len()) else {
        return false;
    };
    let mut reads = stage
        .body()
        .argument(operand)
        .users()
        .into_iter()
        .filter_map(Reference::of);
    reads.any(|read| {
        inlinable(user.operand(operand), &read).is_some_and(|(producer, _)| is_free(producer))
    })
}

fn inline_producers<'a>(op: Op<'a>, rewriter: &Rewriter<'a>) -> Outcome {
    let stage = Stage::of(op).or_decline("not a stage")?;
    let mut inputs = (0..stage.inputs().len()).map(|operand| Use { user: op, operand });
    require(
        inputs.any(can_inline),
        "it reads no apply at a fixed offset",
    )?;
    // Consumers go first: each then copies the original producers, once for each offset.
    let mut uses = op.results().into_iter().flat_map(Value::uses);
    require(!uses.any(can_inline), "its readers have yet to inline it")?;
    rewriter.replace(op, &rebuilt(rewriter, stage, is_free)?.results());
    Ok(())
}

/// Applies to be made one, each with the points at which it is needed.
type Siblings<'a> = Vec<(Apply<'a>, Bounds)>;

/// Merges each group of applies that share an input, and returns whether there was any.
fn merge_siblings<'a>(root: Op<'a>, rewriter: &Rewriter<'a>) -> Result<bool> {
    let mut groups = Vec::new();
    for function in Function::all_in(root) {
        let (inferred, stages) = (InferredBounds::of(function), Stage::all_in(*function));
        let blocks = stages.into_iter().map(|stage| stage.block()).unique();
        groups.extend(blocks.flat_map(|block| siblings(block, &inferred)));
    }
    groups.iter().try_for_each(|group| merge(rewriter, group))?;
    Ok(!groups.is_empty())
}

fn siblings<'a>(block: Block<'a>, inferred: &InferredBounds<'a>) -> Vec<Siblings<'a>> {
    let mut groups: Vec<Siblings> = Vec::new();
    for op in block.ops() {
        let movable = op
            .results()
            .first()
            .and_then(|&result| movable_producer(result));
        let Some(member) = movable.and_then(|apply| Some((apply, inferred.stage(*apply)?))) else {
            continue;
        };
        match groups.iter_mut().find(|group| can_join(group, member)) {
            Some(group) => group.push(member),
            None => groups.push(vec![member]),
        }
    }
    groups.retain(|group| group.len() > 1);
    groups
}

/// Whether an apply can join a group of siblings. The merged apply takes the position of its last
/// member, so no member's result may be used before that.
fn can_join<'a>(group: &Siblings<'a>, (apply, bounds): (Apply<'a>, Bounds)) -> bool {
    let members = || group.iter().copied().chain([(apply, bounds)]);
    let results = members()
        .flat_map(|(member, _)| member.results())
        .collect_vec();
    let hull = members().fold(bounds, |hull, (_, bounds)| hull.hull(bounds));
    let later = |user: Op<'a>| {
        user.ancestor_in(apply.block())
            .is_some_and(|user| apply.is_before(user))
    };
    let shares_temp = |(member, _): &(Apply, Bounds)| {
        member
            .inputs()
            .iter()
            .any(|input| input.ty().is_temp() && apply.inputs().contains(input))
    };
    let decisions = |apply: Apply<'a>| {
        let mut annotations = apply.annotations();
        annotations.retain(|(name, _)| name != NAME.attribute);
        annotations
    };
    results.len() <= MAX_MERGED_RESULTS
        && group[0].0.axes() == apply.axes()
        && decisions(group[0].0) == decisions(apply)
        && members()
            .all(|(_, bounds)| hull.volume() as f64 <= MAX_OVERHANG * bounds.volume() as f64)
        && group.iter().any(shares_temp)
        && results
            .iter()
            .all(|result| result.users().into_iter().all(later))
        && results.iter().all(|&result| is_replaceable(result))
}

fn merge<'a>(rewriter: &Rewriter<'a>, group: &Siblings<'a>) -> Result<()> {
    let (last, bounds) = group[group.len() - 1];
    let hull = group
        .iter()
        .fold(bounds, |hull, member| hull.hull(member.1));
    let results = group
        .iter()
        .flat_map(|(apply, _)| apply.results())
        .collect_vec();
    let stated = last.bounds().map(|_| hull);
    let types = results
        .iter()
        .map(|result| result.grid().with_bounds(stated).ty());
    let (merged, builder) = rewriter.before(**last).apply(&types.collect_vec());
    let mut splicer = StageBody::splicer(rewriter, *merged, **last);
    let mut returned = Vec::new();
    for &(apply, bounds) in group {
        let originals = apply.body().yielded();
        // Beyond its own bounds a member might read outside its fields.
        let Presence::When(inside) = Presence::inside(builder, bounds, hull, [0; 3]) else {
            let copies = splicer.evaluate(apply, &originals, [0; 3])?;
            returned.extend(
                copies
                    .into_iter()
                    .zip(originals)
                    .map(|(copy, original)| copy.like(builder, original)),
            );
            continue;
        };
        let elements = apply
            .results()
            .into_iter()
            .map(|result| result.grid().element)
            .collect_vec();
        let types = elements
            .iter()
            .map(|element| element.into_result())
            .collect_vec();
        let (guard, [then, otherwise]) = builder.scf_if(inside, &types);
        let copies = splicer.within(then, |splicer| splicer.evaluate(apply, &originals, [0; 3]))?;
        then.scf_yield(
            &copies
                .into_iter()
                .map(|copy: Produced| copy.wrap(then))
                .collect_vec(),
        );
        otherwise.scf_yield(
            &elements
                .into_iter()
                .map(|element| otherwise.store_result(None, element))
                .collect_vec(),
        );
        returned.extend(guard.results());
    }
    builder.stencil_return(&returned, [1; 3]);
    for (old, new) in results.into_iter().zip(merged.results()) {
        forward(rewriter, old, new);
    }
    group.iter().for_each(|(apply, _)| rewriter.erase(***apply));
    Ok(())
}
