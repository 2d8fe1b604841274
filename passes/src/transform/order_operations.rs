//! List scheduling for register pressure: orders a large body so that its values live shorter.
//!
//! ```text
//! %a = load; %b = f(%x); LONG; %c = %a * %y; write %b   ⇒   %b = f(%x); write %b; LONG; %a = load; %c = %a * %y
//! ```
//!
//! It follows the order written, with two changes. What would raise the pressure waits until it is
//! needed, and what would lower it runs at once. The new order is kept only if it is the better one.

use std::collections::BTreeSet;

use halocline_core::diagnostic::Result;
use halocline_dialects::{
    ir::{Block, Module, Rewriter},
    stencil::{Levels, Stage, Sweep},
};
use itertools::Itertools;

use crate::{
    analysis::DependenceGraph,
    manager::{Options, Pass},
};

pub const PASS: Pass = Pass::new(
    "stencil-order-operations",
    "Orders the operations of large sweeps so that fewer values are live at once",
    run,
)
.with_options(&[(
    "pressure",
    "the live 32-bit words up to which a block keeps its order (96)",
)]);

/// Below this, values stay in a GPU's registers in any order, and early loads hide their latency.
const DEFAULT_PRESSURE: i64 = 96;

/// The most operations that wait, or run early, together.
const MAX_CONE: usize = 24;

/// A value with more uses left than this is not about to die.
const MAX_LAST_USES: usize = 3;

/// The most steps from a value's last use to the operation that ends the chain, such as a write.
const MAX_CHAIN: usize = 6;

/// The live values that are examined for each operation, on average.
const EXAMINED_PER_OP: usize = 8;

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let tolerated = options.value("pressure")?.unwrap_or(DEFAULT_PRESSURE);
    module.edit(|root, rewriter| {
        let stages = Stage::all_in(root).into_iter();
        let sweeps = stages.filter_map(|stage| Sweep::of(*stage));
        // In the `outs` form two grids may be one field.
        for sweep in sweeps.filter(|sweep| !sweep.writes_fields()) {
            for phase in sweep.levels().into_iter().flat_map(Levels::phases) {
                reorder(rewriter, *sweep, phase, tolerated);
            }
        }
        Ok(())
    })
}

fn reorder<'a>(rewriter: &Rewriter<'a>, stage: Stage<'a>, block: Block<'a>, tolerated: i64) {
    let ops = block.ops();
    for inner in ops.iter().flat_map(|op| op.blocks()) {
        reorder(rewriter, stage, inner, tolerated);
    }
    if 2 * ops.len() as i64 <= tolerated {
        return;
    }
    let graph = DependenceGraph::of(stage, block);
    let excess = |order: &[usize]| -> i64 {
        let pressures = graph.pressures(order).into_iter();
        pressures.map(|live| (live - tolerated).max(0).pow(2)).sum()
    };
    let written = excess(&(0..graph.nodes.len()).collect_vec());
    if written == 0 {
        return;
    }
    let order = Scheduler::new(&graph).run();
    if excess(&order) < written {
        let end = match ops.get(order.len()) {
            Some(&terminator) => rewriter.before(terminator),
            None => rewriter.at_end(block),
        };
        for node in order {
            rewriter.move_to(ops[node], end);
        }
    }
}

struct Scheduler<'g> {
    graph: &'g DependenceGraph,
    order: Vec<usize>,
    is_placed: Vec<bool>,
    /// For each value, its users that are not placed yet.
    uses_left: Vec<usize>,
    /// The values that take registers now, and will not for ever.
    live: BTreeSet<usize>,
}

impl<'g> Scheduler<'g> {
    fn new(graph: &'g DependenceGraph) -> Self {
        Self {
            graph,
            order: Vec::new(),
            is_placed: vec![false; graph.nodes.len()],
            uses_left: graph.values.iter().map(|value| value.users.len()).collect(),
            live: BTreeSet::new(),
        }
    }

    fn run(mut self) -> Vec<usize> {
        let (graph, mut credit) = (self.graph, 0);
        for (number, node) in graph.nodes.iter().enumerate() {
            let is_free =
                |&value: &usize| graph.values[value].is_live_in || graph.values[value].words == 0;
            if node.predecessors.is_empty() && node.results.iter().all(is_free) {
                self.place(&[number]);
            }
        }
        for (number, node) in graph.nodes.iter().enumerate() {
            let cone = self.cone(&[number], usize::MAX).unwrap_or_default();
            if node.writes || cone.len() >= MAX_CONE || self.growth(&cone) <= 0 {
                self.place(&cone);
            }
            credit += EXAMINED_PER_OP;
            if credit >= self.live.len() {
                credit = 0;
                for value in self.live.iter().copied().collect_vec() {
                    self.retire(value);
                }
            }
        }
        self.place(&(0..graph.nodes.len()).collect_vec());
        self.order
    }

    /// The nodes that are not placed among `roots` and their predecessors, in the order written;
    /// none if they are more than `limit`.
    fn cone(&self, roots: &[usize], limit: usize) -> Option<Vec<usize>> {
        let (mut found, mut pending) = (BTreeSet::new(), roots.to_vec());
        while let Some(node) = pending.pop() {
            if !self.is_placed[node] && found.insert(node) {
                if found.len() > limit {
                    return None;
                }
                pending.extend(&self.graph.nodes[node].predecessors);
            }
        }
        Some(found.into_iter().collect())
    }

    /// The words by which the pressure would rise if `cone` were placed.
    fn growth(&self, cone: &[usize]) -> i64 {
        let (nodes, values) = (&self.graph.nodes, &self.graph.values);
        let own = |&node: &usize| nodes[node].results.iter().map(|&value| &values[value]);
        let born = cone
            .iter()
            .flat_map(own)
            .filter(|value| !value.is_live_in && (value.is_live_out || !value.users.is_empty()));
        let used = cone.iter().flat_map(|&node| &nodes[node].operands);
        let dead = used
            .sorted_unstable()
            .dedup_with_count()
            .filter(|&(uses, &value)| uses == self.uses_left[value] && !values[value].is_live_out);
        born.map(|value| value.words).sum::<i64>()
            - dead.map(|(_, &value)| values[value].words).sum::<i64>()
    }

    /// Places the last uses of a live value, and the chain after them, if that lowers the pressure.
    fn retire(&mut self, value: usize) {
        if !(1..=MAX_LAST_USES).contains(&self.uses_left[value]) {
            return;
        }
        let (nodes, values) = (&self.graph.nodes, &self.graph.values);
        let mut roots = values[value].users.clone();
        for _ in 0..MAX_CHAIN {
            let Some(cone) = self.cone(&roots, MAX_CONE) else {
                return;
            };
            // A tie that ends in a write is worth taking: what it computes on the way is often
            // all that keeps other values alive.
            let ends_in_write = cone.last().is_some_and(|&last| nodes[last].writes);
            if self.growth(&cone) < i64::from(ends_in_write) {
                return self.place(&cone);
            }
            let results = roots.iter().flat_map(|&root| &nodes[root].results);
            let next = results.flat_map(|&result| &values[result].users).copied();
            roots = cone
                .iter()
                .copied()
                .chain(next)
                .sorted_unstable()
                .dedup()
                .collect();
            if roots.len() == cone.len() {
                return;
            }
        }
    }

    fn place(&mut self, nodes: &[usize]) {
        for &number in nodes {
            if std::mem::replace(&mut self.is_placed[number], true) {
                continue;
            }
            self.order.push(number);
            let (node, values) = (&self.graph.nodes[number], &self.graph.values);
            for &value in &node.operands {
                self.uses_left[value] -= 1;
                if self.uses_left[value] == 0 {
                    self.live.remove(&value);
                }
            }
            let mortal = node.results.iter().filter(|&&value| {
                values[value].words > 0 && !values[value].is_live_out && self.uses_left[value] > 0
            });
            self.live.extend(mortal);
        }
    }
}
