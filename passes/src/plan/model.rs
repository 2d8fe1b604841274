//! How long a kernel takes, judging by its bytes, its operations and its registers.
//!
//! The GPU's figures are fitted to the times of some 700 schedules on an H100. Only their ratios
//! matter, and those differ little among machines of one kind.

use halocline_dialects::geometry::{Bounds, Point};
use itertools::Itertools;

use super::{
    rows::LARGE_REGISTERS,
    schedule::VECTOR_BYTES,
    tiling::{MAX_PREFETCH, Tiling},
};
use crate::{
    analysis::tile_parts,
    flow::{Flow, Instance, Kind, RunUp, Team, Window, Work},
    pipeline::Machine,
};

/// What a machine does in a second.
pub(super) struct Rates {
    /// Bytes from and to main memory.
    pub memory: f64,
    /// Bytes from the cache that all threads share.
    far_cache: f64,
    /// Bytes from the cache beside the registers.
    near_cache: f64,
    /// Units of [`Work::effort`].
    effort: f64,
    /// Kernels started.
    launches: f64,
}

pub(super) const GPU: Rates = Rates {
    memory: 3.0e12,
    far_cache: 8.0e12,
    near_cache: 35.0e12,
    effort: 40.0e12,
    launches: 4.0e5,
};

/// Of eight cores.
const CPU: Rates = Rates {
    memory: 6.0e10,
    far_cache: 2.0e11,
    near_cache: 3.2e11,
    effort: 2.0e11,
    launches: 1.0e5,
};

pub(super) const MULTIPROCESSORS: f64 = 132.0;
const REGISTERS_PER_MULTIPROCESSOR: f64 = 65536.0;
const THREADS_PER_MULTIPROCESSOR: f64 = 2048.0;
const REGISTERS_PER_THREAD: f64 = 255.0;
/// A few more than these would cost a multiprocessor a quarter of its threads.
const REGISTER_CAP: i64 = 128;
/// Those that addresses and arithmetic take, whatever the kernel.
const BASE_REGISTERS: f64 = 20.0;
/// The seconds that a GPU's thread waits for main memory, and for what was prefetched.
const MEMORY_LATENCY: f64 = 0.9e-6;
const CACHE_LATENCY: f64 = 0.2e-6;
/// The seconds that it takes for a unit of effort.
const EFFORT_LATENCY: f64 = 1.15e-9;

/// The most bytes that are prefetched and not yet used. More would push each other out of the cache.
const MAX_PREFETCHED_BYTES: f64 = 9e6;
/// The most bytes of a level that are still in the cache when the next level reads them.
const MAX_LEVEL_BYTES: f64 = 14e6;

/// In a row of so many points, the warps at its ends hardly count.
const LONG_ROW: i64 = 256;
/// A thread's share of the further line of the cache that a warp's load touches in ragged rows.
const STRADDLED_BYTES: f64 = 4.0;

/// The planner weighs no more tilings once one takes less than this many times as long as a copy.
const FAST_ENOUGH: f64 = 1.1;

/// How much longer blocks that go along k first take, if their tiles have only one level.
const SINGLE_LEVEL: f64 = 1.04;

/// Code of this many operations must be twice as fast as none, to be worth compiling.
const DEAR_CODE: f64 = 40_000.0;

/// A kernel before it is scheduled.
pub(crate) struct Sketch {
    pub flow: Flow,
    /// What it stores at a point.
    pub roots: Vec<Instance>,
    pub bounds: Bounds,
    /// The elements to which its rows are aligned.
    pub alignment: i64,
    /// The bytes that it reads from main memory in all, and those that it writes.
    pub read: f64,
    pub written: f64,
}

/// What a kernel costs under one tiling.
pub(crate) struct Estimate {
    pub tiling: Tiling,
    pub seconds: f64,
    /// What a step computes.
    pub window: Window,
    pub work: Work,
    registers: f64,
    /// The seconds that its arithmetic alone would take.
    arithmetic: f64,
}

/// What the steps of a thread take on average.
pub(crate) struct Steps {
    pub window: Window,
    pub work: Work,
    /// The steps that are taken for each that stores a tile.
    pub repeats: f64,
}

impl Estimate {
    /// A limit to hold the assembler to, if the kernel just fits below it. A team's need is too
    /// hard to foresee, and a spill in its loop is dear.
    pub fn register_cap(&self) -> Option<i64> {
        let cap = REGISTER_CAP as f64;
        (!self.tiling.is_shared && (0.9 * cap..=cap).contains(&self.registers))
            .then_some(REGISTER_CAP)
    }
}

impl Steps {
    /// The steps that compute `roots`, each with its share of what precedes the first.
    pub fn of(flow: &Flow, roots: &[Instance], tiling: Tiling, bounds: Bounds) -> Self {
        let march = tiling.marching(bounds);
        let (team, mut turns) = (tiling.team(flow, roots), 1.0);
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
        let (window, work) = match (march, team) {
            (Some(march), Some(team)) => {
                let run_up = RunUp::of(flow, roots, march, team, tiling.prefetch);
                turns = 1.0 + run_up.steps as f64 / steps;
                // Each step ends by moving the window on.
                let work = sum(&run_up.window) + moves(&run_up.window.carried);
                (run_up.window, work)
            }
            _ => {
                let window = Window::of(flow, roots, march, team);
                let handed = [&window.carried[..], &window.fixed].concat();
                let before = sum(&Window::of(flow, &handed, None, None));
                let work = sum(&window) + before.for_share(1.0 / steps);
                (window, work)
            }
        };
        let length = bounds.size()[0].max(1);
        let threads = |team: Team| (team.threads(length) * team.width) as f64 / length as f64;
        Self {
            window,
            work,
            repeats: turns * team.map_or(1.0, threads),
        }
    }
}

/// Times that overlap only in part: the longest, and more the closer the others come to it.
pub(super) fn overlapped(times: &[f64]) -> f64 {
    let sum: f64 = times.iter().map(|time| time.powi(2) * time.powi(2)).sum();
    sum.sqrt().sqrt()
}

/// The seconds that a kernel takes to move these bytes.
pub(crate) fn copy_seconds(machine: Machine, bytes: f64) -> f64 {
    2.0 * bytes / rates(machine).memory
}

/// The seconds that a kernel takes to start.
pub(crate) fn launch_seconds(machine: Machine) -> f64 {
    1.0 / rates(machine).launches
}

/// The threads that a GPU runs at a time.
fn resident_threads(registers: f64) -> f64 {
    let threads = REGISTERS_PER_MULTIPROCESSOR / registers.min(REGISTERS_PER_THREAD);
    MULTIPROCESSORS * threads.min(THREADS_PER_MULTIPROCESSOR)
}

fn rates(machine: Machine) -> Rates {
    match machine {
        Machine::Cpu => CPU,
        Machine::Cuda | Machine::Vulkan(_) => GPU,
    }
}

impl Sketch {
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
            .filter(|node| node.kind == Kind::Load);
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
        length < LONG_ROW && (length % Team::THREADS != 0 || self.alignment < self.vector())
    }

    /// Whether more rows in a GPU's block are worth the registers that they leave each thread.
    /// A kernel that is bound by arithmetic takes more of those than can be foreseen.
    pub fn suits_large_blocks(&self, estimate: &Estimate) -> bool {
        self.has_ragged_rows()
            && estimate.registers < LARGE_REGISTERS
            && estimate.arithmetic < (self.read + self.written) / GPU.memory
    }

    /// Whether blocks should go along k before j, so that the levels they share stay in the cache.
    pub fn outgrows_cache(&self) -> bool {
        let level = (self.read + self.written) / self.bounds.size()[2].max(1) as f64;
        self.reaches_along(2) && level > MAX_LEVEL_BYTES
    }

    /// The layers of tiles along k that a GPU's threads cover at a time, if the cache can hold them.
    pub fn prefetch(&self, tiling: Tiling) -> i64 {
        let (size, tile) = (self.bounds.size(), tiling.tile);
        let layers = (size[2] / tile[2]) as f64;
        let threads = (size[0] / tile[0]) as f64 * (size[1] / tile[1]) as f64;
        let wanted = (resident_threads(REGISTERS_PER_THREAD / 2.0) / threads.max(1.0))
            .round()
            .max(1.0);
        let ahead = wanted.min((MAX_PREFETCHED_BYTES * layers / self.read.max(1.0)).floor());
        let can_pay = tiling.steps() == 1 && !self.outgrows_cache() && 4.0 * wanted <= layers;
        if can_pay {
            (ahead as i64).min(MAX_PREFETCH)
        } else {
            0
        }
    }

    /// The first of `tilings` that is about as fast as a copy of its bytes, or else the fastest.
    pub fn good_enough(&self, machine: Machine, tilings: Vec<Tiling>) -> Estimate {
        let enough = FAST_ENOUGH * copy_seconds(machine, (self.read + self.written) / 2.0);
        let estimates = tilings.into_iter().map(|each| self.estimate(machine, each));
        let estimates = estimates.take_while_inclusive(|each| each.seconds > enough);
        self.fastest(machine, estimates)
    }

    /// The fastest of `tilings`.
    pub fn best(&self, machine: Machine, tilings: Vec<Tiling>) -> Estimate {
        let is_k_first = machine.is_gpu() && self.outgrows_cache();
        let estimates = tilings.into_iter().map(|tiling| {
            let mut estimate = self.estimate(machine, tiling);
            estimate.seconds *= if is_k_first && tiling.tile[2] == 1 {
                SINGLE_LEVEL
            } else {
                1.0
            };
            estimate
        });
        self.fastest(machine, estimates)
    }

    fn fastest(&self, machine: Machine, estimates: impl Iterator<Item = Estimate>) -> Estimate {
        let fastest = estimates.min_by(|a, b| a.seconds.total_cmp(&b.seconds));
        fastest.unwrap_or_else(|| self.estimate(machine, Tiling::POINT))
    }

    pub fn estimate(&self, machine: Machine, tiling: Tiling) -> Estimate {
        let lanes = Bounds::new([0; 3], tiling.tile);
        let roots = lanes.points().cartesian_product(&self.roots);
        let roots = roots.map(|(lane, &root)| self.flow.shifted(root, lane));
        let Steps {
            window,
            work,
            repeats,
        } = Steps::of(&self.flow, &roots.collect_vec(), tiling, self.bounds);

        let (rates, points) = (rates(machine), self.bounds.volume() as f64);
        let tiles = repeats * points / lanes.volume() as f64;
        let (near, far) = self.cached_bytes(machine, &window, tiling.tile);
        let registers = self.registers(&window);
        let arithmetic = tiles * work.effort / rates.effort;
        let mut times = vec![
            arithmetic,
            (tiles * far + self.written) / rates.far_cache,
            (tiles * near + self.written) / rates.near_cache,
        ];
        let mut tail = 0.0;
        match machine {
            Machine::Cpu => {
                // It reads each line before it writes it, and foresees one stream of a field best.
                let disorder = if tiling.tile[1] > 1 { 1.35 } else { 1.0 };
                times.push((self.read + 2.0 * self.written) / rates.memory * disorder);
            }
            Machine::Cuda | Machine::Vulkan(_) => {
                let wait = if tiling.prefetch > 0 {
                    CACHE_LATENCY
                } else {
                    MEMORY_LATENCY
                };
                let step = wait + work.effort * EFFORT_LATENCY;
                let spilled = 8.0 * (registers - REGISTERS_PER_THREAD).max(0.0);
                let disorder = self.disorder(tiling, registers);
                times.push((self.read + self.written) / rates.memory * disorder);
                times
                    .push(tiles * (step / resident_threads(registers) + spilled / rates.far_cache));
                // The last threads run on an emptying card.
                tail = 0.9 * step * tiling.steps() as f64;
                if tiling.steps() == 1 {
                    // Memory has nothing left to do while the last prefetched layers are computed.
                    let layers = (self.bounds.size()[2] / tiling.tile[2]).max(1) as f64;
                    tail += 0.7 * tiling.prefetch as f64 / layers * self.read / rates.memory;
                }
            }
        }
        let code = work.code * tile_parts(self.bounds, tiling.tile).len() as f64;
        Estimate {
            tiling,
            seconds: (tail + overlapped(&times)) * (1.0 + code / DEAR_CODE),
            window,
            work,
            registers,
            arithmetic,
        }
    }

    /// How much longer a GPU's memory takes than for a plain copy, whose threads each move 16 bytes
    /// and all of which work in one place.
    fn disorder(&self, tiling: Tiling, registers: f64) -> f64 {
        let width = (tiling.tile[0] as usize * self.element_bytes()) as f64 / VECTOR_BYTES as f64;
        1.0 + 0.026 * (1.0 / width - 1.0).max(0.0)
            + 0.04 * f64::from(width > 1.0)
            + 0.011 * f64::from(tiling.steps().ilog2())
            + 0.06 * registers / REGISTERS_PER_THREAD
            + 0.12 * f64::from(tiling.is_shared && tiling.steps() > 1)
    }

    /// The bytes that a step takes from the near cache, and from the far one. A load takes its
    /// whole span from the near one, whatever part of it is used, and each level from the far one.
    /// Shuffles take the path of the near one.
    fn cached_bytes(&self, machine: Machine, window: &Window, tile: Point) -> (f64, f64) {
        let node = |each: &Instance| &self.flow.nodes[each.node];
        let loads = || {
            window
                .computed
                .iter()
                .filter(|each| node(each).kind == Kind::Load)
        };
        let span = |each: &Instance| match node(each).axes.contains(0) {
            true => (tile[0] as usize * node(each).bytes) as f64,
            false => 2.0,
        };
        let pack = |each: &&Instance| {
            let width = tile[0].min((VECTOR_BYTES / node(each).bytes) as i64);
            let [i, j, k] = each.offset;
            (each.node, i.div_euclid(width), j, k)
        };
        let straddles = machine.is_gpu() && self.has_ragged_rows();
        let lines = |each: &Instance| match straddles && node(each).axes.contains(0) {
            true => span(each) + STRADDLED_BYTES,
            false => span(each),
        };
        let levels = loads().unique_by(|each| (each.node, each.offset[2]));
        let passed = window
            .passed
            .iter()
            .map(|each| node(each).bytes.max(4) as f64);
        (
            loads().unique_by(pack).map(lines).chain(passed).sum(),
            levels.map(|each| span(each) * tile[1] as f64).sum(),
        )
    }

    /// What is carried, and what is loaded or else the most copies of one computed value.
    fn registers(&self, window: &Window) -> f64 {
        let words = |each: &Instance| {
            let node = &self.flow.nodes[each.node];
            (node.bytes.div_ceil(4) * node.axes.rank().min(1)) as f64
        };
        let held: f64 = window.carried.iter().chain(&window.fixed).map(words).sum();
        let (mut loaded, mut widest) = (0.0, 0.0_f64);
        for copies in window.computed.chunk_by(|a, b| a.node == b.node) {
            let all = words(&copies[0]) * copies.len() as f64;
            match self.flow.nodes[copies[0].node].kind {
                Kind::Load => loaded += all,
                _ => widest = widest.max(all),
            }
        }
        BASE_REGISTERS + held + (0.8 * loaded).min(180.0) + 0.5 * widest
    }
}
