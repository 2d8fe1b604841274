//! If-conversion for GPUs: turns short data-dependent branches into selects.
//!
//! A warp that diverges executes both sides anyway, one after the other, and instructions cannot be
//! scheduled across a branch. LLVM if-converts only sides of one or two operations.
//!
//! ```text
//! %r = if %u > 0 { %u * %a } else { %u * %b }   ⇒   %x = %u * %a; %y = %u * %b
//!                                                   %r = select %u > 0, %x, %y
//! ```

use std::collections::HashSet;

use halocline_core::diagnostic::Result;
use halocline_dialects::{
    ir::{
        Module, Op, Outcome, Pattern, Rewriter, Value,
        ops::{arith, gpu, math, scf},
        require,
    },
    schedule::SELECT,
};
use itertools::{Itertools, izip};

use crate::{
    autoschedule::lowering::DEFAULT_SELECT,
    lower::loops::routines::LIKELY,
    manager::{Options, Pass},
};

pub const PASS: Pass = Pass::new(
    "select-gpu-branches",
    "Computes both sides of short branches on data in GPU kernels, and selects the result",
    run,
);

/// Operations that take an instruction or two, and are safe to speculate on any operands.
const CHEAP: [&str; 13] = [
    arith::ADDF,
    arith::SUBF,
    arith::MULF,
    arith::NEGF,
    arith::MINIMUMF,
    arith::MAXIMUMF,
    arith::CMPF,
    arith::SELECT,
    arith::ANDI,
    arith::ORI,
    arith::XORI,
    math::ABSF,
    math::FMA,
];

fn run(module: &mut Module, _: &Options) -> Result<()> {
    module.rewrite(&[Pattern::new(scf::IF, select)])
}

fn select<'a>(branch: Op<'a>, rewriter: &Rewriter<'a>) -> Outcome {
    let is_on_gpu = branch.ancestors().any(|outer| outer.is(gpu::MODULE));
    require(is_on_gpu, "it is in no GPU's kernel")?;
    require(!branch.results().is_empty(), "it chooses no value")?;
    require(branch.attribute(LIKELY).is_none(), "one side is rare")?;
    require(is_on_data(branch.operand(0)), "it compares no floats")?;
    require(is_short(branch), "its sides are expensive, or touch memory")?;

    let at = rewriter.before(branch);
    for op in contents(branch).collect_vec() {
        rewriter.move_to(op, at);
    }
    let [then, otherwise] = [0, 1].map(|side| branch.blocks()[side].yielded());
    let chosen = izip!(then, otherwise).map(|(a, b)| at.select(branch.operand(0), a, b));
    rewriter.replace(branch, &chosen.collect_vec());
    Ok(())
}

/// The operations on both sides of `branch`, without the terminators.
fn contents(branch: Op<'_>) -> impl Iterator<Item = Op<'_>> {
    let ops = branch.blocks().into_iter().flat_map(|side| side.ops());
    ops.filter(|op| !op.is(scf::YIELD))
}

/// Whether `branch` holds only cheap operations, and no more of them than its `select` key allows.
fn is_short(branch: Op) -> bool {
    let work = contents(branch).filter(|op| !op.is(arith::CONSTANT));
    let work = work.collect_vec();
    let most = branch.schedule().get(SELECT).unwrap_or(DEFAULT_SELECT) as usize;
    most > 0 && work.len() <= most && work.iter().all(|op| CHEAP.contains(&op.name()))
}

/// Whether `condition` depends on a comparison of floats. Conditions on coordinates are left as
/// branches, since few warps diverge on them.
fn is_on_data(condition: Value) -> bool {
    let (mut pending, mut seen) = (vec![condition], HashSet::new());
    while let Some(flag) = pending.pop() {
        match flag.producer().filter(|&op| seen.insert(op)) {
            Some(op) if op.is(arith::CMPF) => return true,
            Some(op) if CHEAP.contains(&op.name()) => {
                pending.extend(
                    op.operands()
                        .into_iter()
                        .filter(|each| each.ty() == flag.ty()),
                );
            }
            _ => {}
        }
    }
    false
}
