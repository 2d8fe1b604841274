//! Reads what was stored from the temp, not from the field, and drops the stores that later ones cover.
//!
//! ```text
//! store %t to %f on R; %u = load %f   ⇒   %old = load %f; store %t to %f on R
//!                                         %u = apply { if in R { %t } else { %old } }
//! ```
//!
//! The steps of an unrolled time loop then are one chain of stages, which the planner can fuse.

use std::iter::successors;

use halocline_dialects::{
    diagnostic::Result,
    geometry::{Bounds, Region},
    ir::{Block, Builder, Comparison, Module, Rewriter, Value},
    stencil::{Buffer, Load, Stage, Store},
};
use itertools::chain;

use super::{forward, is_replaceable, shape_inference};
use crate::{
    analysis::{Fill, Memory, TimeLoop, pieces},
    manager::{Options, Pass},
};

pub const PASS: Pass = Pass::new(
    "stencil-forward-stores",
    "Makes a load after a store read the stored temp, and drops stores that later ones cover",
    run,
);

/// What one field holds at some place in a block.
struct Contents<'a> {
    memory: Memory<'a>,
    /// All of it, before the stores of `layers`.
    old: Value<'a>,
    layers: Vec<(Value<'a>, Bounds)>,
    /// The stores that nothing has read from memory, each with its points.
    unread: Vec<(Store<'a>, Region)>,
}

fn run(module: &mut Module, _: &Options) -> Result<()> {
    module.edit_functions(|function, rewriter| {
        let loops = TimeLoop::all_in(*function).into_iter();
        for block in chain([function.body()], loops.map(|each| each.op.body())) {
            forward_in(block, rewriter);
        }
        Ok(())
    })?;
    module.edit_functions(shape_inference::infer)?;
    module.rewrite(&[])
}

/// The temps that a store writes, each with its points, if it writes those whatever the data.
pub fn certain_pieces<'a>(store: Store<'a>) -> Option<Vec<(Value<'a>, Bounds)>> {
    let all = pieces(store.temp(), store.range());
    let is_full = |&(temp, _): &(Value, Bounds)| Fill::of_temp(temp) == Fill::Full;
    // What is buffered may be used only through its buffer.
    let buffered = |temp: &Value<'a>| temp.users().into_iter().find_map(Buffer::of);
    let usable = |&(temp, points): &(Value<'a>, Bounds)| {
        let last = successors(Some(temp), |temp| Some(buffered(temp)?.result(0))).last();
        (last.unwrap_or(temp), points)
    };
    all.iter()
        .all(is_full)
        .then(|| all.iter().map(usable).collect())
}

fn forward_in<'a>(block: Block<'a>, rewriter: &Rewriter<'a>) {
    let mut known: Vec<Contents> = Vec::new();
    for op in block.ops() {
        let (load, store) = (Load::of(op), Store::of(op));
        let Some(field) = load.map(Load::field).or(store.map(Store::field)) else {
            if !op.is_pure() && op.captures().iter().any(|value| value.ty().is_field()) {
                known.clear();
            }
            continue;
        };
        let (memory, at) = (Memory::of(field), rewriter.before(op));
        let own = known.iter().position(|each| each.memory == memory);
        let own = own.map(|position| known.swap_remove(position));
        known.retain(|other| !other.memory.may_alias(&memory));
        let Some(whole) = field.grid().bounds.filter(|_| field.grid().data.is_empty()) else {
            continue;
        };
        let holding = |old| Contents {
            memory,
            old,
            layers: Vec::new(),
            unread: Vec::new(),
        };
        match (store, own) {
            (Some(store), own) => {
                let Some(layers) = certain_pieces(store) else {
                    continue;
                };
                let mut own = own.unwrap_or_else(|| holding(at.load(field)));
                own.store(rewriter, store, layers);
                known.push(own);
            }
            (None, _) if !is_replaceable(op.result(0)) => {}
            (None, None) => known.push(holding(op.result(0))),
            (None, Some(mut own)) => {
                forward(rewriter, op.result(0), own.current(rewriter, at, whole));
                rewriter.erase(op);
                known.push(own);
            }
        }
    }
}

impl<'a> Contents<'a> {
    fn store(
        &mut self,
        rewriter: &Rewriter<'a>,
        store: Store<'a>,
        layers: Vec<(Value<'a>, Bounds)>,
    ) {
        let points: Region = layers.iter().map(|layer| layer.1).collect();
        let is_covered = |earlier: &mut (Store, Region)| earlier.1.without(&points).is_empty();
        for (earlier, _) in self.unread.extract_if(.., is_covered) {
            rewriter.erase(*earlier);
        }
        self.unread.push((store, points));
        self.layers.extend(layers);
    }

    /// A temp of all that the field holds on `whole`.
    fn current(&mut self, rewriter: &Rewriter<'a>, at: Builder<'a>, whole: Bounds) -> Value<'a> {
        self.old = match self.layers.last() {
            None => self.old,
            Some(&(temp, points)) if points.includes(whole) => temp,
            Some(_) => {
                let (patch, body) = at.apply(&[self.old.grid().with_bounds(None).ty()]);
                let value = self.topmost(rewriter, (*patch, body), &self.layers, whole);
                body.stencil_return(&[value], [1; 3]);
                patch.result(0)
            }
        };
        self.layers.clear();
        self.old
    }

    /// Reads the last of `layers` that has the point.
    fn topmost(
        &self,
        rewriter: &Rewriter<'a>,
        (patch, at): (Stage<'a>, Builder<'a>),
        layers: &[(Value<'a>, Bounds)],
        whole: Bounds,
    ) -> Value<'a> {
        let read = |at: Builder<'a>, temp| at.access(patch.bind(rewriter, temp), [0; 3]);
        let Some((&(temp, points), earlier)) = layers.split_last() else {
            return read(at, self.old);
        };
        let test = |comparison, axis, limit| {
            at.compare(comparison, at.coordinate(axis, [0; 3]), at.index(limit))
        };
        let along = |axis: usize| {
            let (lo, hi) = (points.lo[axis], points.hi[axis]);
            at.all(chain(
                (lo > whole.lo[axis]).then(|| test(Comparison::Ge, axis, lo)),
                (hi < whole.hi[axis]).then(|| test(Comparison::Lt, axis, hi)),
            ))
        };
        let Some(is_inside) = at.all(patch.axes().iter().filter_map(along)) else {
            return read(at, temp);
        };
        let (choice, [inside, outside]) = at.scf_if(is_inside, &[temp.grid().element]);
        inside.scf_yield(&[read(inside, temp)]);
        outside.scf_yield(&[self.topmost(rewriter, (patch, outside), earlier, whole)]);
        choice.result(0)
    }
}
