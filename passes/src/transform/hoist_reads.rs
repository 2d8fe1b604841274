//! Takes reads of computed temps out of guards that most points pass, where no temp grows by it.
//!
//! ```text
//! if k < 1 { 0 } else { %t[0, 0, 0] }   ⇒   %v = %t[0, 0, 0]; if k < 1 { 0 } else { %v }
//! ```
//!
//! A producer that is inlined under a guard is shared with nothing outside it.

use halocline_core::{diagnostic::Result, geometry::Bounds};
use halocline_dialects::{
    ir::{Function, Module, Op, Rewriter},
    stencil::{Apply, Levels, Load, Stage, Sweep},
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

/// Takes reads out of all guards, so that a chain of stages shares everything. The temps grow, and so
/// the fields need room. What is computed beyond a guard is made of anything, and never chosen.
pub fn hoist_all<'a>(function: Function<'a>, rewriter: &Rewriter<'a>) {
    let stages = Stage::all_in(*function);
    // A loop may never end on such values, and the lanes of an unrolled apply must stay in place.
    let cannot_grow = |stage: &Stage| {
        let is_loop = |op: Op| op.is("scf.while") || op.is("scf.for");
        Apply::of(**stage).is_none_or(Apply::is_unrolled)
            || stage.descendants().into_iter().any(is_loop)
    };
    if stages.iter().any(cannot_grow) {
        return;
    }
    for stage in stages {
        let inputs = stage.inputs();
        for (op, read) in stage.references() {
            // A field that only one branch reads may stay in memory wherever it is not taken.
            let input = inputs[read.grid.position()];
            let is_rare = Load::defining(input).is_some()
                && input.uses().len() == 1
                && read.grid.uses().len() == 1;
            let top = op.ancestor_in(stage.body()).filter(|&top| top != op);
            if let Some(top) = top.filter(|_| !is_rare && op.operands().len() == 1) {
                rewriter.move_to(op, rewriter.before(top));
            }
        }
    }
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
