//! Cuts stores of different ranges into cells, in each of which the same temps are stored.
//!
//! ```text
//! store %a on -1..64; store %b on 0..65   ⇒   combines of {%a} | {%a, %b} | {%b}, cut at 0 and 64
//! ```

use halocline_core::{diagnostic::Result, geometry::Bounds};
use halocline_dialects::{
    ir::{Builder, Module, Rewriter, Use, Value},
    stencil::{Stage, Store},
};
use itertools::Itertools;

use crate::manager::{Options, Pass};

pub const PASS: Pass = Pass::new(
    "stencil-shape-overlap",
    "Routes stores of different ranges through combines, so that their overlap is one domain",
    run,
);

fn run(module: &mut Module, _: &Options) -> Result<()> {
    module.edit(|root, rewriter| {
        // Only consecutive stores are grouped, so all their temps are defined before the first.
        let ops = Stage::skeleton(root).into_iter();
        let runs =
            ops.chunk_by(|&op| Store::of(op).map(|store| (op.block(), store.field().grid().axes)));
        for (_, run) in &runs {
            overlap(rewriter, &run.filter_map(Store::of).collect_vec());
        }
        Ok(())
    })
}

fn overlap<'a>(rewriter: &Rewriter<'a>, stores: &[Store<'a>]) {
    let Some(hull) = stores
        .iter()
        .map(|store| store.range())
        .reduce(Bounds::hull)
    else {
        return;
    };
    let temps = assemble(rewriter.before(*stores[0]), stores, hull);
    for (store, temp) in stores.iter().zip(temps) {
        rewriter.replace_use(
            Use {
                user: **store,
                operand: 0,
            },
            temp.unwrap_or(store.temp()),
        );
    }
}

/// For each store, the temp that it writes within `cell`, if any.
fn assemble<'a>(
    builder: Builder<'a>,
    stores: &[Store<'a>],
    cell: Bounds,
) -> Vec<Option<Value<'a>>> {
    let parts = stores
        .iter()
        .map(|store| store.range().intersection(cell))
        .collect_vec();
    let first_cut = |axis: usize| {
        let edges = parts
            .iter()
            .flatten()
            .flat_map(|part| [part.lo[axis], part.hi[axis]]);
        let cut = edges
            .filter(|&edge| cell.lo[axis] < edge && edge < cell.hi[axis])
            .min()?;
        Some((axis, cut))
    };
    let Some((axis, cut)) = (0..3).rev().find_map(first_cut) else {
        return stores
            .iter()
            .zip(parts)
            .map(|(store, part)| part.map(|_| store.temp()))
            .collect();
    };
    let [lower, upper] = [cell.lo[axis]..cut, cut..cell.hi[axis]]
        .map(|range| assemble(builder, stores, cell.with_range(axis, range)));
    let sides = lower
        .into_iter()
        .zip(upper)
        .map(<[_; 2]>::from)
        .filter(|sides| *sides != [None; 2])
        .collect_vec();
    let known = stores
        .iter()
        .all(|store| store.temp().grid().bounds.is_some());
    let mut results = builder
        .combine(axis, cut, &sides, known.then_some(cell))
        .into_iter();
    parts
        .into_iter()
        .map(|part| part.and_then(|_| results.next()))
        .collect()
}
