//! List scheduling for register pressure: reorders a large body to shorten its live ranges.
//!
//! ```text
//! %a = load; %b = f(%x); LONG; %c = %a * %y; write %b   ⇒   %b = f(%x); write %b; LONG; %a = load; %c = %a * %y
//! ```
//!
//! The scheduler follows program order, with two changes. Operations that would raise the pressure
//! wait until they are needed, and those that would lower it run at once. The new order is kept
//! only if it exceeds the tolerated pressure by less than the old one.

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

/// The pressure, in 32-bit words, up to which a block keeps its order. Up to here the values fit in
/// a GPU's registers, and early loads hide memory latency.
const DEFAULT_PRESSURE: i64 = 96;

/// The most operations that are delayed, or moved earlier, as one group.
const MAX_CONE: usize = 24;

/// The scheduler tries to end a live range early only if at most this many uses remain.
const MAX_LAST_USES: usize = 3;

/// How many links of users are followed from a value's last uses, in search of an operation that
/// lowers the pressure, such as a write.
const MAX_CHAIN: usize = 6;

/// The average number of live values examined for each operation, which bounds compile time.
const EXAMINED_PER_OP: usize = 8;

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let tolerated = options.value("pressure")?.unwrap_or(DEFAULT_PRESSURE);
    module.edit(|root, rewriter| {
        let stages = Stage::all_in(root).into_iter();
        let sweeps = stages.filter_map(|stage| Sweep::of(*stage));
        // Skip the `outs` form, in which two grids may alias the same field.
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
    /// The values that occupy registers now and die within the block.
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

    /// The dependence cone of `roots`: the unplaced nodes among them and their transitive
    /// predecessors, in program order. Returns `None` if there are more than `limit`.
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

    /// The change in register pressure, in 32-bit words, if the nodes of `cone` were placed.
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
            // A cone that leaves the pressure unchanged is still placed if it ends in a write,
            // because its operations are often the last users of other values.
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
