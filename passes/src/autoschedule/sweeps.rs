//! The cost model and schedule of a sweep: what stays on chip, and how far ahead it loads.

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
    batches::{Batches, RunFeatures},
    features::PREFETCH_SHARE,
    gpu::THREADS,
    model,
    model::{Prediction, TiledFeatures, overlapped},
    residence::{private, private_bytes},
};
use crate::analysis::{
    flow::{BlockFrequencies, Work, element_bytes},
    peak_pressure,
    target::ENOUGH_THREADS,
};

/// The most bytes of private state per column that a sweep keeps in a CPU's cache.
pub const CPU_COLUMN_BYTES: i64 = 4096;

/// The most threads per multiprocessor that a sweep plans for, so that each has enough registers.
const MOST_THREADS: f64 = 768.0;

/// The most bytes of loads that one thread can have in flight.
const MAX_THREAD_BYTES: f64 = 256.0;

/// The most levels in a batch, whose loads are issued together. [`MAX_BATCH_CODE`] is the most
/// operations in one.
const MAX_BATCH: f64 = 12.0;
const MAX_BATCH_CODE: f64 = 640.0;

/// The levels by which prefetches lead the two batches that are in registers. A longer lead is not
/// needed.
const MIN_LOOKAHEAD: f64 = 2.0;

/// The fewest levels in a batch of a sweep along i.
const MIN_BATCH_ALONG_I: f64 = 4.0;

/// The fraction of a multiprocessor's memory that a single wave's columns may take. The rest is its cache.
const CHIP_SHARE: f64 = 0.75;

/// The lowest limit on registers that a sweep is given for the sake of a single wave.
const MIN_REGISTER_CAP: i64 = 128;

/// The features of a sweep from which the cost model predicts its time on a GPU.
pub struct SweepFeatures {
    pub hardware: Hardware,
    pub bounds: Bounds,
    pub axis: usize,
    /// The work of one level of one column.
    pub work: Work,
    /// The bytes of input that one level of one column loads.
    pub loaded: f64,
    pub runs: Vec<RunFeatures>,
    /// The total bytes moved to and from main memory, excluding private states.
    pub traffic: f64,
    /// The bytes per column of each private state that registers cannot hold, the smallest first.
    pub private: Vec<i64>,
    /// The most 32-bit words that are live at once in a level.
    pub pressure: i64,
}

/// A GPU schedule for a sweep, with its predicted time and register use.
pub struct SweepSchedule {
    pub resident: i64,
    pub batches: Batches,
    /// The limit on registers with which all columns run at once, if they would not without one.
    pub register_cap: Option<i64>,
    pub lookahead: i64,
    /// The registers that a thread would take if it had no limit.
    pub register_demand: f64,
    pub seconds: f64,
}

/// The useful values of `resident`: the running totals of `private`, from 0, capped at `room`. For
/// example, states of 100 and 300 bytes with room for 256 give `[0, 100, 256]`.
pub fn totals(private: &[i64], room: i64) -> Vec<i64> {
    let totals = (0..=private.len()).map(|count| private[..count].iter().sum::<i64>());
    totals.map(|total| total.min(room)).dedup().collect()
}

/// The most threads in a GPU block for which `resident` bytes each fit in shared memory. The result
/// is a power of two, and at least a warp.
pub fn most_threads(resident: i64, limits: Limits) -> i64 {
    1 << (limits.workgroup_bytes / resident.max(1))
        .max(limits.row())
        .ilog2()
}

impl SweepFeatures {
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
            runs: RunFeatures::all_of(sweep, &frequencies),
            private: private_bytes(sweep, bounds),
            pressure: peak_pressure(*sweep),
        }
    }

    /// The faster of two schedules for blocks of `threads`: no private state on chip, or as much as
    /// fits. Keeping it on chip lowers occupancy, but pays unless each thread has much to compute.
    /// With few columns, only as much fits as lets all of them run at once.
    pub fn best(&self, threads: i64, limits: Limits) -> SweepSchedule {
        let (mut room, wave) = (
            limits.workgroup_bytes / threads,
            self.threads_for_one_wave(limits),
        );
        if wave <= ENOUGH_THREADS {
            room = room.min((CHIP_SHARE * limits.chip_bytes as f64 / wave) as i64 / 8 * 8);
        }
        let [none, most] = [0, room.min(self.private.iter().sum())]
            .map(|resident| self.with_resident(resident, limits));
        if most.seconds <= none.seconds {
            most
        } else {
            none
        }
    }

    /// The threads that are launched: one for each column, in whole warps along the rows.
    fn threads(&self, limits: Limits) -> f64 {
        let across = (0..3).filter(|&axis| axis != self.axis);
        let [row, rows] = across
            .map(|axis| self.bounds.size()[axis] as f64)
            .collect_array()
            .expect("two are left");
        let width = row.clamp(1.0, limits.row() as f64);
        (row / width).ceil() * width * rows
    }

    /// The threads that each multiprocessor must hold for all columns to run at once.
    fn threads_for_one_wave(&self, limits: Limits) -> f64 {
        let blocks = self.threads(limits) / THREADS as f64 / self.hardware.datasheet.cores;
        blocks.ceil().max(1.0) * THREADS as f64
    }

    /// The cost model's prediction if `resident` bytes of each column stay on chip.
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
        let choice = self.with_resident(resident, limits);
        let registers = choice.register_demand.min(REGISTERS.most() as f64);
        Prediction {
            seconds: plain.seconds.max(choice.seconds),
            registers,
            spilled: choice.register_demand - registers,
            ..plain
        }
    }

    /// The schedule, and its predicted time, that keeps `resident` bytes of each column on chip.
    pub fn with_resident(&self, resident: i64, limits: Limits) -> SweepSchedule {
        let (device, fit) = (&self.hardware.datasheet, &self.hardware.fitted);
        let room = (limits.chip_bytes as f64 / resident.max(1) as f64).min(MOST_THREADS);
        let batches = self.batches(room);
        // Two batches are in registers: one is being loaded while the other is computed.
        let register_demand =
            fit.base_registers + self.pressure as f64 + 2.0 * self.batch_bytes(batches) / 4.0;
        let registers = register_demand.min(REGISTERS.most() as f64);
        let threads = (device.cores * room).min(model::occupancy(&self.hardware, registers));

        let levels = self.bounds.size()[self.axis].max(1) as f64;
        let columns = self.bounds.volume() as f64 / levels;
        let off_chip = (self.private.iter().sum::<i64>() - resident).max(0) as f64;
        let spilled = fit.spill_bytes * (register_demand - registers) * levels;
        let waits = |levels: f64, batch: i64| levels / (batch as f64).max(0.7);
        let waits = match batches.most_ops {
            Some(_) => self
                .runs
                .iter()
                .map(|run| waits(run.levels, batches.of(run)))
                .sum(),
            None => waits(levels, batches.levels),
        };
        let column =
            levels * self.work.issue_cost * fit.recurrence_latency + waits * fit.batch_latency;
        let times = [
            (self.traffic + 2.0 * off_chip * columns) / self.hardware.copy_rate(),
            spilled * columns / self.hardware.l2_rate(),
            (self.threads(limits) / threads).ceil() * column,
        ];
        SweepSchedule {
            resident,
            batches,
            register_cap: self.register_cap(register_demand, limits),
            lookahead: self.lookahead(threads.min(columns), batches),
            register_demand,
            seconds: overlapped(&times),
        }
    }

    /// The limit on registers with which all columns run at once. Left to itself, the assembler spends
    /// many more than `demand`, and the few columns of a second wave take as long as all the others.
    fn register_cap(&self, demand: f64, limits: Limits) -> Option<i64> {
        let cap =
            (self.hardware.registers_per_core / self.threads_for_one_wave(limits)) as i64 / 8 * 8;
        let is_needed = (MIN_REGISTER_CAP..REGISTERS.most()).contains(&cap);
        (is_needed && demand <= cap as f64).then_some(cap)
    }

    /// The batches that keep enough loads in flight to saturate memory, with `threads` threads per
    /// multiprocessor.
    fn batches(&self, threads: f64) -> Batches {
        let in_flight = self.hardware.fitted.sweep_bytes_in_flight / threads;
        let wanted = in_flight.min(MAX_THREAD_BYTES) / self.loaded.max(1.0);
        let most = (MAX_BATCH_CODE / self.work.code.max(1.0)).floor();
        let batch = wanted.clamp(1.0, MAX_BATCH).floor().min(most);
        let depth = self.bounds.size()[self.axis] as f64;
        let each = Batches::per_run(self.runs.iter().filter(|run| 2.0 * run.levels >= depth));
        match self.axis {
            // Along i, a batch should be whole vectors and sectors.
            0 if most >= 2.0 => {
                Batches::uniform(batch.log2().floor().exp2().max(MIN_BATCH_ALONG_I) as i64)
            }
            1.. if most < 2.0 && each.levels as f64 > batch => each,
            _ => Batches::uniform(batch as i64),
        }
    }

    /// The bytes that the largest batch loads for one column.
    fn batch_bytes(&self, batches: Batches) -> f64 {
        let of_run = |run: &RunFeatures| (batches.of(run) as f64).min(run.levels) * run.loaded;
        match batches.most_ops {
            Some(_) => self.runs.iter().map(of_run).fold(0.0, f64::max),
            None => batches.levels as f64 * self.loaded,
        }
    }

    /// The prefetch distance in levels, limited by what the L2 cache can hold for `threads`
    /// threads. It is 0 unless the cache holds at least two batches, and for a sweep along i, where
    /// each prefetch would fetch a separate cache line.
    fn lookahead(&self, threads: f64, batches: Batches) -> i64 {
        let (batch, loaded) = (
            batches.levels as f64,
            self.batch_bytes(Batches {
                levels: 1,
                ..batches
            }),
        );
        let room = PREFETCH_SHARE * self.hardware.datasheet.l2_bytes;
        let levels = (room / (threads * loaded).max(1.0)).floor();
        let pays = self.axis != 0 && loaded > 0.0 && levels >= 2.0 * batch;
        let levels = levels.min(2.0 * batch + MIN_LOOKAHEAD) as i64;
        if pays {
            levels.min(LOOKAHEAD.most())
        } else {
            0
        }
    }
}
