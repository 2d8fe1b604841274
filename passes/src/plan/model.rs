//! How long a kernel takes, judging by its bytes, its operations and its registers.
//!
//! The figures are those of an H100 and of a server's core. Only their ratios matter, and those
//! differ little among machines of one kind.

use halocline_dialects::geometry::{Bounds, Point};
use itertools::Itertools;

use super::{schedule::VECTOR_BYTES, tiling::Tiling};
use crate::{
    analysis::tile_parts,
    flow::{Flow, Instance, Kind, Window, Work},
    pipeline::Machine,
};

/// What a machine does in a second.
struct Rates {
    /// Bytes from and to main memory.
    memory: f64,
    /// Bytes from the cache that all threads share.
    far_cache: f64,
    /// Bytes from the cache beside the registers.
    near_cache: f64,
    /// Units of [`Work::effort`].
    effort: f64,
    /// Kernels started.
    launches: f64,
}

const GPU: Rates = Rates {
    memory: 3.0e12,
    far_cache: 7.0e12,
    near_cache: 24.0e12,
    effort: 24.0e12,
    launches: 4.0e5,
};

/// Of eight cores.
const CPU: Rates = Rates {
    memory: 6.0e10,
    far_cache: 2.0e11,
    near_cache: 8.0e11,
    effort: 2.0e11,
    launches: 1.0e5,
};

const MULTIPROCESSORS: f64 = 132.0;
const REGISTERS_PER_MULTIPROCESSOR: f64 = 65536.0;
const THREADS_PER_MULTIPROCESSOR: f64 = 2048.0;
const REGISTERS_PER_THREAD: f64 = 255.0;
/// Those that addresses and arithmetic take, whatever the kernel.
const BASE_REGISTERS: f64 = 20.0;
/// The seconds that a GPU's thread waits for main memory, and that it takes for a unit of effort.
const MEMORY_LATENCY: f64 = 0.7e-6;
const EFFORT_LATENCY: f64 = 1.5e-9;

/// Code of this many operations must be twice as fast as none, to be worth compiling.
const DEAR_CODE: f64 = 40_000.0;

/// A kernel before it is scheduled.
pub(crate) struct Sketch {
    pub flow: Flow,
    /// What it stores at a point.
    pub roots: Vec<Instance>,
    pub bounds: Bounds,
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
}

/// What the steps of a thread take on average.
pub(crate) struct Steps {
    pub window: Window,
    pub work: Work,
}

impl Steps {
    /// The steps that compute `roots`, each with its share of what precedes the first.
    pub fn of(flow: &Flow, roots: &[Instance], tiling: Tiling, bounds: Bounds) -> Self {
        let march = tiling.marching(bounds);
        let window = Window::of(flow, roots, march);
        let sum = |all: &[Instance]| all.iter().map(|each| flow.nodes[each.node].work).sum();
        let mut work: Work = sum(&window.computed);
        if let Some(march) = march {
            let handed = [&window.carried[..], &window.fixed].concat();
            let before: Work = sum(&Window::of(flow, &handed, None).computed);
            work = work + before.for_share(1.0 / tiling.steps().min(march.tiles).max(1) as f64);
        }
        Self { window, work }
    }
}

/// Times that overlap only in part: the longest, and more the closer the others come to it.
fn overlapped(times: &[f64]) -> f64 {
    let sum: f64 = times.iter().map(|time| time.powi(2) * time.powi(2)).sum();
    sum.sqrt().sqrt()
}

/// The seconds that one more kernel takes to move these bytes.
pub(crate) fn copy_seconds(machine: Machine, bytes: f64) -> f64 {
    let rates = rates(machine);
    2.0 * bytes / rates.memory + 1.0 / rates.launches
}

fn rates(machine: Machine) -> Rates {
    match machine {
        Machine::Cpu => CPU,
        Machine::Cuda => GPU,
    }
}

impl Sketch {
    /// Whether some point uses a value of another along `axis`.
    pub fn reaches_along(&self, axis: usize) -> bool {
        let mut uses = self.flow.nodes.iter().flat_map(|node| &node.uses);
        uses.any(|used| used.offset[axis] != 0)
            || self.roots.iter().any(|root| root.offset[axis] != 0)
    }

    /// The bytes of its widest result.
    pub fn element_bytes(&self) -> usize {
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

    /// The best of `tilings`; of equals, the first.
    pub fn best(&self, machine: Machine, tilings: impl IntoIterator<Item = Tiling>) -> Estimate {
        let estimates = tilings.into_iter().map(|each| self.estimate(machine, each));
        let best = estimates.reduce(|a, b| if b.seconds < a.seconds { b } else { a });
        best.unwrap_or_else(|| self.estimate(machine, Tiling::POINT))
    }

    pub fn estimate(&self, machine: Machine, tiling: Tiling) -> Estimate {
        let lanes = Bounds::new([0; 3], tiling.tile);
        let roots = lanes.points().cartesian_product(&self.roots);
        let roots = roots.map(|(lane, &root)| self.flow.shifted(root, lane));
        let Steps { window, work } =
            Steps::of(&self.flow, &roots.collect_vec(), tiling, self.bounds);

        let (rates, points) = (rates(machine), self.bounds.volume() as f64);
        let tiles = points / lanes.volume() as f64;
        let (near, far) = self.cached_bytes(&window, tiling.tile);
        let registers = self.registers(&window);
        let mut times = vec![
            tiles * work.effort / rates.effort,
            (tiles * far + self.written) / rates.far_cache,
            (tiles * near + self.written) / rates.near_cache,
        ];
        let mut seconds = 1.0 / rates.launches;
        match machine {
            // A CPU reads each line before it writes it.
            Machine::Cpu => times.push((self.read + 2.0 * self.written) / rates.memory),
            Machine::Cuda => {
                let threads = REGISTERS_PER_MULTIPROCESSOR / registers.min(REGISTERS_PER_THREAD);
                let threads = MULTIPROCESSORS * threads.min(THREADS_PER_MULTIPROCESSOR);
                let step = match tiling.prefetch {
                    0 => MEMORY_LATENCY + work.effort * EFFORT_LATENCY,
                    _ => MEMORY_LATENCY.max(work.effort * EFFORT_LATENCY),
                };
                let spilled = 8.0 * (registers - REGISTERS_PER_THREAD).max(0.0);
                times.push((self.read + self.written) / rates.memory);
                times.push(tiles * step / threads + tiles * spilled / rates.far_cache);
                // The last threads run on an emptying card.
                seconds += 0.4 * step * tiling.steps() as f64;
            }
        }
        let code = work.code * tile_parts(self.bounds, tiling.tile).len() as f64;
        Estimate {
            tiling,
            seconds: (seconds + overlapped(&times)) * (1.0 + code / DEAR_CODE),
            window,
        }
    }

    /// The bytes that a step takes from the near cache, and from the far one. A load takes its
    /// whole span from the near one, whatever part of it is used, and each level from the far one.
    fn cached_bytes(&self, window: &Window, tile: Point) -> (f64, f64) {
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
        let levels = loads().unique_by(|each| (each.node, each.offset[2]));
        (
            loads().unique_by(pack).map(span).sum(),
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
