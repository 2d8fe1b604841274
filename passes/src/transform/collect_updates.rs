//! Replaces a long chain of sparse updates by small temps for the boxes that it changes.
//!
//! ```text
//! %b = apply { if i == 0 { f(%a) } else { %a } }       %b = apply { if i == 0 { f(%a) } else { %a } }
//! %c = apply { if i == 1 { g(%a) } else { %b } }   ⇒   %c = apply { if i == 1 { g(%a) } else { %b } }
//! %d = apply { if i == 2 { h(%a) } else { %c } }       %t = buffer apply { if i == 2 { h(%a) } else { %c } } on 0..3
//!                                                      %d = apply { if i < 3 { %t } else { %a } }
//! ```
//!
//! The corners of a cubed sphere are filled one point after another. Inlined at every offset at which it
//! is read, such a chain is too much code, and stored, it costs a pass over the whole field. What is
//! left of it here has one test for each box, and inlines cheaply.

use std::{
    collections::HashSet,
    iter::{successors, zip},
};

use halocline_core::{
    diagnostic::Result,
    geometry::{Bounds, Region},
};
use halocline_dialects::{
    ir::{Builder, Function, Module, Rewriter, Type, Value},
    schedule::{NAME, Pending},
    stencil::{Apply, Reference, Stage},
};
use indexmap::IndexMap;
use itertools::Itertools;

use super::{
    forward,
    forward_reads::forward_reads,
    infer_shapes, is_replaceable,
    splice::{Presence, StageBody, movable_producer},
};
use crate::{
    analysis::{
        AccessFootprint, InferredBounds, SparseUpdate, Sparsity, access_footprints, consumers,
    },
    manager::{Options, Pass},
};

pub const PASS: Pass = Pass::new(
    "stencil-collect-updates",
    "Replaces a long chain of updates of a few points each by small temps for the boxes that it changes",
    run,
)
.with_options(&[
    ("updates", "the fewest updates for each box that a chain changes (8)"),
    ("sparsity", "an update changes at most one in so many points (64)"),
]);

/// The defaults of the options. Shorter chains, and updates of whole edges, are not worth a launch.
const DEFAULT_UPDATES: usize = 8;
const DEFAULT_SPARSITY: u16 = 64;

/// The most boxes of a chain, each of which becomes a stage and a nested branch.
const MAX_BOXES: usize = 16;

type Updates<'a> = IndexMap<Value<'a>, SparseUpdate<'a>>;

/// Sparse updates, the last first, each of which updates the result of the next.
struct Chain<'u, 'a> {
    members: Vec<&'u SparseUpdate<'a>>,
    boxes: Vec<Bounds>,
    name: String,
}

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let per_box = options.value("updates")?.unwrap_or(DEFAULT_UPDATES);
    let sparsity = options.value("sparsity")?.unwrap_or(DEFAULT_SPARSITY);
    let (sparsity, mut has_changed) = (Sparsity(sparsity.into()), false);
    module.edit_functions(|function, rewriter| {
        has_changed |= collect_all(function, rewriter, sparsity, per_box)?;
        Ok(())
    })?;
    if has_changed {
        // With no patterns, the rewrite driver only erases dead code: here, the chains.
        module.rewrite(&[])?;
        module.edit_functions(infer_shapes)?;
    }
    Ok(())
}

fn collect_all<'a>(
    function: Function<'a>,
    rewriter: &Rewriter<'a>,
    sparsity: Sparsity,
    per_box: usize,
) -> Result<bool> {
    let inferred = InferredBounds::of(function);
    let temps = Stage::all_in(*function).into_iter();
    let temps = temps.filter_map(|stage| stage.results().first().copied());
    let updates: Updates = temps
        .filter(|&temp| movable_producer(temp).is_some())
        .filter_map(|temp| Some((temp, SparseUpdate::of(temp, &inferred, sparsity)?)))
        .collect();
    let ends = updates.keys().copied();
    let ends = ends.filter(|&temp| {
        is_replaceable(temp) && has_large_reader(temp, &updates, &inferred, sparsity)
    });
    let chains = ends.filter_map(|end| Some((end, Chain::ending_in(end, &updates, per_box)?)));
    let mut chains = chains.collect_vec();
    let members = chains.iter().flat_map(|(_, chain)| &chain.members);
    let members = members.map(|each| *each.apply).unique().collect_vec();
    forward_reads(&members, &inferred, rewriter);
    chains.retain(|(_, chain)| chain.is_pointwise());
    let parts = chains.iter().map(|(_, chain)| chain.parts(rewriter));
    let parts: Vec<_> = parts.try_collect()?;
    for ((end, chain), parts) in zip(&chains, parts) {
        forward(rewriter, *end, chain.patch(rewriter, &parts));
    }
    Ok(!chains.is_empty())
}

/// The updates that lead to `end`, the last first.
fn history<'u, 'a>(
    end: Value<'a>,
    updates: &'u Updates<'a>,
) -> impl Iterator<Item = &'u SparseUpdate<'a>> {
    successors(updates.get(&end), |update| updates.get(&update.previous))
}

/// Whether a large stage reads an update, other than a later update of the same chain.
fn has_large_reader<'a>(
    temp: Value<'a>,
    updates: &Updates<'a>,
    inferred: &InferredBounds<'a>,
    sparsity: Sparsity,
) -> bool {
    let own = &updates[&temp];
    let mut readers = consumers(*own.apply)
        .into_iter()
        .filter_map(|each| Stage::of(each.user));
    readers.any(|reader| {
        let is_later =
            |&result: &Value<'a>| history(result, updates).any(|each| each.previous == temp);
        let bounds = inferred.stage(reader);
        bounds.is_some_and(|bounds| !sparsity.admits(bounds.volume(), own.bounds))
            && !reader.results().iter().any(is_later)
    })
}

impl<'u, 'a> Chain<'u, 'a> {
    /// The chain that ends in `end`, if it is worth collecting and no pin needs its members.
    fn ending_in(end: Value<'a>, updates: &'u Updates<'a>, per_box: usize) -> Option<Self> {
        let last = &updates[&end];
        let members =
            history(end, updates).take_while(|each| each.apply.block() == last.apply.block());
        let members = members.collect_vec();
        let changed: Region = members
            .iter()
            .flat_map(|each| each.changed.boxes())
            .collect();
        let changed = changed.intersection(&last.bounds.into()).coalesced();
        let boxes = changed.boxes().collect_vec();
        let name = format!(
            "{}.patched",
            last.apply.schedule().get(NAME).unwrap_or("updates")
        );
        // A schedule that names the new stages was made with this pass, and its other pins allow it.
        let is_awaited = Pending::all(**last.apply)
            .iter()
            .any(|pins| pins.stage().starts_with(&name));
        let is_free = is_awaited || !members.iter().any(|each| each.apply.schedule().is_pinned());
        let pays =
            members.len() >= per_box.saturating_mul(boxes.len().max(2)) && boxes.len() <= MAX_BOXES;
        (is_free && pays).then_some(Self {
            members,
            boxes,
            name,
        })
    }

    /// Whether each update can be computed on each box, from the earlier ones at the same point alone.
    /// Any other read would inline all the chain before it once more.
    fn is_pointwise(&self) -> bool {
        let versions: HashSet<Value> = self
            .members
            .iter()
            .map(|each| each.apply.result(0))
            .collect();
        self.members.iter().all(|update| {
            let accesses = access_footprints(*update.apply, update.bounds).into_iter();
            // A read that has just been forwarded is still there, unused.
            let is_used = |access: &AccessFootprint| access.op.result(0).is_used();
            let live = accesses.filter(|access| is_used(access) && !access.points.is_empty());
            let mut reads = live.map(|access| access.reference);
            let is_version =
                |read: &Reference| versions.contains(&update.apply.operand(read.grid.position()));
            self.boxes.iter().all(|&part| update.bounds.includes(part))
                && reads.all(|read| read.offset() == Some([0; 3]) || !is_version(&read))
        })
    }

    /// The temp that the first update changes.
    fn base(&self) -> Value<'a> {
        self.members[self.members.len() - 1].previous
    }

    /// Emits the small temps, and returns each with its box.
    fn parts(&self, rewriter: &Rewriter<'a>) -> Result<Vec<(Bounds, Value<'a>)>> {
        let parts = self.boxes.iter();
        parts
            .map(|&part| Ok((part, self.emit_box(rewriter, part)?)))
            .collect()
    }

    /// Emits the apply that reads the parts in their boxes, and the base elsewhere.
    fn patch(&self, rewriter: &Rewriter<'a>, parts: &[(Bounds, Value<'a>)]) -> Value<'a> {
        let last = self.members[0];
        let (patch, body) = rewriter.before(**last.apply).apply(&[self.temp_type()]);
        patch.schedule().set(rewriter, NAME, self.name.as_str());
        body.stencil_return(&[self.choose(rewriter, patch, body, parts)], [1; 3]);
        patch.result(0)
    }

    /// Emits a read of the first of `parts` whose box holds the current point, or else of the base.
    fn choose(
        &self,
        rewriter: &Rewriter<'a>,
        patch: Apply<'a>,
        at: Builder<'a>,
        parts: &[(Bounds, Value<'a>)],
    ) -> Value<'a> {
        let read = |at: Builder<'a>, temp| at.access(patch.bind(rewriter, temp), [0; 3]);
        let Some((&(part, temp), rest)) = parts.split_first() else {
            return read(at, self.base());
        };
        let is_inside = Presence::inside(at, part, self.members[0].bounds, [0; 3]).flag(at);
        let (choice, [inside, outside]) = at.scf_if(is_inside, &[temp.grid().element]);
        inside.scf_yield(&[read(inside, temp)]);
        outside.scf_yield(&[self.choose(rewriter, patch, outside, rest)]);
        choice.result(0)
    }

    /// Emits a buffered apply that has the chain's value on `part`.
    fn emit_box(&self, rewriter: &Rewriter<'a>, part: Bounds) -> Result<Value<'a>> {
        let (last, at) = (
            self.members[0].apply,
            rewriter.before(**self.members[0].apply),
        );
        let (apply, body) = at.apply(&[self.temp_type()]);
        let members: HashSet<Apply> = self.members.iter().map(|each| each.apply).collect();
        let mut splicer = StageBody::splicer(rewriter, *apply, **last)
            .inlining(move |producer| members.contains(&producer))
            .at_points(part);
        // In this order each update finds the previous one computed, outside its own branches.
        let mut value = None;
        for update in self.members.iter().rev() {
            let returned = update.apply.body().yielded();
            value = Some(splicer.evaluate(update.apply, &returned, [0; 3])?[0].value);
        }
        body.stencil_return(&[value.expect("a chain has updates")], [1; 3]);
        apply
            .schedule()
            .set(rewriter, NAME, format!("{}.box", self.name).as_str());
        Ok(at.buffer(apply.result(0)))
    }

    fn temp_type(&self) -> Type<'a> {
        self.members[0]
            .apply
            .result(0)
            .grid()
            .with_bounds(None)
            .ty()
    }
}
