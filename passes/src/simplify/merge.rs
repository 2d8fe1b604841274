//! Merges the two sides of a branch that differ only in their arguments into one computation on
//! selected arguments.
//!
//! ```text
//! if %u > 0 { f(%q[-1], %q[0]) } else { f(%q[1], %q[0]) }   ⇒   f(select %u > 0, %q[-1], %q[1]; %q[0])
//! ```
//!
//! A warp or vector whose lanes diverge runs both sides, so this halves the work. Each point still
//! performs the same operations on the same numbers. The common code sinks below the branch, which
//! then yields only the arguments. If those are cheap, the branch itself becomes selects.

use std::collections::{HashMap, HashSet};

use halocline_dialects::{
    ir::{
        Attribute, Block, Builder, Op, Rewriter, Value,
        ops::{arith, scf, stencil},
    },
    stencil::{Load, Reference, Stage},
};
use itertools::{Itertools, izip};

use super::{
    operator::{ADDITION, Operator, cost_of, is_arithmetic},
    unify::{Pair, Pattern, Sides, private_to},
};
use crate::analysis::{Guards, Slice};

/// The highest total cost of a branch's two sides at which both are computed unconditionally.
const MAX_SPECULATION: u32 = 16 * ADDITION;

struct Merger<'m, 'a> {
    rewriter: &'m Rewriter<'a>,
    fast: Option<Attribute<'a>>,
    inputs: Vec<Value<'a>>,
    guards: Guards<'a>,
    /// The operations that have been replaced, which stay in place until the edit ends.
    erased: HashSet<Op<'a>>,
}

/// Merges the sides of a stage's branches and selects where that pays, and returns how many it
/// merged.
pub fn merge<'a>(stage: Stage<'a>, rewriter: &Rewriter<'a>, fast: Option<Attribute<'a>>) -> usize {
    let mut merger = Merger {
        rewriter,
        fast,
        inputs: stage.inputs(),
        guards: Guards::default(),
        erased: HashSet::new(),
    };
    merger.block(stage.body())
}

impl<'a> Merger<'_, 'a> {
    /// Merges the branches in `block`, and returns how many. Inner branches go first, so that a
    /// chain of `else if` becomes one computation.
    fn block(&mut self, block: Block<'a>) -> usize {
        let mut count = 0;
        for op in block.ops() {
            for inner in op.blocks() {
                count += self.block(inner);
            }
            let merged = match op.name() {
                scf::IF => self.branch(op),
                arith::SELECT => self.select(op),
                _ => None,
            };
            if let Some(values) = merged {
                self.rewriter.replace(op, &values);
                self.erased.insert(op);
                count += 1;
            }
        }
        count
    }

    fn select(&mut self, op: Op<'a>) -> Option<Vec<Value<'a>>> {
        let root = Pair::new(op.operand(1), op.operand(2), false);
        if !may_match(root) {
            return None;
        }
        let sides = Sides {
            ops: private_to(op),
            ..Sides::default()
        };
        let (steps, at) = (
            Pattern::of(&[root], &sides)?.steps(),
            self.rewriter.before(op),
        );
        let holes = holes(&steps).into_iter();
        let holes = holes.map(|hole| (hole, self.choose(at, op.operand(0), hole)));
        Some(compute(at, &steps, holes.collect(), &[root]))
    }

    fn branch(&mut self, op: Op<'a>) -> Option<Vec<Value<'a>>> {
        let (condition, blocks) = (op.operand(0), [op.region(0)?, op.region(1)?]);
        let roots = izip!(blocks[0].yielded(), blocks[1].yielded());
        let roots = roots.map(|(x, y)| Pair::new(x, y, false)).collect_vec();
        // A branch on position or on scalars is left alone: neighbouring points agree on it, and
        // run only one side.
        if !roots.iter().copied().any(may_match) || self.guards.confines(op) || !varies(condition) {
            return None;
        }
        let ops = self.contents(op);
        let selects = ops.iter().copied().filter(|&inner| self.is_select(inner));
        let sides = Sides {
            selects: selects.collect(),
            ops: ops.iter().copied().collect(),
        };
        let steps = Pattern::of(&roots, &sides)?.steps();
        let merged = steps.iter().filter(|step| step.1.is_some());
        let merged = merged.flat_map(|(pair, _)| [pair.then, pair.otherwise]);
        // Hoist the contents of inner branches that were merged. Their values may be holes, which
        // the outer side must be able to yield.
        for inner in merged.filter_map(Value::producer).rev().unique() {
            self.hoist(inner, inner.blocks());
        }

        let (at, holes) = (self.rewriter.before(op), holes(&steps));
        let arguments = if self.can_go(op, &holes) {
            self.hoist(op, blocks);
            let holes = holes.iter();
            holes
                .map(|&hole| self.choose(at, condition, hole))
                .collect()
        } else {
            self.yielding(op, &holes)
        };
        Some(compute(
            at,
            &steps,
            izip!(holes, arguments).collect(),
            &roots,
        ))
    }

    /// The operations inside `op` that have not been replaced.
    fn contents(&self, op: Op<'a>) -> Vec<Op<'a>> {
        let mut found = Vec::new();
        for inner in op.blocks().into_iter().flat_map(Block::ops) {
            if !inner.is(scf::YIELD) && !self.erased.contains(&inner) {
                found.push(inner);
                found.extend(self.contents(inner));
            }
        }
        found
    }

    /// Whether `op` is a branch that can be treated as a select: it is cheap, and both sides are
    /// safe to run at every point.
    fn is_select(&mut self, op: Op<'a>) -> bool {
        op.is(scf::IF) && self.is_harmless(op) && {
            let ops = self.contents(op);
            ops.iter().copied().map(cost_of).sum::<u32>() <= MAX_SPECULATION
                && ops.into_iter().all(|inner| self.is_harmless(inner))
        }
    }

    /// Whether `op` is safe to hoist out of a branch on data. Reads of temps are, because bounds
    /// inference does not shrink a halo for such a branch.
    fn is_harmless(&mut self, op: Op<'a>) -> bool {
        match op.name() {
            scf::IF => !self.guards.confines(op),
            stencil::ACCESS => op.operand(0).ty().is_temp(),
            name => name == stencil::INDEX || is_arithmetic(op),
        }
    }

    /// Whether a branch that yields only `holes` is safe and cheap enough to become selects.
    fn can_go(&mut self, branch: Op<'a>, holes: &[Pair<'a>]) -> bool {
        let mut ops = self.contents(branch);
        if !ops.iter().all(|&op| self.is_harmless(op)) {
            return false;
        }
        let values = holes.iter().flat_map(|hole| [hole.then, hole.otherwise]);
        let slice = Slice::of(&values.collect_vec());
        ops.retain(|&op| slice.needs(op));
        // Hoisting the read of a field that only one side loads would add memory traffic wherever
        // that side is not taken.
        let is_loaded_anyway = |read: Op<'a>, grid: Value<'a>| {
            let side = branch.blocks().into_iter();
            let side = side.filter(|&side| read.ancestor_in(side).is_some());
            let side = side.exactly_one().ok();
            Load::defining(self.inputs[grid.position()]).is_none()
                || (grid.users().iter())
                    .any(|user| side.and_then(|s| user.ancestor_in(s)).is_none())
        };
        ops.iter().copied().map(cost_of).sum::<u32>() <= MAX_SPECULATION
            && ops
                .iter()
                .all(|&op| Reference::of(op).is_none_or(|read| is_loaded_anyway(op, read.grid)))
    }

    /// Moves the operations in `blocks` to just before `branch`.
    fn hoist(&self, branch: Op<'a>, blocks: impl IntoIterator<Item = Block<'a>>) {
        for block in blocks {
            self.empty(block, self.rewriter.before(branch));
        }
    }

    fn empty(&self, side: Block<'a>, to: Builder<'a>) {
        for op in side.ops().into_iter().filter(|op| !op.is(scf::YIELD)) {
            self.rewriter.move_to(op, to);
        }
    }

    /// Moves the sides of `branch` into a new one that yields the `holes`, and returns its results.
    fn yielding(&self, branch: Op<'a>, holes: &[Pair<'a>]) -> Vec<Value<'a>> {
        let types = holes.iter().map(|hole| hole.then.ty()).collect_vec();
        let at = self.rewriter.before(branch);
        let (new, [then, otherwise]) = at.scf_if(branch.operand(0), &types);
        for (side, to) in izip!(branch.blocks(), [then, otherwise]) {
            self.empty(side, to);
        }
        then.scf_yield(&holes.iter().map(|hole| hole.then).collect_vec());
        let signed = holes.iter().map(|&hole| self.otherwise(otherwise, hole));
        otherwise.scf_yield(&signed.collect_vec());
        new.results()
    }

    fn otherwise(&self, at: Builder<'a>, hole: Pair<'a>) -> Value<'a> {
        match hole.is_negated {
            true => Operator::Neg.build(at, &[hole.otherwise], self.fast),
            false => hole.otherwise,
        }
    }

    fn choose(&self, at: Builder<'a>, condition: Value<'a>, hole: Pair<'a>) -> Value<'a> {
        at.select(condition, hole.then, self.otherwise(at, hole))
    }
}

type Matches<'a> = [(Pair<'a>, Option<Vec<Pair<'a>>>)];

fn holes<'a>(steps: &Matches<'a>) -> Vec<Pair<'a>> {
    let holes = steps.iter().filter(|step| step.1.is_none());
    let pairs = holes.map(|step| step.0);
    pairs.filter(|pair| !pair.is_one_value()).collect()
}

/// Builds the merged operations, given the `values` of the holes, and returns the values of
/// `roots`.
fn compute<'a>(
    at: Builder<'a>,
    steps: &Matches<'a>,
    mut values: HashMap<Pair<'a>, Value<'a>>,
    roots: &[Pair<'a>],
) -> Vec<Value<'a>> {
    for (pair, operands) in steps {
        let value = match (pair.then.producer(), operands) {
            (Some(model), Some(operands)) => {
                let operands = operands.iter().map(|each| values[each]).collect_vec();
                match operands[..] {
                    [test, x, y] if model.is(scf::IF) => at.select(test, x, y),
                    _ => at.copy(model, &operands).result(0),
                }
            }
            _ => pair.then,
        };
        values.entry(*pair).or_insert(value);
    }
    roots.iter().map(|root| values[root]).collect()
}

/// A quick test that rules out most branches: the two values must differ, and neither may be just a
/// constant, a read or an argument.
fn may_match(pair: Pair) -> bool {
    let is_computed = |value: Value| value.producer().is_some_and(|op| cost_of(op) > 0);
    pair.then != pair.otherwise && is_computed(pair.then) && is_computed(pair.otherwise)
}

/// Whether a condition depends on more than constants and scalars.
fn varies(condition: Value) -> bool {
    let (mut pending, mut seen) = (vec![condition], HashSet::new());
    while let Some(value) = pending.pop() {
        match value.producer() {
            Some(op) if !is_arithmetic(op) => return true,
            Some(op) if seen.insert(op) => pending.extend(op.operands()),
            None if Stage::of(value.block().parent()).is_none() => return true,
            _ => {}
        }
    }
    false
}
