//! The time of a kernel that does not exist yet.

use std::{cell::RefCell, collections::HashMap, rc::Rc};

use halocline_core::{
    geometry::{Bounds, Point},
    target::{Hardware, Limits, Machine},
};
use halocline_dialects::{
    schedule::Keep,
    stencil::{Apply, Sweep},
};
use itertools::Itertools;

use super::{
    draft::Draft,
    graph::{Graph, StageId, View},
    kernel::PlannedKernel,
    reuse::Reuse,
    traffic::{bytes_read, bytes_written, copied_results, stored_extent},
};
use crate::{
    analysis::{
        flow::{Instance, NodeKind},
        target,
        tiling::Tiling,
    },
    autoschedule::{
        choices::{Breadth, tilings},
        features::{Estimate, Fingerprint, KernelFeatures},
        rows,
        sweeps::Profile,
    },
};

/// The most results of one kernel. It bounds the time to plan.
const MAX_RESULTS: usize = 16;

/// A kernel runs on the box around its results, which may hold this many times the points of each.
const MAX_OVERHANG: f64 = 1.5;

/// A kernel whose threads pass values may have this many budgets, as its copies never become machine code.
const WARP_TILE_BUDGETS: f64 = 16.0;

/// A point of a boundary strip takes this much longer than one of the interior with nothing shared.
const STRIP_PENALTY: f64 = 1.5;

/// On fewer points launches count for less: fusing all that they would pay for takes long to compile.
const LAUNCH_POINTS: f64 = 4e6;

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
    /// Whether it was estimated by its interior, and so must be split.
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
        let extent = |root| stored_extent(self.graph, root);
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

        let (view, draft) = Draft::for_kernel(self.graph, kernel, bounds);
        let (roots, flat, code) = (draft.roots(kernel), draft.flat(kernel), draft.code(kernel));
        let members = kernel.members.iter();
        let own: f64 = members
            .map(|&member| stages[member].body(view).work.code)
            .sum();
        let is_loose = |root| bounds.volume() as f64 > MAX_OVERHANG * extent(root).volume() as f64;
        let is_unwieldy = kernel.roots.len() > MAX_RESULTS || kernel.roots.iter().any(is_loose);

        let (written, buffered) = bytes_written(self.graph, &self.reuse, kernel);
        let features = KernelFeatures {
            machine: self.machine,
            hardware: self.hardware,
            flow: draft.flow,
            roots,
            bounds,
            alignment: self.alignment,
            read: bytes_read(self.graph, &self.reuse, kernel, view, bounds),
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

    /// The time of the copies that bufferisation would add for a kernel.
    fn copying_seconds(&self, kernel: &PlannedKernel, view: View, bounds: Bounds) -> f64 {
        let copied = copied_results(self.graph, kernel, view, bounds).into_iter();
        let stages = copied.map(|stage| &self.graph.stages[stage]);
        let bytes = stages.map(|stage| stage.bytes as f64 * stage.bounds.volume() as f64);
        bytes
            .map(|bytes| self.launch + 2.0 * bytes / self.hardware.copy_rate())
            .sum()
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
}
