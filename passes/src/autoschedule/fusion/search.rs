//! The greedy search for a fusion plan. It starts with about one kernel per stage, and repeatedly
//! applies the change that saves the most time, until no change saves any.

use std::collections::{BTreeSet, BinaryHeap};

use halocline_core::diagnostic::Result;
use halocline_dialects::{ir::ops::stencil, schedule::Keep};
use indexmap::IndexMap;
use itertools::Itertools;

use super::{
    change::{Change, Outcome},
    estimate::{CostModel, KernelCost, Obstacle},
    graph::{Graph, StageId},
    kernel::PlannedKernel,
    order::Order,
};

/// The most rounds of the search. Each lists the candidate changes afresh, and late rounds seldom
/// find one that pays.
const MAX_ROUNDS: usize = 6;

/// Identifies a kernel by the stage that it stored when the search began.
pub type KernelId = usize;

/// The state of the search: the current plan, and the cost model that judges changes to it.
pub struct Search<'g, 'a> {
    pub graph: &'g Graph<'a>,
    pub model: CostModel<'g, 'a>,
    pub plan: Plan,
}

/// The kernels so far, and the stages in each.
#[derive(Clone)]
pub struct Plan {
    order: Order,
    pub kernels: IndexMap<KernelId, PlannedKernel>,
    /// The kernel that stores each stage, if one does.
    pub homes: Vec<Option<KernelId>>,
    /// The kernels that compute each stage.
    pub hosts: Vec<BTreeSet<KernelId>>,
}

impl<'g, 'a> Search<'g, 'a> {
    /// The initial plan. It has only the fusions that pins ask for, and those that recompute
    /// nothing.
    pub fn new(graph: &'g Graph<'a>, model: CostModel<'g, 'a>) -> Result<Self> {
        let count = graph.stages.len();
        let mut search = Self {
            graph,
            model,
            plan: Plan {
                order: Order::of(graph),
                kernels: IndexMap::new(),
                homes: vec![None; count],
                hosts: vec![BTreeSet::new(); count],
            },
        };
        let mut is_in_step = vec![false; count];
        for (id, node) in graph.stages.iter().enumerate().rev() {
            let readers = search.readers(id);
            let is_free = search.is_optional(id)
                && readers.len() == 1
                && search.is_read_in_step(id, &is_in_step);
            if node.pins.inlines() || is_free {
                search.check_inlinable(id)?;
                search.plan.hosts[id] = readers;
            }
            if is_free || node.pins.inlines() && search.is_optional(id) {
                search.plan.order.dissolve(id);
            } else {
                search.plan.homes[id] = Some(id);
                search.plan.hosts[id].insert(id);
            }
            is_in_step[id] = is_free || !node.pins.inlines();
        }
        let members =
            (0..count).flat_map(|id| search.plan.hosts[id].iter().map(move |&host| (host, id)));
        for (id, members) in members.into_group_map().into_iter().sorted() {
            let roots = vec![(id, search.is_exported(id, &[id]))];
            search
                .plan
                .kernels
                .insert(id, PlannedKernel { roots, members });
        }
        search.merge_pinned()?;
        Ok(search)
    }

    pub fn improve(&mut self) {
        for _ in 0..MAX_ROUNDS {
            // Gains are positive floats, whose bit patterns sort in the same order as their values.
            let mut queue: BinaryHeap<(u64, Change)> = (self.changes().into_iter())
                .filter_map(|change| Some((self.gain(change)?.0.to_bits(), change)))
                .collect();
            let mut has_changed = false;
            while let Some((_, change)) = queue.pop() {
                let Some((gain, outcome)) = self.gain(change) else {
                    continue;
                };
                if queue.peek().is_some_and(|next| next.0 > gain.to_bits()) {
                    queue.push((gain.to_bits(), change));
                } else if self.is_in_order(change) {
                    self.apply(change, outcome);
                    has_changed = true;
                }
            }
            if !has_changed {
                break;
            }
        }
    }

    /// The kernels that compute a reader of `stage`.
    pub fn readers(&self, stage: StageId) -> BTreeSet<KernelId> {
        let readers = self.graph.stages[stage].readers.iter();
        readers
            .flat_map(|&reader| self.plan.hosts[reader].iter().copied())
            .collect()
    }

    /// Whether the plan may inline `stage` instead of storing it.
    pub fn is_optional(&self, stage: StageId) -> bool {
        let node = &self.graph.stages[stage];
        node.stored.is_none()
            && node.pins.keep != Some(Keep::Memory)
            && node.pins.kernel.is_none()
            && (node.pins.inlines() || node.pins.shape.iter().all(Option::is_none))
    }

    /// Whether a kernel other than `these` loads `stage`.
    pub fn is_exported(&self, stage: StageId, these: &[KernelId]) -> bool {
        let mut readers = self.readers(stage).into_iter();
        !self.graph.stages[stage].pins.inlines() && readers.any(|reader| !these.contains(&reader))
    }

    /// Whether inlining `stage` recomputes nothing: every read of it is unguarded and at offset
    /// zero, by a reader that is itself computed only at its kernel's own point (`is_in_step`).
    fn is_read_in_step(&self, stage: StageId, is_in_step: &[bool]) -> bool {
        let node = &self.graph.stages[stage];
        node.readers.iter().all(|&reader| {
            let other = &self.graph.stages[reader];
            let mut scopes = other.whole.scopes.iter().enumerate();
            is_in_step[reader]
                && other.axes == node.axes
                && scopes.all(|(number, scope)| {
                    let mut own = scope
                        .reads
                        .iter()
                        .filter(|read| read.producer == Some(stage));
                    own.all(|read| number == 0 && read.offset == [0; 3])
                })
        })
    }

    /// Whether `stage` can be inlined at every read of it by `readers`.
    pub fn can_inline(&self, stage: StageId, mut readers: impl Iterator<Item = StageId>) -> bool {
        readers.all(|reader| {
            let mut reads = self.graph.reads(reader);
            reads.all(|read| {
                read.producer.is_some() || self.graph.temps[read.temp].maker != Some(stage)
            })
        })
    }

    fn check_inlinable(&self, stage: StageId) -> Result<()> {
        let node = &self.graph.stages[stage];
        let is_sweep = node.stage.is(stencil::SWEEP);
        match node
            .stored
            .filter(|_| is_sweep || !self.can_inline(stage, node.readers.iter().copied()))
        {
            Some(why) => Err(node
                .stage
                .error(format!("`{}` must be kept in memory, as {why}", node.name))),
            None => Ok(()),
        }
    }

    fn merge_pinned(&mut self) -> Result<()> {
        let mut firsts = IndexMap::new();
        for (id, node) in self.graph.stages.iter().enumerate() {
            let Some(name) = node.pins.kernel else {
                continue;
            };
            let first = *firsts.entry(name).or_insert(id);
            if first == id {
                continue;
            }
            let (change, other) = (Change::Merge(first, id), &self.graph.stages[first].name);
            let refuse = |why: &str| {
                let message = format!(
                    "`{other}` and `{}` cannot share the kernel `{name}`",
                    node.name
                );
                node.stage.error(message).note(why)
            };
            let unlike =
                "that takes applies with the same axes and pins, and fixed offsets between them";
            let outcome = self.outcome(change).ok_or_else(|| refuse(unlike))?;
            let mut kernels = outcome.iter().flat_map(|(_, kernel)| kernel);
            if !kernels.all(|kernel| self.model.estimate(kernel).is_some()) {
                return Err(refuse(
                    "their bounds differ, and a stage with a loop, or with a read at a fixed or computed position, cannot run beyond its own",
                ));
            }
            if !self.is_in_order(change) {
                return Err(refuse("something else must run between them"));
            }
            self.apply(change, outcome);
        }
        Ok(())
    }

    /// The kernel that stores a stage, or else the first that computes it.
    pub fn kernel_of(&self, stage: StageId) -> Option<KernelId> {
        self.plan.homes[stage].or(self.plan.hosts[stage].first().copied())
    }

    /// The first stage that the kernel of `stage` stores, which stands for that kernel.
    pub fn first_root(&self, stage: StageId) -> Option<StageId> {
        Some(self.plan.kernels[&self.kernel_of(stage)?].roots[0].0)
    }

    /// The cost of the kernel that [`Self::kernel_of`] gives.
    pub fn cost_of(&mut self, stage: StageId) -> Option<&KernelCost> {
        let id = self.kernel_of(stage)?;
        self.model.estimate(&self.plan.kernels[&id])
    }

    pub fn is_in_order(&self, change: Change) -> bool {
        let root = |stage| self.first_root(stage);
        match change {
            Change::Inline(_) => true,
            Change::Merge(a, b) => root(a)
                .zip(root(b))
                .is_some_and(|(a, b)| !self.plan.order.separates(a, b)),
        }
    }

    /// The seconds that a change saves, and its outcome. `None` if it is illegal or saves nothing.
    /// The kernels' margins decide whether a change pays, but are left out of its gain. They would
    /// put the merging of small kernels first, and leave several that are too large to join.
    fn gain(&mut self, change: Change) -> Option<(f64, Outcome)> {
        let outcome = self.outcome(change)?;
        let (before, after) = self.seconds(&outcome).ok()?;
        let mut gain = before - after;
        for (id, kernel) in &outcome {
            let mut margin = |kernel| self.model.estimate(kernel).map_or(0.0, |cost| cost.margin);
            gain += kernel.as_ref().map_or(0.0, &mut margin) - margin(&self.plan.kernels[id]);
        }
        (after < before && gain > 0.0).then_some((gain, outcome))
    }

    /// The total time of the kernels that an outcome affects, as `(before, after)`.
    pub fn seconds(&mut self, outcome: &Outcome) -> std::result::Result<(f64, f64), Obstacle> {
        let (mut before, mut after) = (0.0, 0.0);
        for (id, kernel) in outcome {
            let old = self.model.estimate(&self.plan.kernels[id]);
            before += old.map_or(0.0, |cost| cost.seconds);
            if let Some(kernel) = kernel {
                let new = self.model.estimate(kernel).ok_or(Obstacle::Shapes)?;
                after += new.excess.map_or(Ok(new.seconds), Err)?;
            }
        }
        Ok((before, after))
    }

    pub fn apply(&mut self, change: Change, outcome: Outcome) {
        let old = outcome
            .iter()
            .filter_map(|(id, _)| Some((*id, self.plan.kernels.swap_remove(id)?)));
        let old = old.collect_vec();
        match change {
            Change::Merge(..) => self
                .plan
                .order
                .merge(&old.iter().flat_map(|each| each.1.root_ids()).collect_vec()),
            Change::Inline(stage) if outcome.iter().any(|each| each.1.is_none()) => {
                self.plan.order.dissolve(stage)
            }
            Change::Inline(_) => {}
        }
        for (id, kernel) in old {
            kernel
                .root_ids()
                .for_each(|root| self.plan.homes[root] = None);
            for member in kernel.members {
                self.plan.hosts[member].remove(&id);
            }
        }
        for (id, kernel) in outcome
            .into_iter()
            .filter_map(|(id, kernel)| Some((id, kernel?)))
        {
            kernel
                .root_ids()
                .for_each(|root| self.plan.homes[root] = Some(id));
            for &member in &kernel.members {
                self.plan.hosts[member].insert(id);
            }
            self.plan.kernels.insert(id, kernel);
        }
    }
}
