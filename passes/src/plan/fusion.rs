//! Decides which temps are computed again where they are read, and which are kept in memory.
//!
//! The decision is written as `stencil.buffer`, through which `stencil-inlining` does not go.

use std::collections::{HashMap, HashSet};

use halocline_dialects::{
    diagnostic::Result,
    geometry::{Point, add},
    ir::{Module, Op, Value},
    stencil::Stage,
};
use itertools::Itertools;

use crate::{
    analysis::Guards,
    manager::{Options, Pass},
    rewrite::keep_in_memory,
    splice::inlinable,
};

pub(crate) const PASS: Pass = Pass::new(
    "stencil-plan-fusion",
    "Buffers the temps that would cost more to compute again than to keep in memory",
    run,
)
.with_options(&[(
    "budget",
    "operations a point that one kernel may spend on computing values again (500)",
)]);

/// About what a GPU computes while it moves the dozen numbers a point of a typical kernel.
const DEFAULT_BUDGET: usize = 500;

/// One place at which inlining would put a stage's body.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Site<'a> {
    kernel: Stage<'a>,
    /// A number for the guards around the place. Those in different branches share nothing.
    scope: usize,
    offset: Point,
}

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let budget = options.value("budget")?.unwrap_or(DEFAULT_BUDGET);
    module.edit(|root, rewriter| {
        for stage in too_dear(&Stage::all_in(root), budget) {
            let unbuffered =
                |temp: &Value| temp.users().iter().any(|user| !user.is("stencil.buffer"));
            for temp in stage.results().into_iter().rev().filter(unbuffered) {
                keep_in_memory(rewriter, *stage, temp);
            }
        }
        Ok(())
    })
}

/// Walks from consumers to producers, counting the copies that inlining would make of each.
fn too_dear<'a>(stages: &[Stage<'a>], budget: usize) -> Vec<Stage<'a>> {
    let mut sites: HashMap<Stage, HashSet<Site>> = HashMap::new();
    let mut scopes: HashMap<(Site, Op), usize> = HashMap::new();
    let mut scope = |outer, op| {
        let next = scopes.len() + 1;
        *scopes.entry((outer, op)).or_insert(next)
    };
    let (mut guards, mut kept) = (Guards::default(), Vec::new());
    let mut spent: HashMap<Stage, usize> = HashMap::new();
    for &stage in stages.iter().rev() {
        let (mut own, cost) = (sites.remove(&stage).unwrap_or_default(), cost(stage));
        let copies = own.iter().counts_by(|site| site.kernel);
        let extra = |copies: usize| copies.saturating_sub(1) * cost;
        let fits = |(kernel, &count): (&Stage<'a>, &usize)| {
            spent.get(kernel).unwrap_or(&0) + extra(count) <= budget
        };
        // Kernels that are merged later share their copies; the others each pay for their own.
        if copies.iter().all(fits) && extra(copies.len()) <= budget {
            for (kernel, count) in copies {
                *spent.entry(kernel).or_default() += extra(count);
            }
        } else {
            kept.push(stage);
            own.clear();
        }
        let mut users = stage.results().into_iter().flat_map(Value::users);
        if own.is_empty() || users.any(|user| Stage::of(user).is_none()) {
            own.insert(Site {
                kernel: stage,
                scope: 0,
                offset: [0; 3],
            });
        }
        let inputs = stage.inputs();
        for (op, read) in stage.references() {
            let Some((producer, offset)) = inputs
                .get(read.grid.position())
                .and_then(|&temp| inlinable(temp, &read))
            else {
                continue;
            };
            let mut inside_out = [op]
                .into_iter()
                .chain(op.ancestors())
                .take_while(|&inner| inner != *stage);
            let branch = inside_out
                .find(|inner| guards.confines(inner.block().parent()))
                .and_then(|inner| inner.block().ops().pop());
            sites
                .entry(*producer)
                .or_default()
                .extend(own.iter().map(|&site| Site {
                    scope: branch.map_or(site.scope, |end| scope(site, end)),
                    offset: add(site.offset, offset),
                    ..site
                }));
        }
    }
    kept
}

/// The work of one run of a stage's body, in additions.
pub fn cost(stage: Stage) -> usize {
    let weight = |op: Op| match op.name() {
        "arith.constant" | "scf.yield" | "stencil.store_result" => 0,
        "arith.divf" | "math.sqrt" | "arith.divsi" | "arith.remsi" => 10,
        "stencil.math" => 50,
        "scf.while" | "scf.for" => 100,
        _ => 1,
    };
    stage.descendants().into_iter().map(weight).sum()
}
