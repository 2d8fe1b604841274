//! Decides how each stage is laid onto the machine, and writes that as attributes of the stage.
//!
//! Attributes that are there already stay, so a person or a tuner steers through the same form.

use halocline_core::{
    diagnostic::Result,
    element::Scalar,
    geometry::{Bounds, Point},
    target::{Limits, Machine},
};
use halocline_dialects::{
    ir::{Attribute, Function, Module, Op, Rewriter},
    stencil::{Apply, Stage, Sweep},
};
use itertools::Itertools;

use super::{
    choices::{Breadth, tilings},
    cost::kernel_features,
    cpu,
    cpu::{BLOCK_ROWS, CPU_KEYS, MAX_BLOCK_ROWS, STREAM, VECTOR},
    features::{Estimate, KernelFeatures},
    keys::Key,
    rows::whole_rows,
    sliding::SLIDE,
    sweeps,
    sweeps::{Choice, Profile},
};
use crate::{
    analysis::{flow::WarpTile, has_independent_levels, target, tiling::Tiling},
    manager::{Options, Pass},
    transform::split::strips::STRIP_OF,
};

/// The points that one thread computes, along i, j and k, in one step.
pub const TILE: &str = "stencil.tile";

/// The steps that one thread takes along i, j and k. What they share stays in its registers.
pub const MARCH: &str = "stencil.march";

/// Whether a value is computed once in each `"thread"` that needs it, or once in a `"warp"`.
pub const SHARE: &str = "stencil.share";

/// How far ahead a thread loads: so many layers of blocks into the cache, or so many levels of a
/// sweep into registers.
pub const PREFETCH: &str = "stencil.prefetch";

/// On a sweep: the levels by which it asks the cache for its inputs ahead of reading them.
pub const LOOKAHEAD: &str = "stencil.lookahead";

/// The most for [`LOOKAHEAD`].
pub const MAX_LOOKAHEAD: i64 = 64;

/// On a sweep: whether a thread takes a `"column"` or, if no level depends on another, a `"point"`.
pub const THREAD: &str = "stencil.thread";

/// The values of [`THREAD`].
pub const THREAD_WORK: [&str; 2] = ["column", "point"];

/// On a sweep along i: 1 if the threads of a warp load and store one another's levels, so that
/// their accesses coalesce, and pass them by shuffles.
pub const TRANSPOSE: &str = "stencil.transpose";

/// On a sweep: the bytes of each column that stay on the chip, of states that nothing else sees.
pub const RESIDENT: &str = "stencil.resident";

/// The most for [`RESIDENT`].
pub const MAX_RESIDENT: i64 = 16 << 10;

/// The most registers that a GPU's thread may take; 0 leaves that to the assembler.
pub const REGISTERS: &str = "stencil.registers";

/// The most for [`REGISTERS`].
pub const MAX_REGISTERS: i64 = 255;

/// The threads in a GPU's block, along i, j and k.
pub const BLOCK: &str = "stencil.block";

/// The axes in the order in which blocks go along them, the fastest first.
pub const ORDER: &str = "stencil.order";

/// On a sweep: a row of columns goes from level to level together, so that it can be vectorised.
pub const ROWS: &str = "stencil.rows";

/// On a function: its fields have no padding between their rows, as a caller's own arrays have none.
pub const DENSE: &str = "stencil.dense";

pub(crate) const PASS: Pass = Pass::new(
    "stencil-schedule",
    "Gives each stage the tile, march, block and order that it does not have yet",
    run,
)
.with_options(&[
    (
        "target",
        "cpu, cuda or vulkan; by default, what is compiled for",
    ),
    (
        "tile",
        "points that a thread computes along i, j and k, such as 2,2,1",
    ),
    (
        "march",
        "steps that a thread takes from tile to tile along i, j and k, such as 1,16,1",
    ),
    (
        "share",
        "thread, or warp for threads that pass values to one another",
    ),
    (
        "prefetch",
        "layers of blocks, or levels of a sweep, by which loads run ahead",
    ),
    (
        "resident",
        "bytes of each column that a sweep keeps on the chip",
    ),
    (
        "lookahead",
        "levels by which a sweep asks the cache for its inputs ahead of reading them",
    ),
    (
        "thread",
        "column, or point for sweeps whose levels are independent",
    ),
    (
        "transpose",
        "1 for coalesced accesses in sweeps along i, or 0",
    ),
    ("vector", "the lanes of a CPU's vectors"),
    ("stream", "1 for stores that bypass a CPU's caches, or 0"),
    (
        "block-rows",
        "the rows along j of a CPU's cache blocks; 0 for all",
    ),
    ("registers", "the most registers of a thread"),
    ("dense", "leave the rows of the function's fields unpadded"),
    (
        "block",
        "threads in a block along i, j and k, such as 32,4,1",
    ),
    (
        "order",
        "the axes along which blocks follow one another, the fastest first, such as 0,2,1",
    ),
]);

const THREADS: i64 = 128;

/// The option `target` of a pass.
pub(super) fn target(options: &Options) -> Result<Machine> {
    let machine = options.value("target");
    let machine = machine.map_err(|_| options.refuse("target", "cpu, cuda or vulkan"))?;
    Ok(machine.unwrap_or(Machine::Cpu))
}

/// An attribute with a number from 0 to `most`, if `op` has it.
pub fn count(op: Op, name: &str, most: i64) -> Result<Option<i64>> {
    let read = |attribute: Attribute| {
        let number = attribute.as_integer().filter(|n| (0..=most).contains(n));
        let complaint = || format!("`{name}` needs a number from 0 to {most}, not {attribute}");
        number.ok_or_else(|| op.error(complaint()))
    };
    op.attribute(name).map(read).transpose()
}

/// Whether the attribute [`THREAD`] of `op` asks for a thread for each point.
pub fn has_point_threads(op: Op) -> Result<bool> {
    match op.attribute(THREAD).map(|value| (value, value.as_string())) {
        None | Some((_, Some("column"))) => Ok(false),
        Some((_, Some("point"))) => Ok(true),
        Some((value, _)) => Err(op.error(format!(
            "`{THREAD}` needs \"column\" or \"point\", not {value}"
        ))),
    }
}

/// An attribute with a positive size for each of i, j and k, if `op` has it.
pub fn sizes(op: Op, name: &str) -> Result<Option<Point>> {
    let checked = |sizes: Point| sizes.iter().all(|size| (1..=1024).contains(size));
    triple(op, name, checked, "three sizes from 1 to 1024")
}

/// The attribute [`ORDER`], if `op` has it.
pub fn order(op: Op) -> Result<Option<Point>> {
    permutation(op, ORDER)
}

/// An attribute that lists each axis once, if `op` has it.
pub(crate) fn permutation(op: Op, name: &str) -> Result<Option<Point>> {
    triple(
        op,
        name,
        |axes| (0..3).all(|axis| axes.contains(&axis)),
        "0, 1 and 2 in any order",
    )
}

fn triple(op: Op, name: &str, valid: impl Fn(Point) -> bool, needs: &str) -> Result<Option<Point>> {
    let read = |attribute: Attribute| {
        let values = attribute
            .as_integers()
            .and_then(|values| Point::try_from(values).ok());
        let complaint = || {
            op.error(format!(
                "`{name}` needs an array<i64> of {needs}, not {attribute}"
            ))
        };
        values.filter(|&values| valid(values)).ok_or_else(complaint)
    };
    op.attribute(name).map(read).transpose()
}

/// Gives `op` an attribute, unless it has one of that name.
pub(crate) fn fill<'a>(
    rewriter: &Rewriter<'a>,
    op: Op<'a>,
    name: &str,
    value: Option<Attribute<'a>>,
) {
    rewriter.set_attribute(op, name, op.attribute(name).or(value));
}

/// The decisions about one stage, as they are being made.
#[derive(Clone, Copy)]
struct Form<'r, 'a> {
    rewriter: &'r Rewriter<'a>,
    stage: Stage<'a>,
    machine: Machine,
    limits: Limits,
}

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let machine = target(options)?;
    let given = |name| {
        let point = options.integers(name)?.map(Point::try_from).transpose();
        point.map_err(|_| options.refuse(name, "three numbers"))
    };
    let (tile, march, block, axes) = (
        given("tile")?,
        given("march")?,
        given("block")?,
        given("order")?,
    );
    let (prefetch, resident) = (options.value("prefetch")?, options.value("resident")?);
    let of_sweeps = [LOOKAHEAD, TRANSPOSE];
    let of_sweeps = of_sweeps.map(|key| Ok((key, options.value(Key::short(key))?)));
    let of_sweeps = of_sweeps.into_iter().collect::<Result<Vec<_>>>()?;
    let of_cpu = CPU_KEYS.map(|key| Ok((key, options.value(&Key::short(key).replace('_', "-"))?)));
    let of_cpu = of_cpu.into_iter().collect::<Result<Vec<_>>>()?;
    let registers = options.value("registers")?;
    let thread: Option<String> = options.value("thread")?;
    let share: Option<String> = options.value("share")?;
    let is_dense = options.flag("dense")?;
    if let Machine::Vulkan(_) = machine {
        target::ensure_vulkan_profile(module)?;
    }
    let limits = target::limits(module.root())?;
    module.edit(|root, rewriter| {
        let context = root.context();
        for function in Function::all_in(root).into_iter().filter(|_| is_dense) {
            rewriter.set_attribute(*function, DENSE, context.unit());
        }
        for stage in Stage::all_in(root) {
            let form = Form {
                rewriter,
                stage,
                machine,
                limits,
            };
            form.complete_for_cpu(&of_cpu)?;
            if stage.attribute(STRIP_OF).is_some() {
                continue;
            }
            form.fill_point(BLOCK, block);
            form.fill_point(ORDER, axes);
            form.fill_number(PREFETCH, prefetch);
            form.fill_number(REGISTERS, registers);
            if let Some(apply) = Apply::of(*stage) {
                form.fill_point(TILE, tile.filter(|_| !apply.is_unrolled()));
                form.fill_point(MARCH, march);
                fill(
                    rewriter,
                    *stage,
                    SHARE,
                    share.as_ref().map(|share| context.string(share)),
                );
                form.complete_apply(apply)?;
            } else if let Some(sweep) = Sweep::of(*stage) {
                for &(key, number) in &of_sweeps {
                    form.fill_number(key, number);
                }
                let thread = thread.as_ref().map(|thread| context.string(thread));
                fill(rewriter, *stage, THREAD, thread);
                form.complete_sweep(sweep, resident)?;
            }
            sizes(*stage, BLOCK)?;
            order(*stage)?;
        }
        Ok(())
    })
}

impl<'a> Form<'_, 'a> {
    fn on_gpu(self) -> bool {
        self.machine.is_gpu()
    }

    fn fill_point(self, name: &str, value: Option<Point>) {
        let value = value.map(|value| self.stage.context().integers(&value));
        fill(self.rewriter, *self.stage, name, value);
    }

    fn fill_number(self, name: &str, value: Option<i64>) {
        let value = value.map(|value| self.stage.context().integer(value, Scalar::I64));
        fill(self.rewriter, *self.stage, name, value);
    }

    fn fill_block(self, tiling: Tiling, threads: i64, may_be_large: bool) {
        let block = self.on_gpu().then(|| {
            thread_block(
                self.stage,
                tiling,
                threads.min(self.limits.block_size),
                may_be_large,
                self.limits,
            )
        });
        self.fill_point(BLOCK, block);
    }

    /// `given` are the options of the pass. A GPU drops these keys, as its lowering would obey them.
    fn complete_for_cpu(self, given: &[(&str, Option<i64>)]) -> Result<()> {
        let (stage, bounds) = (self.stage, bounds(self.stage));
        let is_apply = Apply::of(*stage).is_some();
        for &(key, number) in given {
            match self.on_gpu() {
                true => self.rewriter.set_attribute(*stage, key, None),
                false => self.fill_number(key, number.filter(|_| is_apply || key != BLOCK_ROWS)),
            }
        }
        if self.on_gpu() {
            self.rewriter.set_attribute(*stage, SLIDE, None);
            return Ok(());
        }
        let hardware = target::hardware(*stage, self.machine)?;
        if stage.bounds().is_some() {
            self.fill_number(STREAM, cpu::streams(stage, bounds, &hardware).then_some(1));
        }
        self.fill_number(VECTOR, Some(cpu::lanes(*stage, &hardware, i64::MAX)?));
        count(*stage, STREAM, 1)?;
        count(*stage, BLOCK_ROWS, MAX_BLOCK_ROWS).map(drop)
    }

    fn complete_apply(self, apply: Apply<'a>) -> Result<()> {
        let is_open = apply.attribute(TILE).is_none() && !apply.is_unrolled();
        let mut may_be_large = false;
        if is_open || self.on_gpu() && apply.attribute(ORDER).is_none() {
            let features = kernel_features(self.machine, apply, bounds(self.stage))?;
            if is_open {
                let best = best_tiling(apply, &features)?;
                best.tiling.write(self.rewriter, apply);
                self.fill_number(
                    REGISTERS,
                    best.register_cap()
                        .filter(|_| self.machine == Machine::Cuda),
                );
                // A cap is meant for the usual blocks, of which several fit a multiprocessor.
                may_be_large =
                    features.suits_large_blocks(&best) && apply.attribute(REGISTERS).is_none();
            }
            self.fill_point(ORDER, features.outgrows_cache().then_some([0, 2, 1]));
        }
        self.fill_block(Tiling::of(apply)?, THREADS, may_be_large);
        Ok(())
    }

    fn complete_sweep(self, sweep: Sweep<'a>, resident: Option<i64>) -> Result<()> {
        // What was planned for a CPU's rows is no pin for a GPU's columns.
        if self.on_gpu() && sweep.attribute(ROWS).is_some() {
            self.rewriter.set_attribute(**sweep, ROWS, None);
            self.rewriter.set_attribute(**sweep, RESIDENT, None);
            self.rewriter.set_attribute(**sweep, LOOKAHEAD, None);
        }
        self.fill_number(RESIDENT, resident);
        let is_parallel = self.on_gpu() && has_independent_levels(sweep);
        let point = is_parallel.then(|| sweep.context().string("point"));
        fill(self.rewriter, **sweep, THREAD, point);
        let (resident, choice) = columns(self.machine, self.limits, sweep)?;
        self.fill_number(RESIDENT, (resident > 0).then_some(resident));
        self.fill_number(PREFETCH, choice.as_ref().map(|choice| choice.batch));
        if let Some(choice) = choice.filter(|_| self.machine == Machine::Cuda && !is_parallel) {
            self.fill_number(
                LOOKAHEAD,
                Some(choice.lookahead).filter(|&levels| levels > 0),
            );
            self.fill_number(TRANSPOSE, (sweep.axis() == 0).then_some(1));
        }
        if let Some(bounds) = sweep.bounds().filter(|_| !self.on_gpu()) {
            self.fill_number(LOOKAHEAD, cpu::lookahead(sweep, bounds));
        }
        let rows = (!self.on_gpu()).then(|| sweep.context().unit());
        fill(self.rewriter, **sweep, ROWS, rows);
        self.fill_block(
            Tiling::POINT,
            THREADS.min(sweeps::most_threads(resident, self.limits)),
            false,
        );
        Ok(())
    }
}

/// The points of a stage, or a large box if they are not known yet.
fn bounds(stage: Stage) -> Bounds {
    let large = Bounds::new([0; 3], [1 << 10; 3]);
    let unknown = large.projected(stage.axes(), stage.axes());
    stage.bounds().unwrap_or(unknown)
}

/// The bytes that a sweep keeps of each column, and on a GPU how it loads.
fn columns(machine: Machine, limits: Limits, sweep: Sweep) -> Result<(i64, Option<Choice>)> {
    let stated = count(**sweep, RESIDENT, MAX_RESIDENT)?;
    let bounds = sweep.bounds().filter(|_| !sweep.is_coupled());
    let hardware = target::hardware(**sweep, machine)?;
    let Some(profile) = bounds.map(|bounds| Profile::of(sweep, bounds, hardware)) else {
        return Ok((stated.unwrap_or(0), None));
    };
    if machine == Machine::Cpu {
        let most = sweeps::totals(&profile.private, sweeps::CPU_COLUMN_BYTES).pop();
        return Ok((stated.or(most).unwrap_or(0), None));
    }
    let threads = sizes(**sweep, BLOCK)?.map_or(limits.row(), |block| {
        block.iter().product::<i64>() / block[sweep.axis()]
    });
    let choice = stated.map_or_else(
        || profile.best(threads, limits),
        |bytes| profile.with(bytes, limits),
    );
    let (bytes, room) = (choice.resident * threads, limits.workgroup_bytes);
    if bytes > room {
        let message = format!(
            "the columns of a block would take {bytes} bytes, but it has {room} of workgroup memory"
        );
        return Err(sweep
            .error(message)
            .note("pin a smaller `resident`, or a smaller `block`"));
    }
    Ok((choice.resident, Some(choice)))
}

/// The model's choice among the tilings that agree with what is stated.
fn best_tiling(apply: Apply, features: &KernelFeatures) -> Result<Estimate> {
    let stated = Tiling::of(apply)?;
    let may_share = Tiling::may_share(apply)?;
    let obey = |mut tiling: Tiling| {
        if apply.attribute(MARCH).is_some() {
            tiling.march = stated.march;
            if !tiling.is_shared {
                tiling.prefetch = tiling.prefetch.min(features.prefetch(tiling));
            }
        }
        if apply.attribute(PREFETCH).is_some() {
            tiling.prefetch = stated.prefetch;
        }
        tiling.is_shared = may_share && (tiling.is_shared || stated.is_shared);
        tiling
    };
    let choices = tilings(features, Breadth::Some).into_iter();
    Ok(features.best(choices.map(obey).unique().collect()))
}

/// A subgroup along i, and the other threads along the next axes that have room for them.
fn thread_block(
    stage: Stage,
    tiling: Tiling,
    threads: i64,
    may_be_large: bool,
    limits: Limits,
) -> Point {
    let serial = Sweep::of(*stage).map(Sweep::axis);
    let counts = [0, 1, 2].map(|axis| match serial == Some(axis) {
        true => 1,
        false => (bounds(stage).size()[axis] as u64).div_ceil(tiling.span()[axis] as u64),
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
        true => WarpTile::THREADS,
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
