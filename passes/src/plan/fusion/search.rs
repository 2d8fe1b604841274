//! Starts with a kernel for each stage, and makes the change that saves most until none saves any.

use std::collections::{BTreeSet, BinaryHeap};

use halocline_dialects::diagnostic::Result;
use indexmap::IndexMap;
use itertools::{Itertools, chain};

use super::{
    graph::{Graph, StageId},
    order::Order,
    weigh::{Kernel, Obstacle, Scales},
};
use crate::plan::keep::Keep;

/// Of the kernels that read one temp, each is paired with so many of the next.
const SIBLINGS: usize = 3;

/// Each round lists the changes anew. Later ones seldom find any.
const MAX_ROUNDS: usize = 6;

/// A kernel, by the stage that it began with.
pub type KernelId = usize;

/// A change to the plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Change {
    /// The readers of a stage compute it, and nothing stores it.
    Inline(StageId),
    /// The kernels that compute two stages become one.
    Merge(StageId, StageId),
}

/// What becomes of each kernel that a change touches.
pub type Outcome = Vec<(KernelId, Option<Kernel>)>;

/// A plan, and the means to change it.
pub struct Search<'g, 'a> {
    pub graph: &'g Graph<'a>,
    pub scales: Scales<'g, 'a>,
    order: Order,
    pub kernels: IndexMap<KernelId, Kernel>,
    /// The kernel that stores each stage, if one does.
    pub homes: Vec<Option<KernelId>>,
    /// The kernels that compute each stage.
    pub hosts: Vec<BTreeSet<KernelId>>,
}

impl<'g, 'a> Search<'g, 'a> {
    /// The plan that has only the fusions that the pins ask for, and those that cost nothing.
    pub fn new(graph: &'g Graph<'a>, scales: Scales<'g, 'a>) -> Result<Self> {
        let count = graph.stages.len();
        let mut search = Self {
            graph,
            scales,
            order: Order::of(graph),
            kernels: IndexMap::new(),
            homes: vec![None; count],
            hosts: vec![BTreeSet::new(); count],
        };
        let mut is_in_step = vec![false; count];
        for (id, node) in graph.stages.iter().enumerate().rev() {
            let readers = search.readers(id);
            let is_free = search.is_optional(id)
                && readers.len() == 1
                && search.is_read_in_step(id, &is_in_step);
            if node.pins.inlines() || is_free {
                search.check_inlinable(id)?;
                search.hosts[id] = readers;
            }
            if is_free || node.pins.inlines() && search.is_optional(id) {
                search.order.dissolve(id);
            } else {
                search.homes[id] = Some(id);
                search.hosts[id].insert(id);
            }
            is_in_step[id] = is_free || !node.pins.inlines();
        }
        let members =
            (0..count).flat_map(|id| search.hosts[id].iter().map(move |&host| (host, id)));
        for (id, members) in members.into_group_map().into_iter().sorted() {
            let roots = vec![(id, search.is_exported(id, &[id]))];
            search.kernels.insert(id, Kernel { roots, members });
        }
        search.merge_pinned()?;
        Ok(search)
    }

    pub fn improve(&mut self) {
        for _ in 0..MAX_ROUNDS {
            // Gains are not negative, so their bits are in the same order as they are.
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
            .flat_map(|&reader| self.hosts[reader].iter().copied())
            .collect()
    }

    /// Whether the plan is free not to store `stage`.
    pub fn is_optional(&self, stage: StageId) -> bool {
        let node = &self.graph.stages[stage];
        node.stored.is_none()
            && node.pins.keep != Some(Keep::Memory)
            && node.pins.kernel.is_none()
            && (node.pins.inlines() || node.pins.shape.iter().all(Option::is_none))
    }

    /// Whether a kernel other than `these` loads `stage`.
    fn is_exported(&self, stage: StageId, these: &[KernelId]) -> bool {
        let mut readers = self.readers(stage).into_iter();
        !self.graph.stages[stage].pins.inlines() && readers.any(|reader| !these.contains(&reader))
    }

    /// Whether all reads of `stage` are at the point that their kernel stores, outside any guard.
    fn is_read_in_step(&self, stage: StageId, is_in_step: &[bool]) -> bool {
        let node = &self.graph.stages[stage];
        node.readers.iter().all(|&reader| {
            let other = &self.graph.stages[reader];
            let mut scopes = other.scopes.iter().enumerate();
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

    /// Whether the body of `stage` can stand in for every read of it by these readers.
    fn can_inline(&self, stage: StageId, mut readers: impl Iterator<Item = StageId>) -> bool {
        readers.all(|reader| {
            let mut reads = self.graph.reads(reader);
            reads.all(|read| {
                read.producer.is_some() || self.graph.temps[read.temp].maker != Some(stage)
            })
        })
    }

    fn check_inlinable(&self, stage: StageId) -> Result<()> {
        let node = &self.graph.stages[stage];
        let is_sweep = node.stage.is("stencil.sweep");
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
            let outcome = self.outcome(change).filter(|all| {
                let mut kernels = all.iter().flat_map(|(_, kernel)| kernel);
                kernels.all(|kernel| self.scales.weigh(kernel).is_some())
            });
            let outcome = outcome.ok_or_else(|| refuse("that takes applies of like shapes and like pins, and fixed offsets between them"))?;
            if !self.is_in_order(change) {
                return Err(refuse("something else must run between them"));
            }
            self.apply(change, outcome);
        }
        Ok(())
    }

    fn changes(&self) -> Vec<Change> {
        let mut readers = IndexMap::<_, Vec<StageId>>::new();
        for kernel in self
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

    /// The kernel that stores a stage, or else the first that computes it.
    fn kernel_of(&self, stage: StageId) -> Option<KernelId> {
        self.homes[stage].or(self.hosts[stage].first().copied())
    }

    fn is_in_order(&self, change: Change) -> bool {
        let root = |stage| Some(self.kernels[&self.kernel_of(stage)?].roots[0].0);
        match change {
            Change::Inline(_) => true,
            Change::Merge(a, b) => root(a)
                .zip(root(b))
                .is_some_and(|(a, b)| !self.order.separates(a, b)),
        }
    }

    /// The seconds that a change saves, if it can be made and saves any.
    fn gain(&mut self, change: Change) -> Option<(f64, Outcome)> {
        let outcome = self.outcome(change)?;
        let (before, after) = self.seconds(&outcome).ok()?;
        (after < before).then_some((before - after, outcome))
    }

    /// The seconds of the kernels that an outcome touches, before it and after.
    pub fn seconds(&mut self, outcome: &Outcome) -> std::result::Result<(f64, f64), Obstacle> {
        let (mut before, mut after) = (0.0, 0.0);
        for (id, kernel) in outcome {
            let old = self.scales.weigh(&self.kernels[id]);
            before += old.map_or(0.0, |weight| weight.seconds);
            if let Some(kernel) = kernel {
                let new = self.scales.weigh(kernel).ok_or(Obstacle::Shapes)?;
                after += new.excess.map_or(Ok(new.seconds), Err)?;
            }
        }
        Ok((before, after))
    }

    pub fn outcome(&self, change: Change) -> Option<Outcome> {
        match change {
            Change::Inline(stage) => self.inlined(stage),
            Change::Merge(a, b) => self.merged(self.kernel_of(a)?, self.kernel_of(b)?),
        }
    }

    fn inlined(&self, stage: StageId) -> Option<Outcome> {
        let home = self.homes[stage].filter(|_| self.is_optional(stage))?;
        let others = self.readers(stage).into_iter().filter(|&id| id != home);
        let grown = others.map(|id| {
            (
                id,
                self.kernel(self.kernels[&id].roots.clone(), &[id], Some(stage)),
            )
        });
        let mut outcome = grown.collect_vec();
        let newly_loaded = |root: StageId| {
            let mut readers = self.graph.stages[root].readers.iter();
            readers.any(|&reader| outcome.iter().any(|(_, kernel)| kernel.has(reader)))
        };
        let rest = self.kernels[&home]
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
        let [left, right] = both.map(|id| &self.kernels[&id]);
        let agree = |(x, y): (StageId, StageId)| {
            let (x, y) = (&stages[x], &stages[y]);
            let mut shapes = x.pins.shape.iter().zip(&y.pins.shape);
            x.can_merge
                && y.can_merge
                && x.axes == y.axes
                && x.pins.kernel.zip(y.pins.kernel).is_none_or(|(x, y)| x == y)
                && shapes.all(|(x, y)| x.zip(*y).is_none_or(|(x, y)| x == y))
        };
        let can_feed = |from: &Kernel, to: &Kernel| {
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

    /// The kernel that stores `roots`. It loads what others than `these` store, but for `inlined`.
    fn kernel(
        &self,
        roots: Vec<(StageId, bool)>,
        these: &[KernelId],
        inlined: Option<StageId>,
    ) -> Kernel {
        let computes = |&stage: &StageId| {
            self.homes[stage].is_none_or(|home| these.contains(&home))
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
        Kernel { roots, members }
    }

    fn apply(&mut self, change: Change, outcome: Outcome) {
        let old = outcome
            .iter()
            .filter_map(|(id, _)| Some((*id, self.kernels.swap_remove(id)?)));
        let old = old.collect_vec();
        match change {
            Change::Merge(..) => self
                .order
                .merge(&old.iter().flat_map(|each| each.1.root_ids()).collect_vec()),
            Change::Inline(stage) if outcome.iter().any(|each| each.1.is_none()) => {
                self.order.dissolve(stage)
            }
            Change::Inline(_) => {}
        }
        for (id, kernel) in old {
            kernel.root_ids().for_each(|root| self.homes[root] = None);
            for member in kernel.members {
                self.hosts[member].remove(&id);
            }
        }
        for (id, kernel) in outcome
            .into_iter()
            .filter_map(|(id, kernel)| Some((id, kernel?)))
        {
            kernel
                .root_ids()
                .for_each(|root| self.homes[root] = Some(id));
            for &member in &kernel.members {
                self.hosts[member].insert(id);
            }
            self.kernels.insert(id, kernel);
        }
    }
}
