//! Which kernels must run before which, through temps and through the hazards of fields.

use std::collections::HashMap;

use halocline_dialects::ir::Op;
use itertools::{Itertools, iproduct};
use petgraph::{
    Direction::{self, Incoming, Outgoing},
    stable_graph::{NodeIndex, StableDiGraph},
    visit::{Dfs, Walker},
};

use super::graph::{Graph, StageId};
use crate::transform::canonicalize::order::dependences;

/// The operations of a block, with the stages of each kernel drawn together.
pub struct Order {
    edges: StableDiGraph<(), ()>,
    /// The node of the kernel that stores each stage.
    nodes: Vec<NodeIndex>,
}

impl Order {
    pub fn of(graph: &Graph) -> Self {
        let (ops, mut edges) = (graph.block.ops(), StableDiGraph::new());
        let nodes = ops.iter().map(|_| edges.add_node(())).collect_vec();
        for (earlier, later) in dependences(&ops).into_iter().unique() {
            edges.add_edge(nodes[earlier], nodes[later], ());
        }
        let nodes: HashMap<Op, NodeIndex> = ops.into_iter().zip(nodes).collect();
        Self {
            edges,
            nodes: graph
                .stages
                .iter()
                .map(|each| nodes[&*each.stage])
                .collect(),
        }
    }

    /// Whether something else must run between the kernels of two stages.
    pub fn separates(&self, a: StageId, b: StageId) -> bool {
        let leads = |from: NodeIndex, to: NodeIndex| {
            let mut others = Dfs::empty(&self.edges);
            others.stack = self
                .edges
                .neighbors(from)
                .filter(|&next| next != to)
                .collect();
            others.iter(&self.edges).contains(&to)
        };
        let (a, b) = (self.nodes[a], self.nodes[b]);
        leads(a, b) || leads(b, a)
    }

    /// Makes one kernel of those that store `stages`.
    pub fn merge(&mut self, stages: &[StageId]) {
        let kept = self.nodes[stages[0]];
        for &stage in stages {
            let gone = std::mem::replace(&mut self.nodes[stage], kept);
            if gone != kept && self.edges.contains_node(gone) {
                let [before, after] = [Incoming, Outgoing].map(|side| self.neighbours(gone, side));
                self.edges.remove_node(gone);
                self.connect(&before, &[kept]);
                self.connect(&[kept], &after);
            }
        }
    }

    /// Takes away the kernel of a stage. What waited for that now waits for its inputs.
    pub fn dissolve(&mut self, stage: StageId) {
        let gone = self.nodes[stage];
        let [before, after] = [Incoming, Outgoing].map(|side| self.neighbours(gone, side));
        self.edges.remove_node(gone);
        self.connect(&before, &after);
    }

    fn neighbours(&self, node: NodeIndex, side: Direction) -> Vec<NodeIndex> {
        self.edges.neighbors_directed(node, side).collect()
    }

    fn connect(&mut self, earlier: &[NodeIndex], later: &[NodeIndex]) {
        for (&from, &to) in iproduct!(earlier, later).filter(|(from, to)| from != to) {
            self.edges.update_edge(from, to, ());
        }
    }
}
