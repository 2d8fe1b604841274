//! Builds the flow graph of a kernel that fusion is considering, without building its IR.

use std::collections::HashMap;

use halocline_core::geometry::Bounds;
use halocline_dialects::stencil::Apply;
use indexmap::IndexMap;
use itertools::Itertools;

use super::{
    graph::{Graph, Read, StageId, TempId, View},
    kernel::PlannedKernel,
};
use crate::{
    analysis::flow::{BlockFrequencies, Flow, Instance, Node, NodeKind, Window, Work},
    transform::split::strips::{MAX_SPLIT_CODE, is_marginal},
};

/// The most operations, boundary cases included, of a kernel that is split into an interior and
/// strips by default. Each strip contains only some of those cases.
const MAX_GUARDED_CODE: f64 = 16_000.0;

/// The flow graph of a planned kernel, with one node for each member stage and each loaded temp.
#[derive(Default)]
pub struct Draft {
    pub flow: Flow,
    pub members: HashMap<StageId, usize>,
    loads: IndexMap<TempId, usize>,
}

/// Whether a kernel on `bounds` gets boundary strips where it needs them: by a pin, or if it `is_short`.
pub fn may_split(
    graph: &Graph,
    kernel: &PlannedKernel,
    bounds: Bounds,
    is_short: impl FnOnce() -> bool,
) -> bool {
    let pinned = kernel
        .root_ids()
        .find_map(|root| graph.stages[root].pins.split);
    Apply::of(*graph.stages[kernel.roots[0].0].stage)
        .is_some_and(|root| pinned.unwrap_or_else(|| !is_marginal(root, bounds) && is_short()))
}

impl Draft {
    /// The flow graph from which a kernel on `bounds` is estimated, and the points that it covers:
    /// the interior if boundary strips will be split off, or else all points.
    pub fn for_kernel(graph: &Graph, kernel: &PlannedKernel, bounds: Bounds) -> (View, Self) {
        let (stages, whole) = (&graph.stages, Self::of(graph, kernel, View::Whole));
        let has_interior = (kernel.members.iter()).any(|&each| stages[each].interior.is_some());
        if !has_interior || !may_split(graph, kernel, bounds, || true) {
            return (View::Whole, whole);
        }
        let interior = Self::of(graph, kernel, View::Interior);
        let is_short =
            || interior.code(kernel) <= MAX_SPLIT_CODE && whole.code(kernel) <= MAX_GUARDED_CODE;
        match may_split(graph, kernel, bounds, is_short) {
            true => (View::Interior, interior),
            false => (View::Whole, whole),
        }
    }

    fn of(graph: &Graph, kernel: &PlannedKernel, view: View) -> Self {
        let mut draft = Self::default();
        for &member in &kernel.members {
            let stage = &graph.stages[member];
            let (mut work, mut uses) = (stage.body(view).work, Vec::new());
            for (number, scope) in stage.body(view).scopes.iter().enumerate() {
                let reads = scope
                    .reads
                    .iter()
                    .map(|&read| draft.instance(graph, kernel, read));
                let mut reads = reads.collect_vec();
                if number == 0 {
                    uses = reads;
                    continue;
                }
                // A stage that is inlined under a guard shares only its loads with the code outside
                // the guard, so its work is charged to this stage.
                if scope
                    .reads
                    .iter()
                    .any(|&read| kernel.computes(read).is_some())
                {
                    reads = Window::flat(&draft.flow, &reads);
                }
                for each in reads {
                    let node = &draft.flow.nodes[each.node];
                    match node.kind == NodeKind::Load && scope.frequency >= BlockFrequencies::MOST {
                        true => uses.push(each),
                        false => work = work + node.work.at_frequency(scope.frequency),
                    }
                }
            }
            let node = draft.flow.push(Node {
                work,
                bytes: stage.bytes,
                axes: stage.axes,
                kind: NodeKind::Computed,
                uses,
            });
            draft.members.insert(member, node);
        }
        draft
    }

    fn instance(&mut self, graph: &Graph, kernel: &PlannedKernel, read: Read) -> Instance {
        let temp = &graph.temps[read.temp];
        let load = || Node {
            work: Work::ACCESS,
            bytes: temp.bytes,
            axes: temp.axes,
            kind: NodeKind::Load,
            uses: Vec::new(),
        };
        let node = match kernel.computes(read) {
            Some(member) => self.members[&member],
            None => *self
                .loads
                .entry(read.temp)
                .or_insert_with(|| self.flow.push(load())),
        };
        Instance {
            node,
            offset: read.offset,
        }
    }

    pub fn roots(&self, kernel: &PlannedKernel) -> Vec<Instance> {
        let root = |stage| Instance {
            node: self.members[&stage],
            offset: [0; 3],
        };
        kernel.root_ids().map(root).collect()
    }

    /// Every value that one point needs, if it shares nothing with its neighbours.
    pub fn flat(&self, kernel: &PlannedKernel) -> Vec<Instance> {
        Window::flat(&self.flow, &self.roots(kernel))
    }

    /// The code size for one point, in operations other than loads.
    pub fn code(&self, kernel: &PlannedKernel) -> f64 {
        let nodes = self.flat(kernel).into_iter();
        let nodes = nodes.map(|each| &self.flow.nodes[each.node]);
        let computed = nodes.filter(|node| node.kind != NodeKind::Load);
        computed.map(|node| node.work.code).sum()
    }
}
