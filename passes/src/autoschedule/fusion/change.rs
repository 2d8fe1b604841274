//! The moves of the fusion search, inlining a stage and merging two kernels, and the kernels that
//! each would produce.

use std::collections::BTreeSet;

use halocline_dialects::schedule::Keep;
use indexmap::IndexMap;
use itertools::{Itertools, chain};

use super::{
    graph::StageId,
    kernel::PlannedKernel,
    search::{KernelId, Search},
};

/// Among the kernels that read one temp, each is considered for a merge with only this many of the
/// next, so that the number of candidates stays linear.
const SIBLINGS: usize = 3;

/// One move of the fusion search.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Change {
    /// Computes a stage inside each of its readers, so that it is no longer stored.
    Inline(StageId),
    /// Merges the kernels that compute these two stages.
    Merge(StageId, StageId),
}

/// The new form of each kernel that a change affects, or `None` for a kernel that disappears.
pub type Outcome = Vec<(KernelId, Option<PlannedKernel>)>;

impl Search<'_, '_> {
    /// The candidate changes. For each temp that a kernel loads: inline its producer, merge the
    /// producer with a reader, or merge two readers.
    pub fn changes(&self) -> Vec<Change> {
        let mut readers = IndexMap::<_, Vec<StageId>>::new();
        for kernel in self
            .plan
            .kernels
            .values()
            .sorted_by_key(|kernel| kernel.roots[0])
        {
            let reads = kernel
                .members
                .iter()
                .flat_map(|&member| self.graph.reads(member));
            let loads = reads.filter(|read| read.producer.is_none_or(|stage| !kernel.has(stage)));
            for temp in loads.map(|read| read.temp).unique() {
                readers.entry(temp).or_default().push(kernel.roots[0].0);
            }
        }
        let mut changes = Vec::new();
        for (temp, readers) in readers {
            let maker = self.graph.temps[temp].maker;
            changes.extend(maker.map(Change::Inline));
            for (position, &reader) in readers.iter().enumerate() {
                let others = readers[position + 1..].iter().copied().take(SIBLINGS);
                changes.extend(
                    chain(maker, others)
                        .map(|other| Change::Merge(other.min(reader), other.max(reader))),
                );
            }
        }
        changes.into_iter().unique().collect()
    }

    /// The kernels that `change` would produce, or `None` if pins or the kinds of the stages forbid
    /// it.
    pub fn outcome(&self, change: Change) -> Option<Outcome> {
        match change {
            Change::Inline(stage) => self.inlined(stage),
            Change::Merge(a, b) => self.merged(self.kernel_of(a)?, self.kernel_of(b)?),
        }
    }

    fn inlined(&self, stage: StageId) -> Option<Outcome> {
        let home = self.plan.homes[stage].filter(|_| self.is_optional(stage))?;
        let others = self.readers(stage).into_iter().filter(|&id| id != home);
        let grown = others.map(|id| {
            (
                id,
                self.kernel(self.plan.kernels[&id].roots.clone(), &[id], Some(stage)),
            )
        });
        let mut outcome = grown.collect_vec();
        let newly_loaded = |root: StageId| {
            let mut readers = self.graph.stages[root].readers.iter();
            readers.any(|&reader| outcome.iter().any(|(_, kernel)| kernel.has(reader)))
        };
        let rest = self.plan.kernels[&home]
            .roots
            .iter()
            .filter(|root| root.0 != stage);
        let rest = rest
            .map(|&(root, exported)| (root, exported || newly_loaded(root)))
            .collect_vec();
        let dissolved = rest.is_empty().then_some((home, None));
        outcome.extend((!rest.is_empty()).then(|| (home, self.kernel(rest, &[home], Some(stage)))));
        let kept = outcome.into_iter().map(|(id, kernel)| (id, Some(kernel)));
        Some(kept.chain(dissolved).collect())
    }

    fn merged(&self, a: KernelId, b: KernelId) -> Option<Outcome> {
        let (stages, both) = (&self.graph.stages, [a, b]);
        let [left, right] = both.map(|id| &self.plan.kernels[&id]);
        let agree = |(x, y): (StageId, StageId)| {
            let (x, y) = (&stages[x], &stages[y]);
            let mut shapes = x.pins.shape.iter().zip(&y.pins.shape);
            x.can_merge
                && y.can_merge
                && x.axes == y.axes
                && x.pins.kernel.zip(y.pins.kernel).is_none_or(|(x, y)| x == y)
                && shapes.all(|(x, y)| x.as_ref().zip(y.as_ref()).is_none_or(|(x, y)| x == y))
        };
        let can_feed = |from: &PlannedKernel, to: &PlannedKernel| {
            from.root_ids().all(|root| {
                let node = &stages[root];
                let mut readers = node
                    .readers
                    .iter()
                    .copied()
                    .filter(|&reader| to.has(reader))
                    .peekable();
                let is_asked = to.root_ids().any(|other| {
                    node.pins.kernel.is_some() && stages[other].pins.kernel == node.pins.kernel
                });
                readers.peek().is_none()
                    || (node.pins.keep != Some(Keep::Memory) || is_asked)
                        && self.can_inline(root, readers)
            })
        };
        let mut pairs = left
            .root_ids()
            .cartesian_product(right.root_ids().collect_vec());
        if a == b || !pairs.all(agree) || !can_feed(left, right) || !can_feed(right, left) {
            return None;
        }
        let roots = left.root_ids().merge(right.root_ids());
        let roots = roots.map(|root| (root, self.is_exported(root, &both)));
        let roots = roots.filter(|&(root, exported)| exported || !self.is_optional(root));
        Some(vec![
            (a, Some(self.kernel(roots.collect(), &both, None))),
            (b, None),
        ])
    }

    /// The kernel that stores `roots`, to replace the kernels `these`. It loads each stage that
    /// another kernel stores, unless that stage is `inlined` or pinned as inlined, and computes the
    /// rest.
    fn kernel(
        &self,
        roots: Vec<(StageId, bool)>,
        these: &[KernelId],
        inlined: Option<StageId>,
    ) -> PlannedKernel {
        let computes = |&stage: &StageId| {
            self.plan.homes[stage].is_none_or(|home| these.contains(&home))
                || Some(stage) == inlined
                || self.graph.stages[stage].pins.inlines()
        };
        let mut pending: BTreeSet<StageId> = roots.iter().map(|root| root.0).collect();
        let mut members = Vec::new();
        while let Some(stage) = pending.pop_last() {
            members.push(stage);
            pending.extend(
                self.graph
                    .reads(stage)
                    .filter_map(|read| read.producer)
                    .filter(computes),
            );
        }
        members.reverse();
        PlannedKernel { roots, members }
    }
}
