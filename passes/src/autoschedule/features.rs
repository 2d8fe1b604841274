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

/// A thread with a few more registers than these would cost a multiprocessor a quarter of its threads.
const REGISTER_CAP: i64 = 128;

/// The share of the L2 cache that prefetched data may fill. More would evict itself before its use.
pub(super) const PREFETCH_SHARE: f64 = 0.172;

/// The share of the L2 cache that a level may fill, and still be there when the next level reads it.
const LEVEL_SHARE: f64 = 0.267;

/// In a row of so many points, the warps at its ends hardly count.
const LONG_ROW: i64 = 256;

/// The planner estimates no more tilings once one takes less than this many times as long as a copy.
const FAST_ENOUGH: f64 = 1.1;

/// Penalty for code size: a kernel with this many copied operations has its estimated time doubled.
const CODE_PENALTY: f64 = 40_000.0;

/// A kernel before it is scheduled.
pub(crate) struct KernelFeatures {
    pub machine: Machine,
    pub hardware: Hardware,
    pub flow: Flow,
    /// What it stores at a point.
    pub roots: Vec<Instance>,
    pub bounds: Bounds,
    /// The elements to which its rows are aligned.
    pub alignment: i64,
    /// The bytes that it reads from main memory in all, and those that it writes.
    pub read: f64,
    pub written: f64,
    /// The bytes that it writes to sliding buffers.
    pub buffered: f64,
}

/// What tells one kernel's features from another's, on one target, with each float as its bits.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint {
    work: Vec<[u64; 6]>,
    nodes: Vec<(usize, Axes, NodeKind, Vec<Instance>)>,
    roots: Vec<Instance>,
    bounds: Bounds,
    traffic: [u64; 3],
}

/// What a kernel costs under one tiling.
pub(crate) struct Estimate {
    pub tiling: Tiling,
    /// Its predicted time, with the penalty for its code.
    pub seconds: f64,
    /// What a step computes.
    pub window: Window,
    pub work: Work,
    pub features: TiledFeatures,
    prediction: Prediction,
}

/// What the steps of a thread take on average.
pub(crate) struct StepCost {
    pub window: Window,
    pub work: Work,
    /// The steps that are taken for each that stores a tile.
    pub repeats: f64,
}

impl Estimate {
    /// A limit to hold the assembler to, if the kernel just fits below it. A warp tile's need is too
    /// hard to foresee, and a spill in its loop is expensive.
    pub fn register_cap(&self) -> Option<i64> {
        let cap = REGISTER_CAP as f64;
        (!self.tiling.is_shared && (0.9 * cap..=cap).contains(&self.prediction.registers))
            .then_some(REGISTER_CAP)
    }
}

impl StepCost {
    /// The steps that compute `roots`, each with its share of what precedes the first.
    pub fn of(flow: &Flow, roots: &[Instance], tiling: Tiling, bounds: Bounds) -> Self {
        let march = tiling.marching(bounds);
        let (warp_tile, mut turns) = (tiling.warp_tile(flow, roots), 1.0);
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
                // Each step ends by moving the window on.
                let work = sum(&prologue.window) + moves(&prologue.window.carried);
                (prologue.window, work)
            }
            _ => {
                let window = Window::of(flow, roots, march, warp_tile);
                let handed = [&window.carried[..], &window.fixed].concat();
                let before = sum(&Window::of(flow, &handed, None, None));
                let work = sum(&window) + before.for_share(1.0 / steps);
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
        }
    }

    /// Whether some point uses a value of another along `axis`.
    pub fn reaches_along(&self, axis: usize) -> bool {
        let mut uses = self.flow.nodes.iter().flat_map(|node| &node.uses);
        uses.any(|used| used.offset[axis] != 0)
            || self.roots.iter().any(|root| root.offset[axis] != 0)
    }

    /// The bytes of its widest load, or else of its widest result.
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

    /// The elements that its widest load may take at once.
    pub fn vector(&self) -> i64 {
        (VECTOR_BYTES / self.element_bytes()) as i64
    }

    /// Whether its rows are short, and end within a warp or begin within a vector.
    pub fn has_ragged_rows(&self) -> bool {
        let length = self.bounds.size()[0];
        length < LONG_ROW && (length % WarpTile::THREADS != 0 || self.alignment < self.vector())
    }

    /// Whether more rows in a GPU's block are worth the registers that they leave each thread.
    /// A kernel that is bound by arithmetic takes more of those than can be foreseen.
    pub fn suits_large_blocks(&self, estimate: &Estimate) -> bool {
        self.has_ragged_rows()
            && estimate.prediction.registers < LARGE_REGISTERS
            && estimate.prediction.arithmetic_seconds < self.copy_seconds()
    }

    /// The time of a plain copy that moves as many bytes.
    fn copy_seconds(&self) -> f64 {
        (self.read + self.written) / self.hardware.copy_rate()
    }

    /// Whether a GPU's blocks should go along k before j, so that the levels they share stay in the cache.
    pub fn outgrows_cache(&self) -> bool {
        let level = (self.read + self.written) / self.bounds.size()[2].max(1) as f64;
        self.machine.is_gpu()
            && level > LEVEL_SHARE * self.hardware.datasheet.l2_bytes
            && self.reaches_along(2)
    }

    /// The layers of tiles along k that a GPU's threads cover at a time, if the cache can hold them.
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
        if can_pay {
            (ahead as i64).min(PREFETCH.most())
        } else {
            0
        }
    }

    /// The first of `tilings` that is about as fast as a copy of its bytes, or else the fastest.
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
        } = StepCost::of(&self.flow, &roots, tiling, self.bounds);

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

    /// The loads within branches, and those for which there is no room at the start.
    fn late_loads(&self, window: &Window) -> f64 {
        let nodes = window
            .computed
            .iter()
            .map(|each| &self.flow.nodes[each.node]);
        let accesses: f64 = nodes.clone().map(|node| node.work.accesses).sum();
        let plain = nodes.filter(|node| node.kind == NodeKind::Load).count();
        accesses - plain.min(EARLY_LOADS) as f64
    }

    /// A load takes its whole span from the L1 cache, whatever part of it is used, and each level
    /// from the L2 cache. Shuffles take the path of the L1 cache.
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
