//! Hoists reads of computed temps out of guards that most points pass, provided that the producer
//! need not be computed on more points.
//!
//! ```text
//! if k < 1 { 0 } else { %t[0, 0, 0] }   ⇒   %v = %t[0, 0, 0]; if k < 1 { 0 } else { %v }
//! ```
//!
//! A producer that is inlined inside a guard cannot share values with the code outside it.

use halocline_core::{diagnostic::Result, geometry::Bounds};
use halocline_dialects::{
    ir::{Function, Module, Op, Rewriter},
    stencil::{Apply, Levels, Stage, Sweep},
};

use super::splice::inlinable;
use crate::{
    analysis::{InferredBounds, flow::BlockFrequencies},
    manager::{Options, Pass},
};

pub const PASS: Pass = Pass::new(
    "stencil-hoist-reads",
    "Takes reads of applies out of guards that most points pass, so that inlining can share them",
    run,
);

fn run(module: &mut Module, _: &Options) -> Result<()> {
    module.edit(|root, rewriter| {
        for function in Function::all_in(root) {
            let inferred = InferredBounds::of(function);
            for stage in Stage::all_in(*function) {
                let is_unrolled = Apply::of(*stage).is_some_and(Apply::is_unrolled);
                if let Some(bounds) = inferred.stage(stage).filter(|_| !is_unrolled) {
                    hoist(rewriter, stage, bounds, &inferred);
                }
            }
        }
        Ok(())
    })
}

fn hoist<'a>(
    rewriter: &Rewriter<'a>,
    stage: Stage<'a>,
    bounds: Bounds,
    inferred: &InferredBounds<'a>,
) {
    let (frequencies, inputs) = (BlockFrequencies::of(stage, bounds), stage.inputs());
    let is_top =
        |op: &Op<'a>| op.block() == stage.body() || Levels::of(op.block().parent()).is_some();
    for (op, read) in stage.references().into_iter().filter(|(op, _)| !is_top(op)) {
        let input = inputs.get(read.grid.position());
        let producer = input.and_then(|&temp| inlinable(temp, &read));
        let computed = producer.and_then(|(producer, _)| inferred.stage(*producer));
        let Some((computed, top)) = computed.zip(op.ancestors().find(is_top)) else {
            continue;
        };
        let levels = Levels::of(top.block().parent()).zip(Sweep::of(*stage));
        let points = levels.map_or(bounds, |(levels, sweep)| {
            bounds.with_range(sweep.axis(), levels.range())
        });
        let is_usual = frequencies.of_op(op) > BlockFrequencies::MOST * frequencies.of_op(top);
        if is_usual && read.data.is_empty() && computed.includes(read.footprint(points)) {
            rewriter.move_to(op, rewriter.before(top));
        }
    }
}
