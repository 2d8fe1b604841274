//! Decides which applies a CPU runs in one loop, so that what they share stays in a core's cache.
//!
//! ```text
//! apply outs(%t)          apply outs(%t)     {stencil.slide = "rows", stencil.launch = array<i64: 0, 0>}
//! apply(%t) outs(%r)  ⇒   apply(%t) outs(%r) {stencil.slide = "rows", stencil.launch = array<i64: 0, 1>}
//! ```
//!
//! They advance together by whole levels if those fit in the cache, and otherwise by rows. A
//! temporary that only they use then becomes a sliding buffer on the thread's stack. Nothing is
//! computed twice. Where rows are independent tasks, the pass also chooses their cache blocks.

mod fused_loop;

use halocline_core::{
    diagnostic::Result,
    geometry::{Axes, Bounds},
    target::{Hardware, Machine},
};
use halocline_dialects::{
    ir::{Module, Op, Rewriter},
    schedule::{BLOCK_ROWS, LAUNCH, NAME, SLIDE, STRIP_OF, Slide},
    stencil::{Apply, Stage},
};
use itertools::Itertools;

pub use self::fused_loop::{FusedLoop, row_pitch};
use super::{
    cpu::{CACHE_SHARE, block_rows},
    launches::adjacent_stages,
    schedule::option,
};
use crate::{
    analysis::{Shifted, flow::element_bytes, target, tiling::Tiling},
    decisions::Decisions,
    manager::{Options, Pass},
};

pub(crate) const PASS: Pass = Pass::recording(
    "stencil-plan-sliding",
    "Lets applies share a CPU's loop over levels or rows, with sliding buffers between them",
    run,
)
.with_options(&[(
    "slide",
    "none, levels or rows, for every apply that has no pin",
)]);

/// The fewest equal tasks per core that a fused loop needs for good load balance.
const TASKS_PER_CORE: f64 = 4.0;

/// A fused loop with fewer points than this in total runs on one thread, so it needs no load
/// balance.
const FEW_POINTS: i64 = 1 << 14;

/// The most applies in one fused loop. This and [`MAX_OPERATIONS`] bound LLVM's compile time, which
/// grows faster than linearly with the size of a function.
const MAX_MEMBERS: usize = 128;
const MAX_OPERATIONS: usize = 12_000;

fn run(module: &mut Module, options: &Options, decisions: Option<&mut Decisions>) -> Result<()> {
    let given = option(options, &SLIDE)?;
    module.edit(|root, rewriter| {
        for apply in Stage::all_in(root)
            .into_iter()
            .filter_map(|stage| Apply::of(*stage))
        {
            apply.schedule().remove(rewriter, LAUNCH);
            if can_slide(apply)? {
                if let Some(step) = given.as_ref().filter(|_| !apply.schedule().has(SLIDE)) {
                    apply.schedule().pin(rewriter, &SLIDE, step);
                }
            } else if pinned_step(**apply).is_some() {
                let error = apply.error(format!("this kernel cannot obey `{}`", SLIDE.name()));
                return Err(
                    error.note("it needs all three axes, no march, and a tile of one level")
                );
            }
        }
        let planner = SlidingPlanner {
            hardware: target::hardware(root, Machine::Cpu)?,
        };
        let mut number = 0;
        for stages in adjacent_stages(root) {
            let mut members = Vec::new();
            for stage in stages {
                if planner.join(&mut members, stage)? {
                    continue;
                }
                planner.write(rewriter, &std::mem::take(&mut members), &mut number);
                if !planner.join(&mut members, stage)?
                    && let Some(apply) = Apply::of(*stage)
                {
                    planner.choose_blocks(rewriter, apply);
                }
            }
            planner.write(rewriter, &members, &mut number);
        }
        Ok(())
    })?;
    if let Some(decisions) = decisions {
        decisions.record_kernels(module);
    }
    Ok(())
}

struct SlidingPlanner {
    hardware: Hardware,
}

impl<'a> SlidingPlanner {
    /// Appends `stage` to `members` if that is legal, and either pinned or profitable. Returns
    /// whether it did.
    fn join(&self, members: &mut Vec<Shifted<'a>>, stage: Stage<'a>) -> Result<bool> {
        let is_willing =
            stage.schedule().get(SLIDE) != Some(Slide::None) && members.len() < MAX_MEMBERS;
        let apply = Apply::of(*stage).filter(|_| is_willing);
        let Some(next) = apply
            .map(|apply| shifted(members, apply))
            .transpose()?
            .flatten()
        else {
            return Ok(false);
        };
        members.push(next);
        let operations = members.iter().map(|each| each.apply.descendants().len());
        let joins = members.len() == 1
            || operations.sum::<usize>() <= MAX_OPERATIONS && self.step(members).is_some();
        members.truncate(members.len() - usize::from(!joins));
        Ok(joins)
    }

    /// Whether a loop shared by `members` should advance by levels or by rows. `None` if they
    /// should not share one.
    fn step(&self, members: &[Shifted<'a>]) -> Option<Slide> {
        let mut pins = members.iter().filter_map(|each| pinned_step(**each.apply));
        match pins.all_equal_value() {
            Ok(pin) => return Some(pin),
            Err(None) if members.len() > 1 => {}
            Err(_) => return None,
        }
        let has_blocks = members
            .iter()
            .any(|each| each.apply.schedule().has(BLOCK_ROWS));
        let room = CACHE_SHARE * self.hardware.datasheet.core_cache_bytes;
        if !has_blocks && level_bytes(members) <= room && self.has_tasks(members, false) {
            return Some(Slide::Levels);
        }
        // Rows of one point would leave no axis for the lanes of a vector.
        let has_rows = largest(members).bounds.size()[0] > 1;
        let are_tasks = !crosses_rows(members);
        (has_rows && (are_tasks || !has_blocks) && self.has_tasks(members, are_tasks))
            .then_some(Slide::Rows)
    }

    /// Whether the loop has enough tasks to balance across the cores. A task is a row if
    /// `are_rows`, and otherwise a level.
    fn has_tasks(&self, members: &[Shifted], are_rows: bool) -> bool {
        let boxes = members
            .iter()
            .map(|each| each.bounds.size().map(|size| size as f64));
        let points: f64 = boxes.clone().map(|[i, j, k]| i * j * k).sum();
        let task: f64 = boxes
            .map(|[i, j, _]| if are_rows { i } else { i * j })
            .sum();
        points < FEW_POINTS as f64 || points >= task * enough_tasks(&self.hardware)
    }

    /// Records a fused loop in the IR: makes its members adjacent, and sets their `slide` and
    /// `launch` keys.
    fn write(&self, rewriter: &Rewriter<'a>, members: &[Shifted<'a>], number: &mut i64) {
        let Some(last) = members.last() else {
            return;
        };
        let step = self.step(members);
        if step.is_none_or(|step| step == Slide::Rows && !crosses_rows(members)) {
            self.choose_blocks(rewriter, largest(members).apply);
        }
        let Some(step) = step else {
            return;
        };
        let end = rewriter.after(**last.apply);
        for (position, member) in (0..).zip(interiors_first(members)) {
            let op = **member.apply;
            op.schedule().set(rewriter, SLIDE, step);
            op.schedule().set(rewriter, LAUNCH, [*number, position]);
            rewriter.move_to(op, end);
        }
        *number += 1;
    }

    /// Sets `block_rows` on an apply whose rows are parallel tasks, if it needs cache blocking.
    fn choose_blocks(&self, rewriter: &Rewriter<'a>, apply: Apply<'a>) {
        let rows = apply
            .bounds()
            .and_then(|bounds| block_rows(*apply, bounds, &self.hardware));
        apply.schedule().fill(rewriter, BLOCK_ROWS, rows);
    }
}

/// The tasks of equal size that a fused loop needs, to keep all cores busy.
pub(super) fn enough_tasks(hardware: &Hardware) -> f64 {
    TASKS_PER_CORE * hardware.datasheet.cores
}

/// The axes along which a stage has loops of its own, inside any that it shares.
pub fn own_axes(stage: Op) -> Axes {
    let schedule = stage.schedule();
    Axes::leading(match schedule.get(SLIDE).filter(|_| schedule.has(LAUNCH)) {
        Some(Slide::Rows) => 1,
        Some(Slide::Levels) => 2,
        _ => 3,
    })
}

/// The `slide` key of a stage, if it is pinned to levels or rows.
fn pinned_step(stage: Op) -> Option<Slide> {
    stage
        .schedule()
        .get(SLIDE)
        .filter(|&step| step != Slide::None)
}

/// Whether an apply can run one level or one row at a time, as a fused loop requires.
fn can_slide(apply: Apply) -> Result<bool> {
    let tiling = Tiling::of(apply)?;
    Ok(apply.axes() == Axes::ALL && !apply.is_unrolled() && tiling.steps() * tiling.tile[2] == 1)
}

/// `apply` as the next member of the loop of `earlier`, with the lag that it needs. `None` if it
/// cannot share that loop.
fn shifted<'a>(earlier: &[Shifted<'a>], apply: Apply<'a>) -> Result<Option<Shifted<'a>>> {
    let tile = Tiling::of(apply)?.tile;
    Ok(can_slide(apply)?
        .then(|| Shifted::after(earlier, apply, tile))
        .flatten())
}

/// The member whose schedule the fused loop adopts: one with cache blocks, or else the one with the
/// most points.
pub fn largest<'m, 'a>(members: &'m [Shifted<'a>]) -> &'m Shifted<'a> {
    let rank = |each: &&Shifted| (each.apply.schedule().has(BLOCK_ROWS), each.bounds.volume());
    members.iter().max_by_key(rank).expect("a loop has members")
}

/// Reorders the members so that each interior precedes its boundary strips, where dependences
/// allow. The interior then brings in the strips' cache lines, in an order that the hardware
/// prefetcher follows.
fn interiors_first<'m, 'a>(members: &'m [Shifted<'a>]) -> Vec<&'m Shifted<'a>> {
    let mut order: Vec<&Shifted> = Vec::new();
    for member in members {
        let is_passed = |earlier: &&&Shifted<'a>| {
            !is_strip(member) && is_strip(earlier) && !member.conflicts(earlier)
        };
        let passed = order.iter().rev().take_while(is_passed);
        let own = passed.take_while(|strip| {
            strip.apply.schedule().get(STRIP_OF) == member.apply.schedule().get(NAME)
        });
        order.insert(order.len() - own.count(), member);
    }
    order
}

fn is_strip(member: &Shifted) -> bool {
    member.apply.schedule().has(STRIP_OF)
}

fn crosses_rows(members: &[Shifted]) -> bool {
    members.iter().any(|each| each.crosses_rows)
}

/// The bytes that the members touch on one level.
fn level_bytes(members: &[Shifted]) -> f64 {
    let by_field = members
        .iter()
        .flat_map(Shifted::footprints)
        .into_group_map_by(|each| each.0);
    let bytes = by_field.into_iter().map(|(field, all)| {
        let area = |footprint: Bounds| footprint.with_range(2, 0..1).volume();
        let hull = all
            .iter()
            .map(|each| each.1)
            .reduce(Bounds::hull)
            .map_or(0, area);
        hull.min(all.iter().map(|each| area(each.1)).sum()) * element_bytes(field) as i64
    });
    bytes.sum::<i64>() as f64
}
