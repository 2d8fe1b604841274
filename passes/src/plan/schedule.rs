//! Decides how each stage is laid onto the machine, and writes that as attributes of the stage.
//!
//! Attributes that are there already stay, so a person or a tuner steers through the same form.

use halocline_dialects::{
    diagnostic::Result,
    geometry::{Bounds, Point},
    ir::{Attribute, Module, Op, Value},
    stencil::{Apply, Stage, Sweep},
};

use super::fusion::cost;
use crate::{
    analysis::tile_parts,
    manager::{Options, Pass},
    pipeline::Machine,
};

/// The points that one thread computes, along i, j and k. `stencil-unrolling` obeys it.
pub const TILE: &str = "stencil.tile";

/// The threads in a GPU's block, along i, j and k.
pub const BLOCK: &str = "stencil.block";

/// The axes in the order in which blocks go along them, the fastest first.
pub const ORDER: &str = "stencil.order";

/// On a sweep: a row of columns goes from level to level together, so that it can be vectorised.
pub const ROWS: &str = "stencil.rows";

pub(crate) const PASS: Pass = Pass::new(
    "stencil-schedule",
    "Gives each stage the tile, block and order that it does not have yet",
    run,
)
.with_options(&[
    ("target", "cpu (the default) or cuda"),
    (
        "tile",
        "points that a thread computes along i, j and k, such as 2,2,1",
    ),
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

/// Kernels dearer than this have enough work in flight, and no registers to spare for a tile.
const MAX_TILED_COST: usize = 1200;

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
    let machine = options
        .value("target")
        .map_err(|_| options.refuse("target", "cpu or cuda"))?;
    let machine = machine.unwrap_or(Machine::Cpu);
    let given = |name| {
        let point = options.integers(name)?.map(Point::try_from).transpose();
        point.map_err(|_| options.refuse(name, "three numbers"))
    };
    let (tile, block, axes) = (given("tile")?, given("block")?, given("order")?);
    module.edit(|root, rewriter| {
        let context = root.context();
        for stage in Stage::all_in(root) {
            let fill = |name, value: Option<Point>| {
                if stage.attribute(name).is_none() {
                    rewriter.set_attribute(
                        *stage,
                        name,
                        value.map(|value| context.integers(&value)),
                    );
                }
            };
            let on_gpu = machine == Machine::Cuda;
            if let Some(apply) = Apply::of(*stage).filter(|apply| !apply.is_unrolled()) {
                fill(TILE, tile.or_else(|| on_gpu.then(|| register_tile(apply))));
            }
            fill(BLOCK, block.or(on_gpu.then_some(thread_block(stage)?)));
            fill(
                ORDER,
                axes.or_else(|| block_order(stage).filter(|_| on_gpu)),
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
fn extent(stage: Stage) -> Point {
    let large = Bounds::new([0; 3], [1 << 10; 3]);
    stage
        .bounds()
        .unwrap_or(large.projected(stage.axes(), stage.axes()))
        .size()
}

/// Whether an apply reads neighbours along `axis`.
fn reaches_along(apply: Apply, axis: usize) -> bool {
    let mut reads = apply
        .references()
        .into_iter()
        .filter_map(|(_, read)| read.offset());
    let own = 0..apply.tile()[axis];
    reads.any(|offset| !own.contains(&offset[axis]))
}

/// One full-width load along i, by two levels or two rows if those have reads to share.
fn register_tile(apply: Apply) -> Point {
    let bytes = |output: Value| {
        output
            .grid()
            .element
            .as_scalar()
            .map_or(8, |scalar| scalar.bytes())
    };
    let widest = apply
        .outputs()
        .into_iter()
        .map(bytes)
        .max()
        .unwrap_or(8)
        .max(4);
    let mut tile = [(VECTOR_BYTES / widest) as i64, 1, 1];
    if let Some(axis) = [2, 1].into_iter().find(|&axis| reaches_along(apply, axis)) {
        tile[axis] = 2;
    }
    let size = extent(*apply);
    let tile = [0, 1, 2].map(|axis| {
        if size[axis] >= 4 * tile[axis] {
            tile[axis]
        } else {
            1
        }
    });
    // Each kind of remainder is one more copy of the body.
    let is_affordable = |&tile: &Point| {
        let parts = tile_parts(Bounds::new([0; 3], size), tile).into_iter();
        let lanes: i64 = parts.map(|part| part.lanes.iter().product::<i64>()).sum();
        cost(*apply) * lanes as usize <= MAX_TILED_COST
    };
    [tile, [tile[0], 1, 1]]
        .into_iter()
        .find(is_affordable)
        .unwrap_or([1; 3])
}

/// Whole levels outgrow the L2 cache, so blocks that read other levels go along k before j.
fn block_order(stage: Stage) -> Option<Point> {
    Apply::of(*stage)
        .filter(|&apply| reaches_along(apply, 2))
        .map(|_| [0, 2, 1])
}

/// A warp along i, and the other threads along the next axes that have room for them.
fn thread_block(stage: Stage) -> Result<Point> {
    let tile = sizes(*stage, TILE)?
        .or(Apply::of(*stage).map(Apply::tile))
        .unwrap_or([1; 3]);
    let serial = Sweep::of(*stage).map(Sweep::axis);
    let room = [0, 1, 2].map(|axis| match serial == Some(axis) {
        true => 1,
        false => (extent(stage)[axis] as u64)
            .div_ceil(tile[axis] as u64)
            .next_power_of_two() as i64,
    });
    let mut block = [room[0].min(WARP), 1, 1];
    for (axis, limit) in [(1, THREADS), (0, THREADS), (2, 64)] {
        let spare = THREADS / block.iter().product::<i64>();
        block[axis] = (block[axis] * spare).min(room[axis]).min(limit);
    }
    Ok(block)
}
