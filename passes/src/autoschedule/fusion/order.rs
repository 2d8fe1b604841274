//! The dependence graph of a block's kernels, from their temps and from hazards on fields. It tells
//! whether merging two kernels would create a cycle.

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

/// A dependence graph of a block's operations, in which the stages of each kernel are one node.
#[derive(Clone)]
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

    /// Whether another operation must run between the kernels of two stages, which forbids merging
    /// them.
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

    /// Merges the nodes of the kernels that store `stages` into one.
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

    /// Removes the node of a stage that has been inlined. Its successors now depend on its
    /// predecessors.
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
