//! Makes one sweep of the sweeps and applies that work on the same columns.
//!
//! ```text
//! %s = sweep { forward { s = s[-1] + %a } }      %x = sweep {
//! %t = apply { 2 * %s }                     ⇒      forward  { s = s[-1] + %a }
//! %r = sweep { backward { r = r[1] + %t } }        forward  { t = 2 * s }
//!                                                  backward { r = r[1] + t }
//!                                                  backward { x = r }
//!                                                }
//! ```
//!
//! The states are renamed, as in SSA construction, so that each serves one purpose. A variable gets
//! a state for each direction in which it is assigned, initial values are copied in where they are
//! first read, and results are copied out to states that nothing reads. `stencil-fuse-levels` then
//! fuses the copies with the neighbouring loops, and most states end up in registers.

mod build;
mod group;
mod outputs;
mod versions;

use std::collections::HashSet;

use halocline_core::diagnostic::Result;
use halocline_dialects::{
    ir::{Function, Module},
    stencil::{Stage, Sweep},
};

use self::{group::Group, outputs::Outputs, versions::Program};
use super::{fusion::restore_order, infer_shapes};
use crate::{
    analysis::{InferredBounds, target},
    manager::{Options, Pass},
};

pub const PASS: Pass = Pass::new(
    "stencil-merge-sweeps",
    "Makes one sweep of the sweeps on the same columns, and of the applies between and beside them",
    run,
)
.with_options(&[(
    "target",
    "cpu, cuda, rocm or vulkan; by default, what is compiled for",
)]);

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let machine = options.target()?;
    let cores = target::hardware(module.root(), machine)?.datasheet.cores;
    let enough_columns = if machine.is_gpu() {
        (cores * target::ENOUGH_THREADS) as i64
    } else {
        0
    };
    // One group at a time: two groups that are each acyclic may form a cycle with one another.
    let mut done = HashSet::new();
    while let Some(merged) = merge_next(module, &done, enough_columns)? {
        done.insert(merged);
        module.edit(|root, rewriter| {
            let mut stages = Stage::all_in(root).into_iter();
            let merged = stages.find(|stage| stage.identity() == merged);
            merged.map_or(Ok(()), |stage| restore_order(stage.block(), rewriter))
        })?;
    }
    if done.is_empty() {
        return Ok(());
    }
    module.edit_functions(|function, rewriter| {
        // Erase the stages that are now dead: they computed initial values of states that are
        // always written before they are read.
        for stage in Stage::all_in(*function).into_iter().rev() {
            let is_unused = stage.results().iter().all(|temp| temp.users().is_empty());
            if is_unused && !stage.writes_fields() {
                rewriter.erase(*stage);
            }
        }
        infer_shapes(function, rewriter)
    })
}

/// Merges the group of the first sweep that is not `done`, and returns the identity of the result.
fn merge_next(
    module: &mut Module,
    done: &HashSet<usize>,
    enough_columns: i64,
) -> Result<Option<usize>> {
    module.edit(|root, rewriter| {
        for function in Function::all_in(root) {
            let stages = Stage::all_in(*function).into_iter();
            let sweeps = stages.filter_map(|stage| Sweep::of(*stage));
            let mut open = sweeps
                .filter(|sweep| !done.contains(&sweep.identity()))
                .peekable();
            if open.peek().is_none() {
                continue;
            }
            let inferred = InferredBounds::of(function);
            if let Some(group) =
                open.find_map(|sweep| Group::around(sweep, &inferred, done, enough_columns))
            {
                let mut program = Program::of(&group, &inferred);
                let outputs = Outputs::of(&group, &inferred, &mut program);
                let merged = build::sweep(rewriter, &group, &program)?;
                outputs.connect(rewriter, merged);
                group.members.iter().for_each(|&old| rewriter.erase(*old));
                return Ok(Some(merged.identity()));
            }
        }
        Ok(None)
    })
}
