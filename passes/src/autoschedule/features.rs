//! A kernel before it is scheduled, and its features and cost under each tiling.

use halocline_core::{
    geometry::{Axes, Bounds, Point},
    layout::VECTOR_BYTES,
    target::{Hardware, Machine},
};
use halocline_dialects::schedule::PREFETCH;
use itertools::{Itertools, chain};

use super::{
    model,
    model::{Prediction, TiledFeatures},
    rows::LARGE_REGISTERS,
};
use crate::analysis::{
    flow::{EARLY_LOADS, Flow, Instance, Node, NodeKind, Prologue, WarpTile, Window, Work},
    tile_parts,
    tiling::Tiling,
};

/// The register limit for a thread whose kernel needs about this many. Just above it, a
/// multiprocessor would lose a quarter of its occupancy.
const REGISTER_CAP: i64 = 128;

/// The fraction of the L2 cache that prefetched data may fill. Any more would be evicted before
/// use.
pub(super) const PREFETCH_SHARE: f64 = 0.172;

/// The fraction of the L2 cache that one level's data may fill and still be cached when the next
/// level reads it.
const LEVEL_SHARE: f64 = 0.267;

/// A row of at least this many points is never ragged: the partial warps at its ends hardly matter.
const LONG_ROW: i64 = 256;

/// The fusion planner stops estimating tilings once one takes at most this many times as long as a
/// plain copy of the kernel's bytes.
const FAST_ENOUGH: f64 = 1.1;

/// Penalty for code size: a kernel with this many copied operations has its estimated time doubled.
const CODE_PENALTY: f64 = 40_000.0;

/// The `f64` instructions that an exact sum spends on each term.
const TERM_DOUBLES: f64 = 7.0;

/// The issue cost of updating an accumulator: by a whole warp, whose threads all have terms for it,
/// and by a single thread.
const SHARED_ACCUMULATOR_COST: f64 = 115.0;
const OWN_ACCUMULATOR_COST: f64 = 1000.0;

/// What the cost model knows of a kernel before a tiling is chosen.
pub(crate) struct KernelFeatures {
    pub machine: Machine,
    pub hardware: Hardware,
    pub flow: Flow,
    /// The values that the kernel stores at each point.
    pub roots: Vec<Instance>,
    pub bounds: Bounds,
    /// The alignment of the start of each row, in elements.
    pub alignment: i64,
    /// The total bytes that the kernel reads from main memory. `written` is the total that it
    /// writes.
    pub read: f64,
    pub written: f64,
    /// The bytes that the kernel writes to a CPU's sliding buffers.
    pub buffered: f64,
    /// For each reduction that takes terms from the kernel, the axes that it reduces over.
    pub reduced: Vec<Axes>,
}

/// A hashable form of [`KernelFeatures`], by which estimates for one target are memoised. Floats
/// are held as their bits.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint {
    work: Vec<[u64; 6]>,
    nodes: Vec<(usize, Axes, NodeKind, Vec<Instance>)>,
    roots: Vec<Instance>,
    bounds: Bounds,
    traffic: [u64; 3],
    reduced: Vec<Axes>,
}

/// What a kernel costs under one tiling.
pub(crate) struct Estimate {
    pub tiling: Tiling,
    /// The predicted time, including the penalty for code size.
    pub seconds: f64,
    /// The values that one step of a thread computes, and those that it reuses.
    pub window: Window,
    pub work: Work,
    pub features: TiledFeatures,
    prediction: Prediction,
}

/// The average cost of one step of a thread, in which it computes one tile.
pub(crate) struct StepCost {
    pub window: Window,
    pub work: Work,
    /// The steps run per tile stored. A warp tile's pipeline prologue and ghost threads raise it
    /// above 1.
    pub repeats: f64,
}

impl Estimate {
    /// The register limit to give the assembler, if the kernel is predicted to fit just below it.
    /// Warp tiles get none: their register use is hard to predict, and a spill in their loop is
    /// expensive.
    ///
    /// A kernel that needs far more, such as CLOUDSC, is not held to 168 or 128 registers, because
    /// the spills cost more than the higher occupancy gains.
    pub fn register_cap(&self) -> Option<i64> {
        let cap = REGISTER_CAP as f64;
        (!self.tiling.is_shared && (0.9 * cap..=cap).contains(&self.prediction.registers))
            .then_some(REGISTER_CAP)
    }
}

impl StepCost {
    /// The cost of a step that computes `roots`. Work before a march's first step is spread over
    /// all of its steps.
    pub fn of(
        flow: &Flow,
        roots: &[Instance],
        tiling: Tiling,
        bounds: Bounds,
        warp_size: i64,
    ) -> Self {
        let march = tiling.marching(bounds);
        let (warp_tile, mut turns) = (tiling.warp_tile(flow, roots, warp_size), 1.0);
        let moves = |all: &[Instance]| {
            let words = all
                .iter()
                .map(|each| flow.nodes[each.node].bytes.div_ceil(4));
            Work::MOVE * words.sum::<usize>() as f64
        };
        let sum = |window: &Window| {
            let computed = window.computed.iter();
            computed
                .map(|each| flow.nodes[each.node].work)
                .sum::<Work>()
                + moves(&window.passed)
        };
        let steps = march.map_or(1, |march| tiling.steps().min(march.tiles).max(1)) as f64;
        let (window, work) = match (march, warp_tile) {
            (Some(march), Some(warp_tile)) => {
                let prologue = Prologue::of(flow, roots, march, warp_tile, tiling.prefetch);
                turns = 1.0 + prologue.steps as f64 / steps;
                // Each step ends with register moves that shift the sliding window.
                let work = sum(&prologue.window) + moves(&prologue.window.carried);
                (prologue.window, work)
            }
            _ => {
                let window = Window::of(flow, roots, march, warp_tile);
                let handed = [&window.carried[..], &window.fixed].concat();
                let before = sum(&Window::of(flow, &handed, None, None));
                let work = sum(&window) + before.at_frequency(1.0 / steps);
                (window, work)
            }
        };
        let length = bounds.size()[0].max(1);
        let threads = |warp_tile: WarpTile| {
            (warp_tile.threads(length) * warp_tile.width) as f64 / length as f64
        };
        Self {
            window,
            work,
            repeats: turns * warp_tile.map_or(1.0, threads),
        }
    }
}

impl KernelFeatures {
    pub fn fingerprint(&self) -> Fingerprint {
        let describe = |node: &Node| {
            let Work {
                issue_cost,
                doubles,
                fences,
                stalls,
                accesses,
                code,
                ..
            } = node.work;
            let work = [issue_cost, doubles, fences, stalls, accesses, code];
            let shape = (node.bytes, node.axes, node.kind, node.uses.clone());
            (work.map(f64::to_bits), shape)
        };
        let (work, nodes) = self.flow.nodes.iter().map(describe).unzip();
        Fingerprint {
            work,
            nodes,
            roots: self.roots.clone(),
            bounds: self.bounds,
            traffic: [self.read, self.written, self.buffered].map(f64::to_bits),
            reduced: self.reduced.clone(),
        }
    }

    /// Whether the average point has a division, a root or a maths routine.
    pub fn has_fences(&self) -> bool {
        self.flow
            .nodes
            .iter()
            .map(|node| node.work.fences)
            .sum::<f64>()
            >= 1.0
    }

    /// Whether the kernel gives terms to a reduction over `axis`.
    pub fn reduces_along(&self, axis: usize) -> bool {
        self.reduced.iter().any(|axes| axes.contains(axis))
    }

    /// The work that the kernel's reductions spend on the terms of one tile.
    fn term_work(&self, tile: Point) -> Work {
        let doubles =
            TERM_DOUBLES * (tile.iter().product::<i64>() as usize * self.reduced.len()) as f64;
        Work {
            issue_cost: 2.0 * doubles,
            doubles,
            ..Work::default()
        }
    }

    /// The issue cost of updating the accumulators to which one tile has terms.
    fn accumulation(&self, tile: Point) -> f64 {
        let cost = |&reduced: &Axes| {
            let kept = (0..3).filter(|&axis| !reduced.contains(axis));
            let each = match (reduced.contains(0), self.machine) {
                (true, Machine::Cpu) => 0.0,
                (true, Machine::Cuda | Machine::Rocm(_)) => SHARED_ACCUMULATOR_COST,
                // In a wider tile, the atomics of neighbouring threads are no longer adjacent.
                (false, machine) if machine.is_gpu() => OWN_ACCUMULATOR_COST * tile[0] as f64,
                _ => OWN_ACCUMULATOR_COST,
            };
            kept.map(|axis| tile[axis] as f64).product::<f64>() * each
        };
        self.reduced.iter().map(cost).sum()
    }

    /// Whether the kernel uses any value at a non-zero offset along `axis`.
    pub fn reaches_along(&self, axis: usize) -> bool {
        let mut uses = self.flow.nodes.iter().flat_map(|node| &node.uses);
        uses.any(|used| used.offset[axis] != 0)
            || self.roots.iter().any(|root| root.offset[axis] != 0)
    }

    /// The element size of the kernel's widest load, or of its widest result if it loads nothing.
    /// Always between 4 and 8 bytes.
    fn element_bytes(&self) -> usize {
        let bytes = self
            .roots
            .iter()
            .map(|root| self.flow.nodes[root.node].bytes);
        let loads = self
            .flow
            .nodes
            .iter()
            .filter(|node| node.kind == NodeKind::Load);
        let widest = loads.map(|node| node.bytes).max().or(bytes.max());
        widest.unwrap_or(8).clamp(4, 8)
    }

    /// The number of the kernel's widest elements that fit in one vector load.
    pub fn vector(&self) -> i64 {
        (VECTOR_BYTES / self.element_bytes()) as i64
    }

    /// Whether the rows are ragged: short, and either not a whole number of warps long or not
    /// aligned to a vector.
    pub fn has_ragged_rows(&self) -> bool {
        let length = self.bounds.size()[0];
        length < LONG_ROW
            && (length % self.machine.warp_size() != 0 || self.alignment < self.vector())
    }

    /// Whether the kernel gains from a large GPU block, which holds more rows but leaves each
    /// thread fewer registers. A compute-bound kernel does not, as it uses more registers than
    /// predicted.
    pub fn suits_large_blocks(&self, estimate: &Estimate) -> bool {
        self.has_ragged_rows()
            && estimate.prediction.registers < LARGE_REGISTERS
            && estimate.prediction.arithmetic_seconds < self.copy_seconds()
    }

    /// The time of a plain copy that moves as many bytes as the kernel.
    fn copy_seconds(&self) -> f64 {
        (self.read + self.written) / self.hardware.copy_rate()
    }

    /// Whether one level is too large to stay in a GPU's L2 cache until the next level reads it.
    /// Blocks should then be ordered along k before j.
    pub fn outgrows_cache(&self) -> bool {
        let level = (self.read + self.written) / self.bounds.size()[2].max(1) as f64;
        self.machine.is_gpu()
            && level > LEVEL_SHARE * self.hardware.datasheet.l2_bytes
            && self.reaches_along(2)
    }

    /// The prefetch distance for `tiling`, in layers of tiles along k: as many as the GPU works on
    /// at once, limited by the room in the L2 cache. 0 if prefetching cannot pay.
    pub fn prefetch(&self, tiling: Tiling) -> i64 {
        let (size, tile) = (self.bounds.size(), tiling.tile);
        let layers = (size[2] / tile[2]) as f64;
        let threads = (size[0] / tile[0]) as f64 * (size[1] / tile[1]) as f64;
        let wanted = (model::occupancy(&self.hardware, REGISTER_CAP as f64) / threads.max(1.0))
            .round()
            .max(1.0);
        let room = PREFETCH_SHARE * self.hardware.datasheet.l2_bytes;
        let ahead = wanted.min((room * layers / self.read.max(1.0)).floor());
        let can_pay = tiling.steps() == 1 && !self.outgrows_cache() && 4.0 * wanted <= layers;
        // A reduction's tiles are large, and keep enough loads in flight without a prefetch.
        if can_pay && self.reduced.is_empty() {
            (ahead as i64).min(PREFETCH.most())
        } else {
            0
        }
    }

    /// The estimate of the first of `tilings` that is about as fast as a plain copy, or else of the
    /// fastest.
    pub fn good_enough(&self, tilings: Vec<Tiling>) -> Estimate {
        let enough = FAST_ENOUGH * self.copy_seconds();
        let estimates = tilings.into_iter().map(|tiling| self.estimate(tiling));
        self.fastest(estimates.take_while_inclusive(|each| each.seconds > enough))
    }

    /// The fastest of `tilings`.
    pub fn best(&self, tilings: Vec<Tiling>) -> Estimate {
        self.fastest(tilings.into_iter().map(|tiling| self.estimate(tiling)))
    }

    fn fastest(&self, estimates: impl Iterator<Item = Estimate>) -> Estimate {
        let fastest = estimates.min_by(|a, b| a.seconds.total_cmp(&b.seconds));
        fastest.unwrap_or_else(|| self.estimate(Tiling::POINT))
    }

    pub fn estimate(&self, tiling: Tiling) -> Estimate {
        let lanes = Bounds::new([0; 3], tiling.tile);
        let roots = lanes.points().cartesian_product(&self.roots);
        let roots = roots.map(|(lane, &root)| self.flow.shifted(root, lane));
        let roots = roots.collect_vec();
        let StepCost {
            window,
            work,
            repeats,
        } = StepCost::of(
            &self.flow,
            &roots,
            tiling,
            self.bounds,
            self.machine.warp_size(),
        );

        let work = work + self.term_work(tiling.tile);
        let layers = (self.bounds.size()[2] / tiling.tile[2]).max(1) as f64;
        let words = self.element_bytes() as f64 / 4.0;
        let mut features = TiledFeatures {
            read: self.read,
            written: self.written,
            buffered: self.buffered,
            steps: repeats * self.bounds.volume() as f64 / lanes.volume() as f64,
            thread_steps: tiling.steps() as f64,
            instructions: work.issue_cost - work.doubles,
            doubles: work.doubles,
            accumulation: self.accumulation(tiling.tile),
            fences: work.fences * words,
            stalls: work.stalls * words,
            carried: chain(&window.carried, &window.fixed)
                .map(|&each| self.flow.words(each))
                .sum(),
            live: window.peak_words(&self.flow, &roots),
            late_loads: self.late_loads(&window),
            width: (tiling.tile[0] as usize * self.element_bytes()) as f64 / VECTOR_BYTES as f64,
            has_rows: tiling.tile[1] > 1,
            is_warp_tile: tiling.is_shared && tiling.steps() > 1,
            is_single_level: tiling.tile[2] == 1 && self.outgrows_cache(),
            prefetches: tiling.prefetch > 0,
            prefetched_share: f64::from(tiling.steps() == 1) * tiling.prefetch as f64 / layers,
            ..TiledFeatures::default()
        };
        self.count_cached_bytes(&window, tiling.tile, &mut features);
        let prediction = model::predict(&self.hardware, &features);
        let code = work.code * tile_parts(self.bounds, tiling.tile).len() as f64;
        let written: f64 = self.flow.nodes.iter().map(|node| node.work.code).sum();
        Estimate {
            tiling,
            seconds: prediction.seconds * (1.0 + (code - written).max(0.0) / CODE_PENALTY),
            window,
            work,
            features,
            prediction,
        }
    }

    /// The loads that cannot be issued at the start of a step: those inside branches, and those
    /// beyond the first [`EARLY_LOADS`].
    fn late_loads(&self, window: &Window) -> f64 {
        let nodes = window
            .computed
            .iter()
            .map(|each| &self.flow.nodes[each.node]);
        let accesses: f64 = nodes.clone().map(|node| node.work.accesses).sum();
        let plain = nodes.filter(|node| node.kind == NodeKind::Load).count();
        accesses - plain.min(EARLY_LOADS) as f64
    }

    /// Adds a step's L1 and L2 traffic to `features`. Each load costs the tile's whole width in L1,
    /// however little of it is used, and each level that is read comes from L2 once. Shuffles count
    /// as L1 traffic, since they use the same data path.
    fn count_cached_bytes(&self, window: &Window, tile: Point, features: &mut TiledFeatures) {
        let node = |each: &Instance| &self.flow.nodes[each.node];
        let span = |each: &Instance| match node(each).axes.contains(0) {
            true => (tile[0] as usize * node(each).bytes) as f64,
            false => 2.0,
        };
        let is_ragged = self.has_ragged_rows();
        for loads in window.computed.chunk_by(|a, b| a.node == b.node) {
            let first = &loads[0];
            if node(first).kind != NodeKind::Load {
                continue;
            }
            let width = tile[0].min((VECTOR_BYTES / node(first).bytes) as i64);
            let offsets = loads.iter().map(|each| each.offset);
            let packs = offsets.clone().map(|[i, j, k]| [i.div_euclid(width), j, k]);
            let packs = packs.sorted_unstable().dedup().count() as f64;
            let levels = offsets.map(|offset| offset[2]).sorted_unstable().dedup();
            features.l1_bytes += packs * span(first);
            features.l2_bytes += levels.count() as f64 * span(first) * tile[1] as f64;
            features.straddling_loads +=
                packs * f64::from(is_ragged && node(first).axes.contains(0));
        }
        let passed = window.passed.iter().map(|each| node(each).bytes.max(4));
        features.l1_bytes += passed.sum::<usize>() as f64;
    }
}
