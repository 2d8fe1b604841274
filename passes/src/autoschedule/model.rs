//! The cost model: the time and the registers of a kernel, from its features and the target's figures.

use halocline_core::target::Hardware;
use halocline_dialects::schedule::REGISTERS;
use serde::{Deserialize, Serialize};

/// The registers of a GPU's multiprocessor.
const REGISTERS_PER_CORE: f64 = 65536.0;

/// The most words of divisions that have moved up into groups and wait there for their users.
const MAX_HOISTED: f64 = 160.0;

/// What a kernel does under one tiling. A step is what one thread does for one tile.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TiledFeatures {
    /// The bytes that it reads from main memory.
    pub read: f64,
    /// The bytes that it writes there.
    pub written: f64,
    /// The bytes that it writes to a CPU's sliding buffers.
    pub buffered: f64,
    /// The steps of all threads.
    pub steps: f64,
    /// The steps of one thread; 0 for a boundary strip, which ends while its interior runs.
    pub thread_steps: f64,
    /// The instructions of a step.
    pub instructions: f64,
    /// Those among them that compute in `f64`.
    pub doubles: f64,
    /// The operations of a step that hold a branch, each counted for the words of its values.
    pub fences: f64,
    /// Those of them at which it waits, counted likewise.
    pub stalls: f64,
    /// The bytes that a step takes from its core's cache, or from other threads.
    pub l1_bytes: f64,
    /// The bytes that a step takes from the shared cache.
    pub l2_bytes: f64,
    /// The loads of a step for which a warp touches a further cache line.
    pub straddling_loads: f64,
    /// The loads of a step that do not come first. Between fences each waits for its own data.
    pub late_loads: f64,
    /// The length of a tile along i, in vectors.
    pub width: f64,
    /// Whether a tile has several rows.
    pub has_rows: bool,
    /// Whether warps march together.
    #[serde(rename = "is_team")]
    pub is_warp_tile: bool,
    /// Whether blocks go along k first, with tiles of one level.
    pub is_single_level: bool,
    /// Whether its loads are prefetched.
    pub prefetches: bool,
    /// The share of its inputs that is prefetched and not yet used.
    pub prefetched_share: f64,
    /// The words that a step hands to the next.
    pub carried: f64,
    /// The most other words that are live at once, in the order of its code.
    pub live: f64,
    /// The most registers that its schedule allows a thread, if it sets a limit.
    pub register_cap: Option<f64>,
}

/// What the model expects of a kernel.
#[derive(Clone, Copy, Debug)]
pub struct Prediction {
    /// Its time, without the launch.
    pub seconds: f64,
    /// The time of its arithmetic alone.
    pub arithmetic_seconds: f64,
    /// The registers of a GPU's thread.
    pub registers: f64,
    /// The words that a thread must keep in memory for want of registers.
    pub spilled: f64,
}

/// Times that overlap only in part: the longest, and more the closer the others come to it.
pub(super) fn overlapped(times: &[f64]) -> f64 {
    let sum: f64 = times.iter().map(|time| time.powi(2) * time.powi(2)).sum();
    sum.sqrt().sqrt()
}

impl TiledFeatures {
    fn is_fenced(&self) -> bool {
        self.fences >= 1.0
    }
}

/// The threads that a GPU holds at a time, if each has so many registers.
pub(super) fn occupancy(hardware: &Hardware, registers: f64) -> f64 {
    let device = &hardware.datasheet;
    device.cores * (REGISTERS_PER_CORE / registers).min(device.threads_per_core)
}

/// The registers that a thread would take if it had no limit.
pub fn register_demand(hardware: &Hardware, kernel: &TiledFeatures) -> f64 {
    let fit = &hardware.fitted;
    // Without fences the assembler finds an order of its own, which needs fewer. What a warp tile
    // computes then takes the place of what it carried.
    let per_live = match (kernel.is_fenced(), kernel.is_warp_tile) {
        (true, _) => fit.registers_per_fenced,
        (false, false) => fit.registers_per_live,
        (false, true) => 0.0,
    };
    fit.base_registers
        + fit.march_registers * f64::from(kernel.thread_steps > 1.0)
        + fit.warp_tile_registers * f64::from(kernel.is_warp_tile)
        + fit.registers_per_carried * kernel.carried
        + fit.registers_per_hoisted * (kernel.fences - kernel.stalls).min(MAX_HOISTED)
        + per_live * kernel.live
}

/// Predicts a kernel's time from what bounds it: memory, each cache, issue and latency.
pub fn predict(hardware: &Hardware, kernel: &TiledFeatures) -> Prediction {
    let (device, fit) = (&hardware.datasheet, &hardware.fitted);
    let demand = register_demand(hardware, kernel);
    let registers = demand.min(kernel.register_cap.unwrap_or(REGISTERS.most() as f64));
    let spilled = demand - registers;

    let cycles = device.cores * device.clock_hertz;
    let (l1, l2) = (fit.l1_bytes_per_cycle * cycles, hardware.l2_rate());
    let issued =
        kernel.instructions + fit.f64_weight * (device.f64_slowdown - 1.0) * kernel.doubles;
    let arithmetic_seconds = kernel.steps * issued / (fit.instructions_per_cycle * cycles);
    let l1_bytes = kernel.l1_bytes + fit.straddled_bytes * kernel.straddling_loads;
    let traffic = kernel.read + (1.0 + fit.write_allocation) * kernel.written;
    let stored = kernel.written + kernel.buffered;
    let wait = match kernel.prefetches {
        true => fit.cache_latency,
        false => fit.memory_latency,
    };
    let stalls = kernel.stalls * fit.fence_latency
        + kernel.late_loads * fit.late_load_latency * f64::from(kernel.is_fenced());
    let step = wait + stalls + issued * fit.instruction_latency;
    let bounds = [
        traffic / hardware.copy_rate() * (1.0 + memory_penalty(hardware, kernel, registers)),
        (kernel.steps * kernel.l2_bytes + stored) / l2,
        (kernel.steps * l1_bytes + stored) / l1,
        arithmetic_seconds,
        kernel.steps * (step / occupancy(hardware, registers) + fit.spill_bytes * spilled / l2),
    ];
    let tail = fit.tail_share * step * kernel.thread_steps
        + fit.prefetch_tail_share * kernel.prefetched_share * kernel.read / hardware.copy_rate();
    Prediction {
        seconds: overlapped(&bounds) + tail,
        arithmetic_seconds,
        registers,
        spilled,
    }
}

/// How much longer main memory takes than for a plain copy, whose threads each move one vector
/// and all work in one place.
fn memory_penalty(hardware: &Hardware, kernel: &TiledFeatures, registers: f64) -> f64 {
    let fit = &hardware.fitted;
    fit.narrow_penalty * (1.0 / kernel.width - 1.0).max(0.0)
        + fit.wide_penalty * f64::from(kernel.width > 1.0)
        + fit.rows_penalty * f64::from(kernel.has_rows)
        + fit.march_penalty * kernel.thread_steps.max(1.0).log2()
        + fit.register_penalty * registers / REGISTERS.most() as f64
        + fit.warp_tile_penalty * f64::from(kernel.is_warp_tile)
        + fit.single_level_penalty * f64::from(kernel.is_single_level)
}
