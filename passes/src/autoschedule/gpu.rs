//! The GPU schedule of a stage: the shape of its thread blocks and, for a sweep, what each thread
//! keeps on chip and how far ahead it loads.

use halocline_core::{
    diagnostic::Result,
    geometry::Point,
    target::{Hardware, Limits, Machine},
};
use halocline_dialects::{
    ir::Rewriter,
    schedule::{
        BATCH_OPS, BLOCK, LOOKAHEAD, PREFETCH, REGISTERS, RESIDENT, THREAD, TRANSPOSE, ThreadWork,
    },
    stencil::{Stage, Sweep},
};

use super::{
    cost::assumed_bounds,
    rows::whole_rows,
    sweeps::{SweepFeatures, SweepSchedule, most_threads},
};
use crate::analysis::{has_independent_levels, target, tiling::Tiling};

/// The default number of threads in a block.
pub(super) const THREADS: i64 = 128;

/// Fills in the missing GPU keys of a sweep's schedule.
pub(super) fn complete_sweep<'a>(
    rewriter: &Rewriter<'a>,
    sweep: Sweep<'a>,
    machine: Machine,
    hardware: Hardware,
    limits: Limits,
) -> Result<()> {
    let (schedule, is_parallel) = (sweep.schedule(), has_independent_levels(sweep));
    schedule.fill(rewriter, THREAD, is_parallel.then_some(ThreadWork::Point));
    if let Some(choice) = choose_columns(sweep, hardware, limits)? {
        schedule.fill(
            rewriter,
            RESIDENT,
            Some(choice.resident).filter(|&bytes| bytes > 0),
        );
        // A pinned batch holds for every run, and may need more registers than the chosen one.
        if !schedule.has(PREFETCH) {
            schedule.set(rewriter, PREFETCH, choice.batches.levels);
            schedule.fill(rewriter, BATCH_OPS, choice.batches.most_ops);
            let has_cap = machine == Machine::Cuda && !is_parallel;
            schedule.fill(rewriter, REGISTERS, choice.register_cap.filter(|_| has_cap));
        }
        if machine == Machine::Cuda && !is_parallel {
            schedule.fill(
                rewriter,
                LOOKAHEAD,
                Some(choice.lookahead).filter(|&levels| levels > 0),
            );
        }
        if machine.vendor().is_some() && !is_parallel {
            schedule.fill(rewriter, TRANSPOSE, (sweep.axis() == 0).then_some(true));
        }
    }
    let threads = THREADS.min(most_threads(schedule.get(RESIDENT).unwrap_or(0), limits));
    schedule.fill(
        rewriter,
        BLOCK,
        thread_block(*sweep, Tiling::POINT, threads, false, limits),
    );
    Ok(())
}

/// Chooses how much of each column a sweep keeps on chip, and how it batches its loads. `None` if
/// the sweep's bounds are unknown or its columns depend on one another.
fn choose_columns(
    sweep: Sweep,
    hardware: Hardware,
    limits: Limits,
) -> Result<Option<SweepSchedule>> {
    let Some(bounds) = sweep.bounds().filter(|_| !sweep.is_coupled()) else {
        return Ok(None);
    };
    let (schedule, sweep_features) = (sweep.schedule(), SweepFeatures::of(sweep, bounds, hardware));
    let across = |block: Point| block.iter().product::<i64>() / block[sweep.axis()];
    let threads = schedule.get(BLOCK).map_or(limits.row(), across);
    let choice = match schedule.get(RESIDENT) {
        Some(bytes) => sweep_features.with_resident(bytes, limits),
        None => sweep_features.best(threads, limits),
    };
    let (bytes, room) = (choice.resident * threads, limits.workgroup_bytes);
    if bytes > room {
        let message = format!(
            "the columns of a block would take {bytes} bytes, but it has {room} of workgroup memory"
        );
        return Err(sweep
            .error(message)
            .note("pin a smaller `resident`, or a smaller `block`"));
    }
    Ok(Some(choice))
}

/// The shape of a block of about `threads` threads. It is normally one warp along i, with the
/// remaining threads along j, then i, then k, as far as the stage extends. Short rows get a block
/// of [`whole_rows`] instead.
pub(super) fn thread_block(
    stage: Stage,
    tiling: Tiling,
    threads: i64,
    may_be_large: bool,
    limits: Limits,
) -> Point {
    let threads = threads.min(limits.block_size);
    let serial = Sweep::of(*stage).map(Sweep::axis);
    let counts = [0, 1, 2].map(|axis| match serial == Some(axis) {
        true => 1,
        false => (assumed_bounds(stage).size()[axis] as u64).div_ceil(tiling.span()[axis] as u64),
    });
    let room = counts.map(|count| count.next_power_of_two() as i64);
    let mut whole = whole_rows(counts[0] as i64, threads, may_be_large, limits).into_iter();
    if serial.is_none()
        && !tiling.is_shared
        && let Some(block) = whole.find(|&block| block[1] <= room[1] && limits.allow_block(block))
    {
        return block;
    }
    let width = match tiling.is_shared {
        true => target::warp_size(*stage),
        false => room[0].min(limits.row()),
    };
    let mut block = [width, 1, 1];
    for axis in [1, 0, 2] {
        let spare = threads / block.iter().product::<i64>();
        block[axis] = (block[axis] * spare)
            .min(room[axis])
            .min(limits.block[axis])
            .max(block[axis]);
    }
    block
}
