//! The time of a kernel that does not exist yet.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    rc::Rc,
};

use halocline_core::{
    geometry::{Bounds, Point},
    target::{Hardware, Limits, Machine},
};
use halocline_dialects::stencil::{Apply, Sweep};
use indexmap::IndexMap;
use itertools::Itertools;

use super::{
    graph::{Graph, Read, StageId, TempId, View},
    reuse::Reuse,
};
use crate::{
    analysis::{
        flow::{BlockFrequencies, Flow, Instance, Node, NodeKind, Window, Work},
        target,
        tiling::Tiling,
    },
    autoschedule::{
        choices::{Breadth, tilings},
        features::{Estimate, Fingerprint, KernelFeatures},
        keep::Keep,
        rows,
        sweeps::Profile,
    },
    transform::split::strips::{MAX_SPLIT_CODE, is_marginal},
};

/// The most results of one kernel. It bounds the time to plan.
const MAX_RESULTS: usize = 16;

/// A kernel runs on the box around its results, which may hold this many times the points of each.
const MAX_OVERHANG: f64 = 1.5;

/// A kernel whose threads pass values may have this many budgets, as its copies never become machine code.
const WARP_TILE_BUDGETS: f64 = 16.0;

/// The most operations of a kernel that is split, with those of all its edges. Each strip has only some.
const MAX_GUARDED_CODE: f64 = 16_000.0;

/// A point of a boundary strip takes this much longer than one of the interior with nothing shared.
const STRIP_PENALTY: f64 = 1.5;

/// On fewer points launches count for less: fusing all that they would pay for takes long to compile.
const LAUNCH_POINTS: f64 = 4e6;

/// The stages of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PlannedKernel {
    /// Those that it stores, in order, each with whether another kernel reads it.
    pub roots: Vec<(StageId, bool)>,
    /// All that it computes, in order.
    pub members: Vec<StageId>,
}

/// Why some stages cannot be one kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// It would compute too much again.
    Budget,
    /// Its results do not fit together.
    Shapes,
}

/// What is known of a kernel that can be made.
#[derive(Clone)]
pub struct KernelCost {
    pub seconds: f64,
    /// Why it should not be made, unless a pin asks for it.
    pub excess: Option<Obstacle>,
    /// How often it computes each member for a point, and how often it would with nothing shared.
    pub copies: HashMap<StageId, (f64, usize)>,
    /// The march that the pins of its members call for.
    pub march: Option<Point>,
    /// Whether it was weighed by its interior, and so must be split.
    pub is_split: bool,
}

pub struct CostModel<'g, 'a> {
    graph: &'g Graph<'a>,
    machine: Machine,
    hardware: Hardware,
    reuse: Reuse,
    budget: f64,
    /// The seconds that each kernel takes to start.
    launch: f64,
    /// The elements to which rows are aligned.
    alignment: i64,
    known: HashMap<PlannedKernel, Option<KernelCost>>,
    /// Models repeat one computation for many tracers, and each copy would get the same estimate.
    estimates: RefCell<HashMap<Question, Rc<Estimate>>>,
}

/// A kernel's features, the tilings to choose among, and how hard to look.
type Question = (Fingerprint, Vec<Tiling>, Breadth);

/// A kernel's flow, with a node for each member and for each temp that it loads.
#[derive(Default)]
struct Draft {
    flow: Flow,
    members: HashMap<StageId, usize>,
    loads: IndexMap<TempId, usize>,
}

impl Draft {
    fn roots(&self, kernel: &PlannedKernel) -> Vec<Instance> {
        let root = |stage| Instance {
            node: self.members[&stage],
            offset: [0; 3],
        };
        kernel.root_ids().map(root).collect()
    }

    /// All that one point needs, with nothing shared among neighbours.
    fn flat(&self, kernel: &PlannedKernel) -> Vec<Instance> {
        Window::flat(&self.flow, &self.roots(kernel))
    }

    /// The operations in the code for one point.
    fn code(&self, kernel: &PlannedKernel) -> f64 {
        let nodes = self.flat(kernel).into_iter();
        let nodes = nodes.map(|each| &self.flow.nodes[each.node]);
        let computed = nodes.filter(|node| node.kind != NodeKind::Load);
        computed.map(|node| node.work.code).sum()
    }
}

impl PlannedKernel {
    pub fn root_ids(&self) -> impl Iterator<Item = StageId> + '_ {
        self.roots.iter().map(|root| root.0)
    }

    pub fn has(&self, stage: StageId) -> bool {
        self.members.binary_search(&stage).is_ok()
    }

    /// The member that takes the place of a read, if one does.
    fn computes(&self, read: Read) -> Option<StageId> {
        read.producer.filter(|&producer| self.has(producer))
    }
}

impl<'g, 'a> CostModel<'g, 'a> {
    pub fn new(graph: &'g Graph<'a>, machine: Machine, hardware: Hardware, budget: usize) -> Self {
        let points = graph.stages.iter().map(|stage| stage.bounds.volume()).max();
        Self {
            launch: hardware.fitted.launch_seconds
                * (points.unwrap_or(0) as f64 / LAUNCH_POINTS).min(1.0),
            graph,
            machine,
            hardware,
            reuse: match machine {
                Machine::Cpu => Reuse::on_cpu(graph, &hardware),
                _ => Reuse::default(),
            },
            budget: budget as f64,
            alignment: (graph.stages.first()).map_or(1, |first| rows::alignment(*first.stage)),
            known: HashMap::new(),
            estimates: RefCell::default(),
        }
    }

    /// The cost of a kernel, or `None` if its results cannot be computed together.
    pub fn estimate(&mut self, kernel: &PlannedKernel) -> Option<&KernelCost> {
        if !self.known.contains_key(kernel) {
            self.known
                .insert(kernel.clone(), self.estimate_among(kernel, Breadth::Few));
        }
        self.known[kernel].as_ref()
    }

    /// The same, among more tilings or fewer.
    pub fn estimate_among(&self, kernel: &PlannedKernel, breadth: Breadth) -> Option<KernelCost> {
        let stages = &self.graph.stages;
        let extent = |&(root, exported): &(StageId, bool)| {
            let stored = stages[root].extent.filter(|_| !exported);
            stored.unwrap_or(stages[root].bounds)
        };
        let bounds = kernel.roots.iter().map(extent).reduce(Bounds::hull)?;
        let overruns = kernel
            .root_ids()
            .any(|root| !stages[root].bounds.includes(bounds));
        if overruns
            && !kernel
                .members
                .iter()
                .all(|&member| stages[member].can_overrun)
        {
            return None;
        }

        let (view, draft) = self.view(kernel, bounds);
        let (roots, flat, code) = (draft.roots(kernel), draft.flat(kernel), draft.code(kernel));
        let members = kernel.members.iter();
        let own: f64 = members
            .map(|&member| stages[member].body(view).work.code)
            .sum();
        let is_loose = |root| bounds.volume() as f64 > MAX_OVERHANG * extent(root).volume() as f64;
        let is_unwieldy = kernel.roots.len() > MAX_RESULTS || kernel.roots.iter().any(is_loose);

        let (mut written, mut buffered) = (0.0, 0.0);
        for root @ &(stage, is_exported) in &kernel.roots {
            let bytes = stages[stage].bytes as f64 * extent(root).volume() as f64;
            let is_buffered = is_exported && self.reuse.is_buffered(stage);
            let stores =
                (usize::from(is_exported) + usize::from(stages[stage].stored.is_some())).max(1);
            written += (stores - usize::from(is_buffered)) as f64 * bytes;
            buffered += f64::from(is_buffered) * bytes;
        }
        let features = KernelFeatures {
            machine: self.machine,
            hardware: self.hardware,
            flow: draft.flow,
            roots,
            bounds,
            alignment: self.alignment,
            read: self.bytes_read(kernel, view, bounds),
            written,
            buffered,
        };
        let offsets = |member| {
            let node = draft.members[&member];
            flat.iter()
                .filter(move |each| each.node == node)
                .map(|each| each.offset)
        };
        let mut all = tilings(&features, breadth);
        let may_share = kernel.root_ids().all(|root| {
            Apply::of(*stages[root].stage).is_some_and(|apply| Tiling::may_share(apply) == Ok(true))
        });
        all.retain(|tiling| may_share || !tiling.is_shared);
        let mut excess = is_unwieldy.then_some(Obstacle::Shapes);
        if code - own > self.budget {
            let has_warp_tile =
                |tiling: &Tiling| tiling.warp_tile(&features.flow, &features.roots).is_some();
            if code - own <= WARP_TILE_BUDGETS * self.budget && all.iter().any(has_warp_tile) {
                all.retain(has_warp_tile);
            } else {
                excess = Some(Obstacle::Budget);
            }
        }
        let (choices, is_pinned) = self.choices(kernel, all, excess.is_some(), offsets);
        let best = self.best_tiling(&features, choices, breadth);
        let lanes = best.tiling.tile.iter().product::<i64>() as f64;
        let [shared, apart] =
            [&best.window.computed, &flat].map(|all| all.iter().counts_by(|each| each.node));
        let copies = draft.members.iter().map(|(&member, node)| {
            let count = |counts: &HashMap<usize, usize>| counts.get(node).copied().unwrap_or(0);
            (member, (count(&shared) as f64 / lanes, count(&apart)))
        });
        Some(KernelCost {
            seconds: self.launch
                + self.seconds(kernel, &features, &best)
                + self.strip_seconds(kernel, view, &features)
                + self.copying_seconds(kernel, view, bounds),
            excess,
            copies: copies.collect(),
            march: is_pinned.then_some(best.tiling.march),
            is_split: view == View::Interior,
        })
    }

    /// The estimate for the tiling that it picks among `choices`.
    fn best_tiling(
        &self,
        features: &KernelFeatures,
        choices: Vec<Tiling>,
        breadth: Breadth,
    ) -> Rc<Estimate> {
        let mut known = self.estimates.borrow_mut();
        let entry = known.entry((features.fingerprint(), choices, breadth));
        let estimate = entry.or_insert_with_key(|(_, choices, _)| match breadth {
            Breadth::Few => features.good_enough(choices.clone()).into(),
            _ => features.best(choices.clone()).into(),
        });
        estimate.clone()
    }

    /// The threads of a boundary strip share nothing, and use a part of each cache line.
    fn strip_seconds(&self, kernel: &PlannedKernel, view: View, features: &KernelFeatures) -> f64 {
        if view == View::Whole {
            return 0.0;
        }
        let members = kernel
            .members
            .iter()
            .map(|&member| &self.graph.stages[member]);
        let share = members
            .map(|member| member.boundary_share)
            .fold(0.0, f64::max);
        let unshared = self.best_tiling(features, vec![Tiling::POINT], Breadth::Few);
        STRIP_PENALTY * share * unshared.seconds
    }

    /// On a GPU a sweep also waits for its own recurrence, with as few threads as its columns allow.
    fn seconds(
        &self,
        kernel: &PlannedKernel,
        features: &KernelFeatures,
        estimate: &Estimate,
    ) -> f64 {
        let root = &self.graph.stages[kernel.roots[0].0];
        let Some(sweep) = Sweep::of(*root.stage).filter(|_| self.machine.is_gpu()) else {
            return estimate.seconds;
        };
        let node = |each: &Instance| &features.flow.nodes[each.node];
        let loads = estimate
            .window
            .computed
            .iter()
            .filter(|each| node(each).kind == NodeKind::Load && node(each).axes.rank() == 3);
        let rows = loads.unique_by(|each| (each.node, each.offset[0], each.offset[1]));
        let profile = Profile {
            hardware: self.hardware,
            bounds: features.bounds,
            axis: sweep.axis(),
            work: estimate.work,
            loaded: rows.map(|each| node(each).bytes as f64).sum(),
            traffic: features.read + features.written,
            private: root.private.clone(),
            pressure: root.pressure,
        };
        let limits = target::limits(**sweep).unwrap_or(Limits::CUDA);
        profile
            .best(limits.row(), limits)
            .seconds
            .max(estimate.seconds)
    }

    /// The tilings that the pins of the members allow, and whether those narrowed the choice.
    fn choices<I: Iterator<Item = Point>>(
        &self,
        kernel: &PlannedKernel,
        mut all: Vec<Tiling>,
        is_hopeless: bool,
        offsets: impl Fn(StageId) -> I,
    ) -> (Vec<Tiling>, bool) {
        let stages = &self.graph.stages;
        let spread = |keep: Keep, axis: usize| {
            let mut pinned = kernel
                .members
                .iter()
                .filter(|&&each| stages[each].pins.keep == Some(keep));
            pinned.any(|&member| !offsets(member).map(|offset| offset[axis]).all_equal())
        };
        let [held, barred] = [Keep::Chip, Keep::Recompute].map(|keep| {
            [1, 2]
                .into_iter()
                .filter(|&axis| spread(keep, axis))
                .collect_vec()
        });
        let is_pinned = !held.is_empty() || !barred.is_empty();
        let root = stages[kernel.roots[0].0].stage;
        if is_hopeless && !is_pinned || Apply::of(*root).is_none_or(Apply::is_unrolled) {
            return (vec![Tiling::POINT], false);
        }
        all.retain(|tiling| barred.iter().all(|&axis| tiling.march[axis] == 1));
        all.retain(|tiling| !tiling.is_shared || !spread(Keep::Recompute, 0));
        let holds = |tiling: &Tiling| held.iter().any(|&axis| tiling.march[axis] > 1);
        if all.iter().any(holds) {
            all.retain(holds);
        }
        (all, is_pinned)
    }

    /// A kernel is weighed by its interior, if it is to be split.
    fn view(&self, kernel: &PlannedKernel, bounds: Bounds) -> (View, Draft) {
        let (stages, whole) = (&self.graph.stages, self.draft(kernel, View::Whole));
        let mut members = kernel.members.iter();
        let root = Apply::of(*stages[kernel.roots[0].0].stage);
        let Some(root) = root.filter(|_| members.any(|&each| stages[each].interior.is_some()))
        else {
            return (View::Whole, whole);
        };
        let interior = self.draft(kernel, View::Interior);
        let pinned = kernel.root_ids().find_map(|root| stages[root].pins.split);
        let by_default = || {
            !is_marginal(root, bounds)
                && interior.code(kernel) <= MAX_SPLIT_CODE
                && whole.code(kernel) <= MAX_GUARDED_CODE
        };
        match pinned.unwrap_or_else(by_default) {
            true => (View::Interior, interior),
            false => (View::Whole, whole),
        }
    }

    fn draft(&self, kernel: &PlannedKernel, view: View) -> Draft {
        let mut draft = Draft::default();
        for &member in &kernel.members {
            let stage = &self.graph.stages[member];
            let (mut work, mut uses) = (stage.body(view).work, Vec::new());
            for (number, scope) in stage.body(view).scopes.iter().enumerate() {
                let reads = scope
                    .reads
                    .iter()
                    .map(|&read| self.instance(&mut draft, kernel, read));
                let mut reads = reads.collect_vec();
                if number == 0 {
                    uses = reads;
                    continue;
                }
                // What is inlined under a guard is shared with nothing outside it, but for loads.
                if scope
                    .reads
                    .iter()
                    .any(|&read| kernel.computes(read).is_some())
                {
                    reads = Window::flat(&draft.flow, &reads);
                }
                for each in reads {
                    let node = &draft.flow.nodes[each.node];
                    match node.kind == NodeKind::Load && scope.share >= BlockFrequencies::MOST {
                        true => uses.push(each),
                        false => work = work + node.work.for_share(scope.share),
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

    fn instance(&self, draft: &mut Draft, kernel: &PlannedKernel, read: Read) -> Instance {
        let temp = &self.graph.temps[read.temp];
        let load = || Node {
            work: Work::ACCESS,
            bytes: temp.bytes,
            axes: temp.axes,
            kind: NodeKind::Load,
            uses: Vec::new(),
        };
        let node = match kernel.computes(read) {
            Some(member) => draft.members[&member],
            None => *draft
                .loads
                .entry(read.temp)
                .or_insert_with(|| draft.flow.push(load())),
        };
        Instance {
            node,
            offset: read.offset,
        }
    }

    /// Each temp that it loads counts once, for the points that get to a read of it.
    fn bytes_read(&self, kernel: &PlannedKernel, view: View, bounds: Bounds) -> f64 {
        let mut computing: HashMap<StageId, f64> =
            kernel.root_ids().map(|root| (root, 1.0)).collect();
        let mut loading = IndexMap::<TempId, f64>::new();
        for member in kernel.members.iter().rev() {
            let own = computing.get(member).map_or(0.0, |share| share.min(1.0));
            for scope in &self.graph.stages[*member].body(view).scopes {
                for &read in scope.reads.iter().unique_by(|read| read.temp) {
                    *match kernel.computes(read) {
                        Some(producer) => computing.entry(producer).or_default(),
                        None if self.reuse.is_cached(*member, read.temp) => continue,
                        None => loading.entry(read.temp).or_default(),
                    } += own * scope.share;
                }
            }
        }
        let bytes = loading.into_iter().map(|(temp, share)| {
            let temp = &self.graph.temps[temp];
            temp.bytes as f64 * temp.volume.min(share.min(1.0) * bounds.volume() as f64)
        });
        bytes.sum()
    }

    /// A result takes a detour through a temporary if its field is too small for the kernel, or if
    /// the old values are still to be read, by a later kernel or by a neighbour in the same.
    fn copying_seconds(&self, kernel: &PlannedKernel, view: View, bounds: Bounds) -> f64 {
        let stages = &self.graph.stages;
        let last = kernel.roots[kernel.roots.len() - 1].0;
        // A sweep may read all of its own column before it writes there.
        let column = Sweep::of(*stages[last].stage).map(Sweep::axis);
        let beside = |offset: Point| (0..3).any(|axis| offset[axis] != 0 && Some(axis) != column);
        let mut displaced = HashSet::new();
        let mut detours = Vec::new();
        for &member in kernel.members.iter().rev() {
            for read in stages[member].body(view).reads() {
                let is_displaced = beside(read.offset) || displaced.contains(&member);
                if let Some(producer) = kernel.computes(read) {
                    displaced.extend(is_displaced.then_some(producer));
                } else if let Some(writer) = self.graph.temps[read.temp].successor {
                    let is_own = kernel.root_ids().contains(&writer);
                    detours.extend(
                        (if is_own { is_displaced } else { writer < last }).then_some(writer),
                    );
                }
            }
        }
        let is_cramped =
            |&root: &StageId| stages[root].room.is_some_and(|room| !room.includes(bounds));
        detours.extend(kernel.root_ids().filter(is_cramped));
        let bytes =
            |stage: StageId| stages[stage].bytes as f64 * stages[stage].bounds.volume() as f64;
        let detours = detours.into_iter().unique();
        detours
            .map(|stage| self.launch + 2.0 * bytes(stage) / self.hardware.copy_rate())
            .sum()
    }
}
