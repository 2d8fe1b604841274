//! How a sweep is laid onto the machine: what stays on the chip, and how far ahead it loads.

use halocline_dialects::{
    geometry::{Bounds, Point},
    stencil::{Reference, Sweep},
};
use itertools::Itertools;

use super::{
    hardware::Hardware,
    model::{Features, Prediction, overlapped},
    residence::private_bytes,
};
use crate::{
    device::Limits,
    flow::{Shares, Work, element_bytes},
    pipeline::Machine,
};

/// The bytes of a column that a CPU keeps in its cache.
pub const CPU_COLUMN_BYTES: i64 = 4096;

/// The threads for which a sweep leaves a multiprocessor registers.
const MOST_THREADS: f64 = 768.0;

/// The bytes of loads that a multiprocessor must have under way, and that one thread can.
const BYTES_IN_FLIGHT: f64 = 64_000.0;
const MAX_THREAD_BYTES: f64 = 256.0;

/// The most levels in a batch, and the most operations.
const MAX_BATCH: f64 = 12.0;
const MAX_BATCH_CODE: f64 = 640.0;

/// The fewest levels in a batch along i.
const LEAST_STRETCH: f64 = 4.0;

/// The seconds that a batch waits for its loads, and that a unit of effort takes in a recurrence.
const BATCH_LATENCY: f64 = 0.55e-6;
const EFFORT_LATENCY: f64 = 1.3e-9;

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
}

/// How a GPU runs a sweep.
pub struct Choice {
    pub resident: i64,
    pub batch: i64,
    pub seconds: f64,
}

/// The bytes of none, one, two and so on of some private states, as far as there is `room`.
pub fn totals(private: &[i64], room: i64) -> Vec<i64> {
    let totals = (0..=private.len()).map(|count| private[..count].iter().sum());
    totals.take_while(|&total| total <= room).collect()
}

/// The most threads of a GPU's block whose columns fit beside one another.
pub fn most_threads(resident: i64, limits: Limits) -> i64 {
    1 << (limits.workgroup_bytes / resident.max(1))
        .max(limits.row())
        .ilog2()
}

impl Profile {
    pub fn of(sweep: Sweep, bounds: Bounds, hardware: Hardware) -> Self {
        let (shares, ops, inputs) = (
            Shares::of(*sweep, bounds),
            sweep.descendants(),
            sweep.inputs().len(),
        );
        let usual = ops
            .iter()
            .filter(|&&op| shares.share(op) >= Shares::MOST / 2.0);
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
        let results = sweep
            .outputs()
            .into_iter()
            .filter(|output| output.is_used());
        let moved: f64 = rows
            .iter()
            .copied()
            .unique()
            .chain(results)
            .map(bytes)
            .sum();
        Self {
            hardware,
            bounds,
            axis: sweep.axis(),
            work: usual.map(|&op| shares.work(op)).sum(),
            loaded: rows.into_iter().map(bytes).sum(),
            traffic: moved * bounds.volume() as f64,
            private: private_bytes(sweep, bounds),
        }
    }

    /// The fastest way in blocks of `threads`. Columns on the chip leave room for few threads, which
    /// pays unless each has much to compute. Of equals, it takes the one that keeps most there.
    pub fn best(&self, threads: i64, limits: Limits) -> Choice {
        let totals = totals(&self.private, limits.workgroup_bytes / threads).into_iter();
        let choices = totals.map(|resident| self.with(resident, limits));
        let best = choices.reduce(|a, b| if b.seconds <= a.seconds { b } else { a });
        best.unwrap_or_else(|| self.with(0, limits))
    }

    /// What the model expects with so many bytes of each column on the chip.
    pub fn predict(&self, machine: Machine, resident: i64, limits: Limits) -> Prediction {
        let choice = self.with(resident, limits);
        let mut prediction = self.hardware.predict(&Features {
            read: self.traffic,
            steps: self.bounds.volume() as f64,
            instructions: self.work.effort - self.work.doubles,
            doubles: self.work.doubles,
            width: 1.0,
            prefetches: true,
            carried: self.loaded * choice.batch as f64 / 4.0,
            loaded: self.loaded * choice.batch.max(1) as f64 / 4.0,
            ..Features::default()
        });
        if machine.is_gpu() {
            prediction.seconds = prediction.seconds.max(choice.seconds);
        }
        prediction
    }

    /// The way with so many bytes of each column on the chip.
    pub fn with(&self, resident: i64, limits: Limits) -> Choice {
        let threads = (limits.chip_bytes as f64 / resident.max(1) as f64).min(MOST_THREADS);
        let in_flight = (BYTES_IN_FLIGHT / threads).min(MAX_THREAD_BYTES);
        let batch = (in_flight / self.loaded.max(1.0)).clamp(1.0, MAX_BATCH);
        let most = (MAX_BATCH_CODE / self.work.code.max(1.0)).floor();
        let batch = batch.floor().min(most);
        // Along i, a batch should be whole vectors and sectors.
        let batch = match self.axis {
            0 if most >= 2.0 => batch.log2().floor().exp2().max(LEAST_STRETCH),
            _ => batch,
        };

        let points = self.bounds.volume() as f64;
        let columns = points / self.bounds.size()[self.axis].max(1) as f64;
        let spilled = (self.private.iter().sum::<i64>() - resident).max(0) as f64;
        let level = self.work.effort * EFFORT_LATENCY + BATCH_LATENCY / batch.max(0.7);
        let times = [
            (self.traffic + 2.0 * spilled * columns) / self.hardware.copy_rate(),
            points * level / (self.hardware.datasheet.cores * threads),
        ];
        Choice {
            resident,
            batch: batch as i64,
            seconds: overlapped(&times),
        }
    }
}
