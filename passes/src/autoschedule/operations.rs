//! Counts the floating-point operations that a program must perform, which give a lower bound on
//! its arithmetic time.

use halocline_dialects::{
    ir::{
        Block, Function, Op,
        ops::{arith, math, scf, stencil},
    },
    stencil::Stage,
};

use super::cost::runs;
use crate::analysis::{InferredBounds, flow::BlockFrequencies};

/// The additions that a division or a square root counts as. [`ROUTINE`] is the figure for a maths
/// routine.
const DIVISION: f64 = 8.0;
const ROUTINE: f64 = 16.0;

/// The floating-point operations of a function, in equivalent additions, if each stage is computed
/// exactly once at each point where it is needed.
pub fn compulsory_operations(function: Function) -> f64 {
    let inferred = InferredBounds::of(function);
    let of_stage = |stage: Stage| {
        let bounds = inferred.stage(stage)?;
        let per_point = of_block(stage.body(), &BlockFrequencies::of(stage, bounds));
        Some(per_point * bounds.volume() as f64 * runs(stage) as f64)
    };
    let stages = Stage::all_in(*function).into_iter();
    stages
        .filter_map(of_stage)
        .fold(0.0, |sum, each| sum + each)
}

fn of_block<'a>(block: Block<'a>, frequencies: &BlockFrequencies<'a>) -> f64 {
    block
        .ops()
        .into_iter()
        .map(|op| of_op(op, frequencies))
        .sum()
}

/// The operations per point that `op` must perform. A branch on data counts as its cheaper side,
/// and a loop as nothing, since it may run no iterations.
fn of_op<'a>(op: Op<'a>, frequencies: &BlockFrequencies<'a>) -> f64 {
    let (frequency, blocks) = (frequencies.of_op(op), op.blocks());
    let inside = blocks.iter().map(|&block| of_block(block, frequencies));
    let may_take_any = blocks
        .iter()
        .all(|&side| frequencies.of_block(side) == frequency);
    match op.name() {
        arith::ADDF | arith::SUBF | arith::MULF | math::FMA => frequency,
        arith::DIVF | math::SQRT => DIVISION * frequency,
        stencil::MATH => ROUTINE * frequency,
        scf::IF if may_take_any && blocks.len() == 2 => inside.fold(f64::INFINITY, f64::min),
        scf::IF if may_take_any => 0.0,
        scf::IF | stencil::LEVELS => inside.sum(),
        _ => 0.0,
    }
}
