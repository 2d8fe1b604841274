//! Estimates the time of a kernel that fusion is considering, under the best tiling for it.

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
    draft::{Draft, may_split},
    graph::{Graph, StageId, View},
    kernel::PlannedKernel,
    reuse::Reuse,
    traffic::{bytes_read, bytes_written, copied_results, expired_loads, stored_extent},
};
use crate::{
    analysis::{
        flow::{Instance, NodeKind},
        target,
        tiling::Tiling,
    },
    autoschedule::{
        batches::RunFeatures,
        choices::{Breadth, tilings},
        features::{Estimate, Fingerprint, KernelFeatures},
        model::predict,
        rows,
        sweeps::SweepFeatures,
    },
    transform::split::strips::MAX_SPLIT_CODE,
};

/// The most stages that one kernel stores. The limit bounds the time of the search.
const MAX_RESULTS: usize = 16;

/// A kernel runs on the bounding box of its results. That box may have at most this many times the
/// points of any one result.
const MAX_OVERHANG: f64 = 1.5;

/// The factor by which a kernel with a warp tile may exceed the recomputation budget. Its threads
/// exchange values by shuffles, so the recomputed copies never become machine code.
const WARP_TILE_BUDGETS: f64 = 16.0;

/// The time of a point in a boundary strip, relative to an interior point that shares nothing with
/// its neighbours.
const STRIP_PENALTY: f64 = 1.5;

/// Below this many points, the cost of a launch is scaled down in proportion. Otherwise launches
/// would dominate a small domain, and the resulting fusion would take long to compile.
const LAUNCH_POINTS: f64 = 4e6;

/// The factors by which fusion raises two coefficients of a GPU: the registers for each live value, and
/// the memory time that registers cost. They are fitted to the tilings of one kernel. A kernel that
/// fusion enlarges also grows strips and copies that its estimate leaves out.
const REGISTER_MARGIN: f64 = 1.2;
const REGISTER_PENALTY_MARGIN: f64 = 5.0;

/// Why some stages cannot be one kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The kernel would exceed the budget for recomputation.
    Budget,
    /// The kernel would have too many results, or results whose bounds differ too much.
    Shapes,
}

/// The cost model's estimate for a legal kernel.
#[derive(Clone)]
pub struct KernelCost {
    pub seconds: f64,
    /// The part of `seconds` that is only a margin for the kernel's registers.
    pub margin: f64,
    /// The limit that the kernel exceeds, if any. Only a pin can then ask for the kernel.
    pub excess: Option<Obstacle>,
    /// For each member, how many times it is computed per point: under the best tiling, and if
    /// neighbouring points shared nothing.
    pub copies: HashMap<StageId, (f64, usize)>,
    /// The march of the best tiling, if `keep` pins on the members constrained it.
    pub march: Option<Point>,
    /// Whether the estimate relies on the kernel being split into an interior and boundary strips.
    pub is_split: bool,
}

pub struct CostModel<'g, 'a> {
    graph: &'g Graph<'a>,
    machine: Machine,
    hardware: Hardware,
    reuse: Reuse,
    budget: f64,
    /// The seconds that are charged for each kernel launch.
    launch: f64,
    /// The alignment of the start of each row, in elements.
    alignment: i64,
    known: HashMap<PlannedKernel, Option<KernelCost>>,
    /// Memoised estimates. Weather models repeat one computation for many tracers, and each copy
    /// would get the same estimate.
    estimates: RefCell<HashMap<EstimateKey, Rc<Estimate>>>,
}

/// The key of a memoised estimate: the kernel's features, the candidate tilings and the search's
/// breadth.
type EstimateKey = (Fingerprint, Vec<Tiling>, Breadth);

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

    /// The cost of a kernel under the best of the tilings that `breadth` selects, or `None` if its
    /// results cannot be computed together.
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
            reduced: (kernel.root_ids())
                .flat_map(|root| stages[root].reduced.clone())
                .collect(),
        };
        let offsets = |member| {
            let node = draft.members[&member];
            flat.iter()
                .filter(move |each| each.node == node)
                .map(|each| each.offset)
        };
        let mut all = tilings(&features, breadth);
        let allows_warp_tile = kernel.root_ids().all(|root| {
            Apply::of(*stages[root].stage)
                .is_some_and(|apply| Tiling::allows_warp_tile(apply) == Ok(true))
        });
        all.retain(|tiling| allows_warp_tile || !tiling.is_shared);
        let mut excess = is_unwieldy.then_some(Obstacle::Shapes);
        if code - own > self.budget {
            let warp_size = features.machine.warp_size();
            let has_warp_tile = |tiling: &Tiling| {
                tiling
                    .warp_tile(&features.flow, &features.roots, warp_size)
                    .is_some()
            };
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
        let is_cut = may_split(self.graph, kernel, bounds, || code <= MAX_SPLIT_CODE);
        let [expected, wary] =
            [1.0, self.margin(&best)].map(|margin| self.seconds(kernel, &features, &best, margin));
        Some(KernelCost {
            margin: wary - expected,
            seconds: self.launch
                + wary
                + self.strip_seconds(kernel, view, &features)
                + self.copying_seconds(kernel, view, (!is_cut).then_some(bounds)),
            excess,
            copies: copies.collect(),
            march: is_pinned.then_some(best.tiling.march),
            // Whether guarded loads are worth splitting off on a GPU shows only in the fused kernel.
            is_split: view == View::Interior
                && !(self.machine.is_gpu() && self.only_guards_loads(kernel)),
        })
    }

    /// The factor by which a kernel's time is overrated for its registers, so that a large one is made
    /// only for a clear gain. A marching warp tile is exempt, as its own loads run steps ahead.
    fn margin(&self, estimate: &Estimate) -> f64 {
        if !self.machine.is_gpu() || estimate.features.is_warp_tile {
            return 1.0;
        }
        let mut worse = self.hardware;
        worse.fitted.registers_per_live *= REGISTER_MARGIN;
        worse.fitted.registers_per_fenced *= REGISTER_MARGIN;
        worse.fitted.register_penalty *= REGISTER_PENALTY_MARGIN;
        let [high, low] =
            [worse, self.hardware].map(|each| predict(&each, &estimate.features).seconds);
        if low > 0.0 { high / low } else { 1.0 }
    }

    /// Whether the branches of a kernel hold nothing but loads, once its members are inlined.
    fn only_guards_loads(&self, kernel: &PlannedKernel) -> bool {
        kernel.members.iter().all(|&member| {
            let stage = &self.graph.stages[member];
            let mut guarded = stage.whole.scopes[1..]
                .iter()
                .flat_map(|scope| &scope.reads);
            stage.only_guards_reads && guarded.all(|&read| kernel.computes(read).is_none())
        })
    }

    /// The memoised estimate of the best of `choices`. [`Breadth::Few`] stops at the first that is
    /// fast enough.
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
    fn copying_seconds(&self, kernel: &PlannedKernel, view: View, uncut: Option<Bounds>) -> f64 {
        let copied = copied_results(self.graph, kernel, view, uncut).into_iter();
        let stages = copied.map(|stage| &self.graph.stages[stage]);
        let bytes = stages.map(|stage| stage.bytes as f64 * stage.bounds.volume() as f64);
        let expired = expired_loads(self.graph, kernel)
            .into_iter()
            .map(|temp| &self.graph.temps[temp]);
        bytes
            .chain(expired.map(|temp| temp.bytes as f64 * temp.volume))
            .map(|bytes| self.launch + 2.0 * bytes / self.hardware.copy_rate())
            .sum()
    }

    /// The time of a kernel's boundary strips. Their threads share no values and use only a part of
    /// each cache line, so a point costs more than in the interior.
    fn strip_seconds(&self, kernel: &PlannedKernel, view: View, features: &KernelFeatures) -> f64 {
        if view == View::Whole {
            return 0.0;
        }
        let members = kernel
            .members
            .iter()
            .map(|&member| &self.graph.stages[member]);
        let boundary_share = members
            .map(|member| member.boundary_share)
            .fold(0.0, f64::max);
        let unshared = self.best_tiling(features, vec![Tiling::POINT], Breadth::Few);
        STRIP_PENALTY * boundary_share * unshared.seconds
    }

    /// The time of the kernel's main loop. A sweep on a GPU may take longer than `estimate` says,
    /// as it has only one thread per column and each waits for its own recurrence.
    fn seconds(
        &self,
        kernel: &PlannedKernel,
        features: &KernelFeatures,
        estimate: &Estimate,
        margin: f64,
    ) -> f64 {
        let seconds = estimate.seconds * margin;
        let root = &self.graph.stages[kernel.roots[0].0];
        let Some(sweep) = Sweep::of(*root.stage).filter(|_| self.machine.is_gpu()) else {
            return seconds;
        };
        let node = |each: &Instance| &features.flow.nodes[each.node];
        let loads = estimate
            .window
            .computed
            .iter()
            .filter(|each| node(each).kind == NodeKind::Load && node(each).axes.rank() == 3);
        let rows = loads.unique_by(|each| (each.node, each.offset[0], each.offset[1]));
        // The inlined stages enlarge the runs, which then take shorter batches.
        let growth = (estimate.work.code / root.whole.work.code.max(1.0)).max(1.0);
        let grown = |run: &RunFeatures| RunFeatures {
            code: run.code * growth,
            ..*run
        };
        let sweep_features = SweepFeatures {
            hardware: self.hardware,
            bounds: features.bounds,
            axis: sweep.axis(),
            work: estimate.work,
            loaded: rows.map(|each| node(each).bytes as f64).sum(),
            runs: root.runs.iter().map(grown).collect(),
            traffic: features.read + features.written,
            private: root.private.clone(),
            pressure: root.pressure,
        };
        let limits = target::limits(**sweep).unwrap_or(Limits::CUDA);
        sweep_features
            .best(limits.row(), limits)
            .seconds
            .max(seconds)
    }

    /// Filters `all` to the tilings that the members' `keep` pins allow, and says whether any pin
    /// constrained them. For example, a stage that is kept on chip and read at several offsets
    /// along j needs a march along j.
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
