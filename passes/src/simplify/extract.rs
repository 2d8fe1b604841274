//! Extraction: chooses one node from each e-class, minimising the cost of the resulting DAG.
//!
//! egg's extractor counts a shared value once for each use. This one starts from the program as
//! written and makes only changes that lower the total cost, so its result is never worse.

use std::collections::{BTreeMap, HashSet};

use egg::Id;
use itertools::Itertools;

use super::language::{Graph, Symbol};

const MAX_PASSES: usize = 4;

/// The chosen node of each e-class. Classes and nodes are both identified by the `Id` under which
/// they were added to the e-graph.
pub struct Selection<'g> {
    graph: &'g Graph,
    choices: Vec<Id>,
    uses: Vec<u32>,
    cost: u32,
}

impl<'g> Selection<'g> {
    pub fn cheapest(graph: &'g Graph, roots: &[Id]) -> Self {
        let nodes = (0..graph.nodes().len()).map(Id::from).collect_vec();
        let mut selection = Self {
            graph,
            choices: nodes.clone(),
            uses: vec![0; nodes.len()],
            cost: 0,
        };
        // Start with each class's constant, or else its oldest node. The operands of that node are
        // older still, so these choices form no cycle.
        let is_number = |node: &&Id| matches!(graph.id_to_node(**node).kind, Symbol::Number(_));
        for &node in nodes.iter().rev().chain(nodes.iter().filter(is_number)) {
            let class = selection.class(node);
            selection.choices[class] = node;
        }
        selection.acquire(roots);
        for _ in 0..MAX_PASSES {
            let before = selection.cost;
            nodes.iter().for_each(|&node| selection.attempt(&[node]));
            for group in selection.groups(&nodes) {
                selection.attempt(&group);
            }
            if selection.cost == before {
                break;
            }
        }
        selection
    }

    pub fn choice(&self, class: Id) -> Id {
        self.choices[self.class(class)]
    }

    pub fn is_used(&self, class: Id) -> bool {
        self.uses[self.class(class)] > 0
    }

    fn class(&self, node: Id) -> usize {
        self.graph.find(node).into()
    }

    fn operands(&self, node: Id) -> &'g [Id] {
        &self.graph.id_to_node(node).operands
    }

    fn price(&self, node: Id) -> u32 {
        match self.graph.id_to_node(node).kind {
            Symbol::Operator(operator) => operator.cost(self.graph[node].data.is_uniform),
            _ => 0,
        }
    }

    /// Groups of nodes that need the same value which is not yet computed, such as a reciprocal.
    /// Choosing them may pay only if all are chosen together.
    fn groups(&self, nodes: &[Id]) -> Vec<Vec<Id>> {
        let mut groups: BTreeMap<usize, Vec<Id>> = BTreeMap::new();
        for &node in nodes.iter().filter(|&&node| self.is_used(node)) {
            for &new in self
                .operands(node)
                .iter()
                .filter(|&&each| !self.is_used(each))
            {
                groups.entry(self.class(new)).or_default().push(node);
            }
        }
        groups
            .into_values()
            .filter(|group| group.len() > 1)
            .collect()
    }

    /// Chooses `nodes` for their classes, and undoes that unless it lowers the cost and forms no
    /// cycle.
    fn attempt(&mut self, nodes: &[Id]) {
        let (before, mut replaced) = (self.cost, Vec::new());
        for &node in nodes {
            if self.is_used(node) && self.choice(node) != node {
                replaced.push(self.choose(node));
            }
        }
        if self.cost >= before || replaced.iter().any(|&class| self.needs_itself(class)) {
            for node in replaced.into_iter().rev() {
                self.choose(node);
            }
        }
    }

    /// Chooses `node` for its class, which must be in use, and returns the previous choice.
    fn choose(&mut self, node: Id) -> Id {
        let (class, former) = (self.class(node), self.choice(node));
        self.acquire(self.operands(node));
        self.choices[class] = node;
        self.cost = self.cost + self.price(node) - self.price(former);
        self.release(self.operands(former));
        former
    }

    fn acquire(&mut self, classes: &[Id]) {
        let mut pending = classes.to_vec();
        while let Some(next) = pending.pop() {
            let (class, node) = (self.class(next), self.choice(next));
            self.uses[class] += 1;
            if self.uses[class] == 1 {
                self.cost += self.price(node);
                pending.extend(self.operands(node));
            }
        }
    }

    fn release(&mut self, classes: &[Id]) {
        let mut pending = classes.to_vec();
        while let Some(next) = pending.pop() {
            let (class, node) = (self.class(next), self.choice(next));
            self.uses[class] -= 1;
            if self.uses[class] == 0 {
                self.cost -= self.price(node);
                pending.extend(self.operands(node));
            }
        }
    }

    fn needs_itself(&self, class: Id) -> bool {
        let (start, mut seen) = (self.choice(class), HashSet::new());
        let mut pending = self.operands(start).to_vec();
        while let Some(node) = pending.pop().map(|class| self.choice(class)) {
            if node == start {
                return true;
            } else if seen.insert(node) {
                pending.extend(self.operands(node));
            }
        }
        false
    }
}
