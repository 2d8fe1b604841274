//! Decides how each stage is laid onto the machine, and writes that as attributes of the stage.
//!
//! Attributes that are there already stay, so a person or a tuner steers through the same form.

use halocline_dialects::{
    diagnostic::Result,
    geometry::{Bounds, Point},
    ir::{Attribute, Module, Op, Scalar},
    stencil::{Apply, Stage, Sweep},
};
use itertools::Itertools;

use super::{
    choices::{Breadth, tilings},
    cost::sketch,
    tiling::Tiling,
};
use crate::{
    manager::{Options, Pass},
    pipeline::Machine,
};

/// The points that one thread computes, along i, j and k, in one step.
pub const TILE: &str = "stencil.tile";

/// The steps that one thread takes along i, j and k. What they share stays in its registers.
pub const MARCH: &str = "stencil.march";

/// How many steps early a thread loads.
pub const PREFETCH: &str = "stencil.prefetch";

/// The threads in a GPU's block, along i, j and k.
pub const BLOCK: &str = "stencil.block";

/// The axes in the order in which blocks go along them, the fastest first.
pub const ORDER: &str = "stencil.order";

/// On a sweep: a row of columns goes from level to level together, so that it can be vectorised.
pub const ROWS: &str = "stencil.rows";

pub(crate) const PASS: Pass = Pass::new(
    "stencil-schedule",
    "Gives each stage the tile, march, block and order that it does not have yet",
    run,
)
.with_options(&[
    ("target", "cpu or cuda; by default, what is compiled for"),
    (
        "tile",
        "points that a thread computes along i, j and k, such as 2,2,1",
    ),
    (
        "march",
        "steps that a thread takes from tile to tile along i, j and k, such as 1,16,1",
    ),
    ("prefetch", "steps by which a marching thread loads ahead"),
    (
        "block",
        "threads in a block along i, j and k, such as 32,4,1",
    ),
    (
        "order",
        "the axes along which blocks follow one another, the fastest first, such as 0,2,1",
    ),
]);

/// The bytes of the widest load of one thread.
pub const VECTOR_BYTES: usize = 16;

const THREADS: i64 = 128;
const WARP: i64 = 32;

/// The option `target` of a pass.
pub(super) fn target(options: &Options) -> Result<Machine> {
    let machine = options.value("target");
    let machine = machine.map_err(|_| options.refuse("target", "cpu or cuda"))?;
    Ok(machine.unwrap_or(Machine::Cpu))
}

/// An attribute with a number from 0 to `most`, if `op` has it.
pub fn count(op: Op, name: &str, most: i64) -> Result<Option<i64>> {
    let read = |attribute: Attribute| {
        let number = attribute.as_integer().filter(|n| (0..=most).contains(n));
        let complaint = format!("`{name}` needs a number from 0 to {most}, not {attribute}");
        number.ok_or_else(|| op.error(complaint))
    };
    op.attribute(name).map(read).transpose()
}

/// An attribute with a positive size for each of i, j and k, if `op` has it.
pub fn sizes(op: Op, name: &str) -> Result<Option<Point>> {
    let checked = |sizes: Point| sizes.iter().all(|size| (1..=1024).contains(size));
    triple(op, name, checked, "three sizes from 1 to 1024")
}

/// The attribute [`ORDER`], if `op` has it.
pub fn order(op: Op) -> Result<Option<Point>> {
    triple(
        op,
        ORDER,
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
    let prefetch = options.value("prefetch")?;
    module.edit(|root, rewriter| {
        let (context, on_gpu) = (root.context(), machine == Machine::Cuda);
        for stage in Stage::all_in(root) {
            let fill = |name, value| {
                rewriter.set_attribute(*stage, name, stage.attribute(name).or(value));
            };
            let fill_point = |name, value: Option<Point>| {
                fill(name, value.map(|value| context.integers(&value)))
            };
            let (mut tiling, mut crosses_levels) = (Tiling::POINT, false);
            if let Some(apply) = Apply::of(*stage) {
                fill_point(TILE, tile.filter(|_| !apply.is_unrolled()));
                fill_point(MARCH, march);
                fill(
                    PREFETCH,
                    prefetch.map(|steps| context.integer(steps, Scalar::I64)),
                );
                if apply.attribute(TILE).is_none() && !apply.is_unrolled() {
                    best_tiling(machine, apply)?.write(rewriter, apply);
                }
                tiling = Tiling::of(apply)?;
                crosses_levels = reads_other_levels(apply);
            }
            fill_point(BLOCK, block.or(on_gpu.then(|| thread_block(stage, tiling))));
            // Whole levels outgrow the L2 cache, so blocks that read other levels go along k first.
            fill_point(
                ORDER,
                axes.or((on_gpu && crosses_levels).then_some([0, 2, 1])),
            );
            if !on_gpu && Sweep::of(*stage).is_some() {
                rewriter.set_attribute(*stage, ROWS, context.unit());
            }
            sizes(*stage, BLOCK)?;
            order(*stage)?;
        }
        Ok(())
    })
}

/// The points of a stage, or a large box if they are not known yet.
fn bounds(stage: Stage) -> Bounds {
    let large = Bounds::new([0; 3], [1 << 10; 3]);
    let unknown = large.projected(stage.axes(), stage.axes());
    stage.bounds().unwrap_or(unknown)
}

fn reads_other_levels(apply: Apply) -> bool {
    let reads = apply.references().into_iter();
    let mut offsets = reads.filter_map(|(_, read)| read.offset());
    offsets.any(|offset| !(0..apply.tile()[2]).contains(&offset[2]))
}

/// The model's choice among the tilings that agree with what is stated.
fn best_tiling(machine: Machine, apply: Apply) -> Result<Tiling> {
    let (stated, sketch) = (Tiling::of(apply)?, sketch(apply, bounds(*apply)));
    let obey = |mut tiling: Tiling| {
        if apply.attribute(MARCH).is_some() {
            tiling.march = stated.march;
            tiling.prefetch *= i64::from(stated.steps() > 1);
        }
        if apply.attribute(PREFETCH).is_some() {
            tiling.prefetch = stated.prefetch;
        }
        tiling
    };
    let choices = tilings(machine, &sketch, Breadth::Some).into_iter();
    Ok(sketch.best(machine, choices.map(obey).unique()).tiling)
}

/// A warp along i, and the other threads along the next axes that have room for them.
fn thread_block(stage: Stage, tiling: Tiling) -> Point {
    let serial = Sweep::of(*stage).map(Sweep::axis);
    let room = [0, 1, 2].map(|axis| match serial == Some(axis) {
        true => 1,
        false => (bounds(stage).size()[axis] as u64)
            .div_ceil(tiling.span()[axis] as u64)
            .next_power_of_two() as i64,
    });
    // Threads that march along j share nothing with those in other rows.
    let width = if tiling.march[1] > 1 { THREADS } else { WARP };
    let mut block = [room[0].min(width), 1, 1];
    for (axis, limit) in [(1, THREADS), (0, THREADS), (2, 64)] {
        let spare = THREADS / block.iter().product::<i64>();
        block[axis] = (block[axis] * spare).min(room[axis]).min(limit);
    }
    block
}
