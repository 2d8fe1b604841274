//! How a sweep is laid onto the machine: what stays on the chip, and how far ahead it loads.

use halocline_core::{
    geometry::{Bounds, Point},
    target::{Hardware, Limits, Machine},
};
use halocline_dialects::{
    ir::Value,
    schedule::{LOOKAHEAD, REGISTERS},
    stencil::{Reference, Sweep},
};
use itertools::Itertools;

use super::{
    features::PREFETCH_SHARE,
    model,
    model::{Prediction, TiledFeatures, overlapped},
    residence::{private, private_bytes},
};
use crate::analysis::{
    flow::{BlockFrequencies, Work, element_bytes},
    peak_pressure,
};

/// The bytes of a column that a CPU keeps in its cache.
pub const CPU_COLUMN_BYTES: i64 = 4096;

/// The threads for which a sweep leaves a multiprocessor registers.
const MOST_THREADS: f64 = 768.0;

/// The bytes of loads that one thread can have under way.
const MAX_THREAD_BYTES: f64 = 256.0;

/// The most levels in a batch, and the most operations.
const MAX_BATCH: f64 = 12.0;
const MAX_BATCH_CODE: f64 = 640.0;

/// Requests to the cache need not run further than so many levels ahead of the loads of a batch.
const MIN_LOOKAHEAD: f64 = 2.0;

/// The fewest levels in a batch along i.
const LEAST_STRETCH: f64 = 4.0;

/// What a sweep does, as far as its time on a GPU depends on it.
pub struct Profile {
    pub hardware: Hardware,
    pub bounds: Bounds,
    pub axis: usize,
    /// The work of a level.
    pub work: Work,
    /// The bytes that a level loads of its inputs.
    pub loaded: f64,
    /// The bytes from and to main memory, but for those of the states below.
    pub traffic: f64,
    /// For each state that nothing else sees, the bytes of a column; the smallest first.
    pub private: Vec<i64>,
    /// The most 32-bit words that are live at once in a level.
    pub pressure: i64,
}

/// How a GPU runs a sweep.
pub struct Choice {
    pub resident: i64,
    pub batch: i64,
    pub lookahead: i64,
    /// The registers that a thread would take if it had no limit.
    pub register_demand: f64,
    pub seconds: f64,
}

/// The bytes of none, one, two and so on of some private states, and all the `room` if they need more.
pub fn totals(private: &[i64], room: i64) -> Vec<i64> {
    let totals = (0..=private.len()).map(|count| private[..count].iter().sum::<i64>());
    totals.map(|total| total.min(room)).dedup().collect()
}

/// The most threads of a GPU's block whose columns fit beside one another.
pub fn most_threads(resident: i64, limits: Limits) -> i64 {
    1 << (limits.workgroup_bytes / resident.max(1))
        .max(limits.row())
        .ilog2()
}

impl Profile {
    pub fn of(sweep: Sweep, bounds: Bounds, hardware: Hardware) -> Self {
        let (frequencies, ops, inputs) = (
            BlockFrequencies::of(*sweep, bounds),
            sweep.descendants(),
            sweep.inputs().len(),
        );
        let usual = ops
            .iter()
            .filter(|&&op| frequencies.of_op(op) >= BlockFrequencies::MOST / 2.0);
        let reads = usual.clone().filter_map(|&op| Reference::of(op));
        let reads =
            reads.filter(|read| read.grid.position() < inputs && read.grid.grid().axes.rank() == 3);
        let column = |mut offset: Point| {
            offset[sweep.axis()] = 0;
            offset
        };
        let rows = reads.unique_by(|read| (read.grid, read.offset().map(column)));
        let bytes = |grid| element_bytes(grid) as f64;
        let rows = rows.map(|read| read.grid).collect_vec();
        let (unseen, mut results) = (private(sweep, bounds), sweep.outputs());
        results.retain(|&output| unseen.iter().all(|state| state.output != output));
        let points = |grid: Value| {
            let all = grid.grid().bounds.unwrap_or(bounds).volume();
            all.min(bounds.volume()) as f64
        };
        let moved = rows.iter().copied().unique().chain(results);
        Self {
            hardware,
            bounds,
            axis: sweep.axis(),
            work: usual.map(|&op| frequencies.work(op)).sum(),
            traffic: moved.map(|grid| bytes(grid) * points(grid)).sum(),
            loaded: rows.into_iter().map(bytes).sum(),
            private: private_bytes(sweep, bounds),
            pressure: peak_pressure(*sweep),
        }
    }

    /// The fastest way in blocks of `threads`. Columns on the chip leave room for few threads, which
    /// pays unless each has much to compute.
    pub fn best(&self, threads: i64, limits: Limits) -> Choice {
        let (needed, room) = (self.private.iter().sum(), limits.workgroup_bytes / threads);
        let [none, most] = [0, room.min(needed)].map(|resident| self.with(resident, limits));
        if most.seconds <= none.seconds {
            most
        } else {
            none
        }
    }

    /// What the model expects with so many bytes of each column on the chip.
    pub fn predict(&self, machine: Machine, resident: i64, limits: Limits) -> Prediction {
        let plain = model::predict(
            &self.hardware,
            &TiledFeatures {
                read: self.traffic,
                steps: self.bounds.volume() as f64,
                instructions: self.work.issue_cost - self.work.doubles,
                doubles: self.work.doubles,
                width: 1.0,
                prefetches: true,
                ..TiledFeatures::default()
            },
        );
        if !machine.is_gpu() {
            return plain;
        }
        let choice = self.with(resident, limits);
        let registers = choice.register_demand.min(REGISTERS.most() as f64);
        Prediction {
            seconds: plain.seconds.max(choice.seconds),
            registers,
            spilled: choice.register_demand - registers,
            ..plain
        }
    }

    /// The way with so many bytes of each column on the chip.
    pub fn with(&self, resident: i64, limits: Limits) -> Choice {
        let (device, fit) = (&self.hardware.datasheet, &self.hardware.fitted);
        let room = (limits.chip_bytes as f64 / resident.max(1) as f64).min(MOST_THREADS);
        let batch = self.batch(room);
        // One batch is being loaded while the other computes.
        let register_demand =
            fit.base_registers + self.pressure as f64 + 2.0 * batch * self.loaded / 4.0;
        let registers = register_demand.min(REGISTERS.most() as f64);
        let threads = (device.cores * room).min(model::occupancy(&self.hardware, registers));

        let levels = self.bounds.size()[self.axis].max(1) as f64;
        let columns = self.bounds.volume() as f64 / levels;
        let off_chip = (self.private.iter().sum::<i64>() - resident).max(0) as f64;
        let spilled = fit.spill_bytes * (register_demand - registers) * levels;
        let level =
            self.work.issue_cost * fit.recurrence_latency + fit.batch_latency / batch.max(0.7);
        let times = [
            (self.traffic + 2.0 * off_chip * columns) / self.hardware.copy_rate(),
            spilled * columns / self.hardware.l2_rate(),
            (columns / threads).ceil() * levels * level,
        ];
        Choice {
            resident,
            batch: batch as i64,
            lookahead: self.lookahead(threads.min(columns), batch),
            register_demand,
            seconds: overlapped(&times),
        }
    }

    /// The levels of a batch that keep memory busy, if a multiprocessor has so many threads.
    fn batch(&self, threads: f64) -> f64 {
        let in_flight = self.hardware.fitted.sweep_bytes_in_flight / threads;
        let wanted = in_flight.min(MAX_THREAD_BYTES) / self.loaded.max(1.0);
        let most = (MAX_BATCH_CODE / self.work.code.max(1.0)).floor();
        let batch = wanted.clamp(1.0, MAX_BATCH).floor().min(most);
        // Along i, a batch should be whole vectors and sectors.
        match self.axis {
            0 if most >= 2.0 => batch.log2().floor().exp2().max(LEAST_STRETCH),
            _ => batch,
        }
    }

    /// The levels that the cache has room to hold ahead of so many threads, if batches are so short
    /// that this pays. Along i each request would take a line of its own.
    fn lookahead(&self, threads: f64, batch: f64) -> i64 {
        let room = PREFETCH_SHARE * self.hardware.datasheet.l2_bytes;
        let levels = (room / (threads * self.loaded).max(1.0)).floor();
        let pays = self.axis != 0 && self.loaded > 0.0 && levels >= 2.0 * batch;
        let levels = levels.min(2.0 * batch + MIN_LOOKAHEAD) as i64;
        if pays {
            levels.min(LOOKAHEAD.most())
        } else {
            0
        }
    }
}
