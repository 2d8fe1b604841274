//! Gives a field that is stored in regions one stage, which chooses among them by position.
//!
//! ```text
//! %u = combine 0 at 1 lower = %edge, upper = %main   ⇒   %u = apply { if i < 1 { %edge } else { %main } }
//! store %u                                               store %u
//! ```
//!
//! The autoschedule must keep every stored temp in memory. After this pass it is free to compute
//! the regions in one kernel, which `stencil-split-index-sets` later splits again. That saves a
//! temporary if another stage reads a region, and tests of position if a region has holes.

use std::cmp::Reverse;

use halocline_core::{
    diagnostic::Result,
    geometry::{Bounds, Region},
};
use halocline_dialects::{
    ir::{Builder, Function, Module, Rewriter, Value, ops::arith},
    schedule::{NAME, Pending},
    stencil::{Apply, Stage, Store},
};
use indexmap::IndexMap;
use itertools::Itertools;

use super::{
    is_replaceable,
    splice::{Presence, movable_producer},
};
use crate::{
    analysis::{Fill, consumers, is_thin, pieces},
    manager::{Options, Pass},
};

pub const PASS: Pass = Pass::new(
    "stencil-merge-regions",
    "Gives a field that is stored in regions one stage, so that they can be planned as one kernel",
    run,
);

/// The temps that make up a store's value, each with the points that it supplies, the largest last.
type Regions<'a> = Vec<(Value<'a>, Region)>;

fn run(module: &mut Module, _: &Options) -> Result<()> {
    module.edit_functions(merge_all)?;
    // With no patterns, the rewrite driver only erases dead code: here, the combines.
    module.rewrite(&[])
}

fn merge_all<'a>(function: Function<'a>, rewriter: &Rewriter<'a>) -> Result<()> {
    let stores = Stage::skeleton(*function).into_iter().filter_map(Store::of);
    let chosen = stores.filter_map(|store| {
        let regions = regions(store);
        let (main, _) = regions.last()?;
        let name = main.producer()?.schedule().get(NAME);
        let name = name.unwrap_or("regions");
        let name = format!("{name}.merged");
        is_worth_merging(store, &regions, &name).then_some((store, regions, name))
    });
    for (store, regions, name) in chosen.collect_vec() {
        let ty = store.temp().grid().with_bounds(store.range()).ty();
        let (apply, body) = rewriter.before(*store).apply(&[ty]);
        apply.schedule().set(rewriter, NAME, name.as_str());
        let value = choose(rewriter, apply, body, &regions, store.range().into());
        body.stencil_return(&[value], [1; 3]);
        rewriter.set_operands(*store, &[apply.result(0), store.field()]);
    }
    Ok(())
}

fn regions(store: Store<'_>) -> Regions<'_> {
    let mut regions = IndexMap::<Value, Region>::new();
    for (temp, part) in pieces(store.temp(), store.range()) {
        regions.entry(temp).or_default().insert(part);
    }
    let regions = regions.into_iter().rev();
    let largest_first = regions.sorted_by_key(|(_, points)| Reverse(points.volume()));
    let regions = largest_first.map(|(temp, points)| (temp, points.coalesced()));
    regions.rev().collect()
}

fn is_worth_merging(store: Store, regions: &Regions, name: &str) -> bool {
    let producers = regions.iter().map(|&(temp, _)| {
        let apply = movable_producer(temp).filter(|apply| apply.block() == store.block());
        apply.filter(|_| Fill::of_temp(temp) == Fill::Full && is_replaceable(temp))
    });
    let Some(producers) = producers.collect::<Option<Vec<Apply>>>() else {
        return false;
    };
    let is_read = |apply: &Apply| {
        let mut uses = consumers(**apply).into_iter();
        uses.any(|each| Stage::of(each.user).is_some())
    };
    let has_holes = regions.iter().any(|(_, points)| points.boxes().count() > 1);
    // Two large regions would not be split apart again, and under a test of position they could
    // share no values between neighbouring points.
    let (volumes, whole) = (regions.iter().map(|each| each.1.volume()), store.range());
    let (all, main) = (volumes.clone().sum::<i64>(), volumes.max().unwrap_or(0));
    let has_interior = is_thin(whole.volume() - main, whole) || is_thin(all, whole);
    let is_awaited = Pending::all(*store).iter().any(|pins| pins.stage() == name);
    let is_free = is_awaited
        || !producers
            .iter()
            .any(|each| each.schedule().has_own_kernel());
    regions.len() > 1 && has_interior && is_free && (has_holes || producers.iter().any(is_read))
}

/// Emits the value of the first of `regions` that contains the current point, or an empty result if
/// none does. The point is known to lie in `open`.
fn choose<'a>(
    rewriter: &Rewriter<'a>,
    apply: Apply<'a>,
    at: Builder<'a>,
    regions: &[(Value<'a>, Region)],
    open: Region,
) -> Value<'a> {
    let element = apply.result(0).grid().element;
    let Some(((temp, points), rest)) = regions.split_first() else {
        return at.store_result(None, element);
    };
    let read = |at: Builder<'a>| {
        let value = at.access(apply.bind(rewriter, *temp), [0; 3]);
        at.store_result(Some(value), element)
    };
    let Some(is_inside) = is_inside(at, points, &open) else {
        return read(at);
    };
    let (choice, [then, otherwise]) = at.scf_if(is_inside, &[element.into_result()]);
    then.scf_yield(&[read(then)]);
    let open = open.without(points);
    otherwise.scf_yield(&[choose(rewriter, apply, otherwise, rest, open)]);
    choice.result(0)
}

/// Emits a test of whether the current point, known to lie in `open`, also lies in `points`.
/// Returns `None` if that is always true.
fn is_inside<'a>(at: Builder<'a>, points: &Region, open: &Region) -> Option<Value<'a>> {
    let all = open.hull().filter(|_| !open.without(points).is_empty())?;
    let is_exact = |&hull: &Bounds| open.intersection(&hull.into()).without(points).is_empty();
    let boxes = match points.hull().filter(is_exact) {
        Some(hull) => vec![hull],
        None => points.boxes().collect(),
    };
    let tests = boxes.into_iter();
    let tests = tests.map(|window| Presence::inside(at, window, all, [0; 3]).flag(at));
    tests.reduce(|a, b| at.compute(arith::ORI, &[a, b]))
}
