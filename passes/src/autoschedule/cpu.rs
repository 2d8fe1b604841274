//! How a stage is laid onto a CPU: the lanes of its vectors, and its use of the caches.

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

/// The share of a core's cache that a loop counts on. The rest is lost to conflicts.
pub(super) const CACHE_SHARE: f64 = 0.5;

/// The most bytes of a thread's stack that a kernel's buffers take. `core/src/os/stack.rs` and
/// `runtime/c/stack.c` see to it that a thread has room for those and for spills.
pub const MAX_STACK_BYTES: i64 = 384 << 10;

/// In rows of fewer bytes, too many cache lines would be streamed only in part.
const MIN_STREAMED_ROW: i64 = 1024;

/// The columns that a sweep takes together if each lies along i, and so is a stream of its own.
const MAX_STREAMS: i64 = 8;

/// A sweep's rows are cut until there are so many tasks, but into none of fewer columns than this.
const SWEEP_TASKS: i64 = 256;
const MIN_ROW_WIDTH: i64 = 256;

/// A sweep asks for about so many bytes of each field ahead, and for at most so many levels.
const LOOKAHEAD_BYTES: i64 = 1536;
const LOOKAHEAD_LEVELS: i64 = 8;

/// A block has at least this many rows, as it loads its neighbours' outermost rows again.
const MIN_BLOCK_ROWS: i64 = 8;

/// How a scheduled stage runs on a CPU.
pub enum Width {
    /// In vectors of so many lanes along an axis.
    Vectors(i64, usize),
    /// A point at a time, for this reason.
    Scalar(&'static str),
}

impl Width {
    /// That of a stage that runs on `bounds`, as the lowering will make it.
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

/// Fills in the keys that a CPU obeys. A GPU's are left as they are, as a CPU's lowering ignores them.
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

/// Takes away what was planned for a CPU, as a GPU's lowering would obey it.
pub(super) fn forget<'a>(rewriter: &Rewriter<'a>, stage: Stage<'a>) {
    let schedule = stage.schedule();
    for key in [*VECTOR, *STREAM, *STREAM_OUTPUTS, *BLOCK_ROWS, *SLIDE] {
        schedule.remove(rewriter, key);
    }
    // What was planned for a CPU's rows is no pin for a GPU's columns.
    if schedule.has(ROWS) {
        for key in [*ROWS, *RESIDENT, *LOOKAHEAD] {
            schedule.remove(rewriter, key);
        }
    }
}

/// The lanes of a stage or a loop whose rows have so many points: as stated, or else enough to fill a
/// register with its widest floats; and no more than a row needs.
pub fn lanes(op: Op, hardware: &Hardware, row: i64) -> i64 {
    let by_default = || {
        let values = op.descendants().into_iter().flat_map(Op::results);
        let floats = values.filter_map(|value| value.ty().as_scalar().filter(|s| s.is_float()));
        let element = floats
            .map(Scalar::bytes)
            .max()
            .unwrap_or(Scalar::F64.bytes());
        // A cache line that is streamed piecemeal may leave for memory before it is full.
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

/// The axis along which lie the lanes of a stage: the first with several points that it does not sweep.
pub fn lane_axis(stage: Stage, bounds: Bounds) -> Option<usize> {
    let serial = Sweep::of(*stage).map(Sweep::axis);
    (0..3).find(|&axis| Some(axis) != serial && bounds.size()[axis] > 1)
}

/// Whether the outputs would leave the shared cache before anything reads them.
fn streams(stage: Stage, bounds: Bounds, hardware: &Hardware) -> bool {
    let mut outputs = chain(stage.results(), stage.destinations());
    traffic(stage, bounds).iter().sum::<f64>() > hardware.datasheet.l2_bytes
        && lane_axis(stage, bounds) == Some(0)
        && outputs.all(|output| bounds.size()[0] * element_bytes(output) as i64 >= MIN_STREAMED_ROW)
}

/// The columns that go from level to level together, of a sweep that keeps `column_bytes` of each on
/// the stack: a row along `axis`, or a piece of one in whole vectors.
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

/// The levels by which a sweep asks the cache ahead. The hardware follows a row only within a page,
/// and finds the pattern too late in a short one.
fn lookahead(sweep: Sweep, bounds: Bounds) -> Option<i64> {
    let row = bounds.size()[0] * size_of::<f64>() as i64;
    (sweep.axis() != 0 && bounds.size()[0] > 1)
        .then(|| (LOOKAHEAD_BYTES / row).clamp(1, LOOKAHEAD_LEVELS))
}

/// The rows of a block that stay in a core's cache until the last level that reads them, if whole
/// levels would not.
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
