//! The CPU schedule of a stage: vector width, streaming stores, prefetching and cache blocking.

use halocline_core::{
    diagnostic::Result,
    element::Scalar,
    geometry::Bounds,
    target::{Hardware, Machine},
};
use halocline_dialects::{
    ir::{Op, Rewriter},
    schedule::{BLOCK_ROWS, LOOKAHEAD, RESIDENT, ROWS, SLIDE, STREAM, STREAM_OUTPUTS, VECTOR},
    stencil::{Apply, Stage, Sweep},
};
use itertools::chain;

use super::{
    cost::traffic,
    residence::private_bytes,
    sliding,
    sweeps::{CPU_COLUMN_BYTES, totals},
};
use crate::analysis::{access_footprints, flow::element_bytes, target, tiling::Tiling};

/// The size of a cache line.
pub const CACHE_LINE_BYTES: i64 = 64;

/// The fraction of a core's cache that a loop may plan to fill. The rest is lost to conflict
/// misses.
pub(super) const CACHE_SHARE: f64 = 0.5;

/// The most bytes of a thread's stack that a kernel's buffers may take. `core/src/os/stack.rs` and
/// `runtime/c/stack.c` ensure that a thread has room for these buffers and for register spills.
pub const MAX_STACK_BYTES: i64 = 384 << 10;

/// The shortest row, in bytes, that gets streaming (non-temporal) stores. Shorter rows would leave
/// too many cache lines only partly written.
const MIN_STREAMED_ROW: i64 = 1024;

/// The columns that a sweep along i processes together, unless a vector has more lanes. Each such
/// column is contiguous, and so is a separate stream for the hardware prefetcher.
const MAX_STREAMS: i64 = 8;

/// A sweep's rows are cut until there are about this many parallel tasks, but the target width of a
/// task is never below [`MIN_ROW_WIDTH`] columns.
const SWEEP_TASKS: i64 = 256;
const MIN_ROW_WIDTH: i64 = 256;

/// A sweep prefetches about this many bytes ahead in each field, but no more than
/// [`LOOKAHEAD_LEVELS`] levels.
const LOOKAHEAD_BYTES: i64 = 1536;
const LOOKAHEAD_LEVELS: i64 = 8;

/// The fewest rows in a cache block. Each block reloads the rows at its edges that its neighbours
/// also read, which is too much overhead for a smaller one.
const MIN_BLOCK_ROWS: i64 = 8;

/// Whether and how a scheduled stage is vectorised on a CPU.
pub enum Width {
    /// Vectorised, with this number of lanes along this axis.
    Vectors(i64, usize),
    /// Not vectorised, with the reason that `explain` prints.
    Scalar(&'static str),
}

impl Width {
    /// The vector width that the lowering will give a stage on `bounds`.
    pub fn of(stage: Stage, bounds: Bounds) -> Result<Self> {
        let (mut tiles, hardware) = (bounds, target::hardware(*stage, Machine::Cpu)?);
        if let Some(apply) = Apply::of(*stage) {
            let span = Tiling::of(apply)?.span();
            let count = |axis: usize| (bounds.size()[axis] + span[axis] - 1) / span[axis];
            tiles = Bounds::new([0; 3], [0, 1, 2].map(count));
        }
        let own_axes = sliding::own_axes(*stage);
        let Some(axis) = lane_axis(stage, tiles).filter(|&axis| own_axes.contains(axis)) else {
            return Ok(Self::Scalar(match own_axes.rank() {
                _ if Sweep::of(*stage).is_some() => "it has one column",
                3 => "it has one point",
                _ => "it has one point in each step of the loop that it shares",
            }));
        };
        Ok(match lanes(*stage, &hardware, tiles.size()[axis]) {
            1 => Self::Scalar("its schedule says so"),
            lanes => Self::Vectors(lanes, axis),
        })
    }
}

/// Fills in the missing CPU keys of a stage's schedule. GPU keys stay, as the CPU lowering ignores
/// them.
pub(super) fn complete<'a>(rewriter: &Rewriter<'a>, stage: Stage<'a>, hardware: &Hardware) {
    let (schedule, bounds) = (stage.schedule(), stage.bounds());
    let is_streamed = bounds.is_some_and(|bounds| streams(stage, bounds, hardware));
    schedule.fill(rewriter, STREAM, is_streamed.then_some(true));
    schedule.fill(rewriter, VECTOR, lanes(*stage, hardware, i64::MAX));
    let Some(sweep) = Sweep::of(*stage) else {
        return;
    };
    schedule.fill(rewriter, ROWS, ());
    let Some(bounds) = bounds else { return };
    schedule.fill(rewriter, LOOKAHEAD, lookahead(sweep, bounds));
    if !sweep.is_coupled() {
        let most = totals(&private_bytes(sweep, bounds), CPU_COLUMN_BYTES).pop();
        schedule.fill(rewriter, RESIDENT, most.filter(|&bytes| bytes > 0));
    }
}

/// Removes the CPU keys from a stage's schedule, because the GPU lowering would obey some of them.
pub(super) fn forget<'a>(rewriter: &Rewriter<'a>, stage: Stage<'a>) {
    let schedule = stage.schedule();
    for key in [*VECTOR, *STREAM, *STREAM_OUTPUTS, *BLOCK_ROWS, *SLIDE] {
        schedule.remove(rewriter, key);
    }
    // Both targets use `resident` and `lookahead`. `rows` shows that they were chosen for a CPU.
    if schedule.has(ROWS) {
        for key in [*ROWS, *RESIDENT, *LOOKAHEAD] {
            schedule.remove(rewriter, key);
        }
    }
}

/// The vector lanes of a stage or loop whose rows have `row` points. This is its `vector` key, or
/// by default as many of its widest floats as fill a register, and at most `row` rounded up to a
/// power of two.
pub fn lanes(op: Op, hardware: &Hardware, row: i64) -> i64 {
    let by_default = || {
        let values = op.descendants().into_iter().flat_map(Op::results);
        let floats = values.filter_map(|value| value.ty().as_scalar().filter(|s| s.is_float()));
        let element = floats
            .map(Scalar::bytes)
            .max()
            .unwrap_or(Scalar::F64.bytes());
        // Streaming stores use vectors of a whole cache line, since a line that is written in
        // several stores may be flushed to memory before it is full.
        let line = CACHE_LINE_BYTES * i64::from(op.schedule().get(STREAM) == Some(true));
        let bytes = line.max(hardware.datasheet.vector_bytes as i64);
        1 << (bytes / element as i64).clamp(1, VECTOR.most()).ilog2()
    };
    let needed = (row.clamp(1, VECTOR.most()) as u64).next_power_of_two() as i64;
    op.schedule()
        .get(VECTOR)
        .unwrap_or_else(by_default)
        .min(needed)
}

/// The axis along which a stage is vectorised: the first that has several points and is not swept.
pub fn lane_axis(stage: Stage, bounds: Bounds) -> Option<usize> {
    let serial = Sweep::of(*stage).map(Sweep::axis);
    (0..3).find(|&axis| Some(axis) != serial && bounds.size()[axis] > 1)
}

/// Whether a stage should use streaming stores: its traffic is so large that the outputs would be
/// evicted from the shared cache before they are read, and its rows are long enough.
fn streams(stage: Stage, bounds: Bounds, hardware: &Hardware) -> bool {
    let mut outputs = chain(stage.results(), stage.destinations());
    traffic(stage, bounds).iter().sum::<f64>() > hardware.datasheet.l2_bytes
        && lane_axis(stage, bounds) == Some(0)
        && outputs.all(|output| bounds.size()[0] * element_bytes(output) as i64 >= MIN_STREAMED_ROW)
}

/// How many columns of a sweep advance from level to level together: a whole row along `axis`, or a
/// part of one in whole vectors. Each column takes `column_bytes` of the stack.
pub fn row_width(sweep: Sweep, bounds: Bounds, axis: usize, column_bytes: i64) -> i64 {
    let (length, lanes) = (
        bounds.size()[axis],
        sweep.schedule().get(VECTOR).unwrap_or(1),
    );
    let columns = bounds.with_range(sweep.axis(), 0..1).volume();
    let wanted = match sweep.axis() == 0 && bounds.size()[0] > 1 {
        true => MAX_STREAMS.max(lanes),
        false => (columns / SWEEP_TASKS).max(MIN_ROW_WIDTH),
    };
    let most = wanted.min(MAX_STACK_BYTES / column_bytes.max(1)).max(1);
    if length <= most {
        return length;
    }
    // 16 columns are whole cache lines in either precision.
    let unit = (1 << most.ilog2()).min(lanes.max(16));
    let pieces = (length as u64).div_ceil((most / unit * unit) as u64);
    (length as u64)
        .div_ceil(pieces)
        .next_multiple_of(unit as u64) as i64
}

/// The prefetch distance of a sweep, in levels. Software must prefetch, because the hardware
/// prefetcher stops at page boundaries and detects the stream too late in a short row.
fn lookahead(sweep: Sweep, bounds: Bounds) -> Option<i64> {
    let row = bounds.size()[0] * size_of::<f64>() as i64;
    (sweep.axis() != 0 && bounds.size()[0] > 1)
        .then(|| (LOOKAHEAD_BYTES / row).clamp(1, LOOKAHEAD_LEVELS))
}

/// The rows along j of a cache block, chosen so that the levels which a stage reads stay in a
/// core's cache until their last use. `None` if whole levels fit, or no level is read twice.
pub(super) fn block_rows(stage: Stage, bounds: Bounds, hardware: &Hardware) -> Option<i64> {
    let offsets = access_footprints(stage, bounds)
        .into_iter()
        .filter_map(|access| access.reference.offset());
    let (least, most) = offsets.fold((0, 0), |(least, most), [.., k]| (k.min(least), k.max(most)));
    let [_, rows, levels] = bounds.size();
    let row = traffic(stage, bounds).iter().sum::<f64>() / (rows * levels).max(1) as f64;
    let room = CACHE_SHARE * hardware.datasheet.core_cache_bytes;
    let fitting = ((room / (row * (most - least + 1) as f64)) as i64).max(MIN_BLOCK_ROWS);
    (most > least && levels > 1 && fitting < rows)
        .then(|| 1 << fitting.min(BLOCK_ROWS.most()).ilog2())
}
