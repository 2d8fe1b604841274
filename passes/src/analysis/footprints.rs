//! Access footprints: the points at which each read and write of a stage runs, and the elements
//! that it accesses.

use halocline_core::geometry::{Bounds, Point, Region};
use halocline_dialects::{
    ir::{Block, Op, Value, ops::scf},
    stencil::{Apply, Levels, Reference, Stage, Sweep},
};
use itertools::{Itertools, iproduct};

use super::{Guards, liveness::Liveness};

/// One read or write in a stage, with the points at which it runs.
pub struct AccessFootprint<'a> {
    /// The operation.
    pub op: Op<'a>,
    /// The grid and the position that it accesses.
    pub reference: Reference<'a>,
    /// The points at which it may run.
    pub points: Region,
    /// The points at which it is certain to run, whatever the data.
    pub certain: Region,
}

impl AccessFootprint<'_> {
    /// The elements of the grid that the access may read or write.
    pub fn footprint(&self) -> Region {
        self.points.map(|points| self.reference.footprint(points))
    }
}

/// A group of tiles of an unrolled apply in which the same lanes are in bounds: the whole tiles, or
/// the partial tiles along an edge. A lane is one point of a tile.
#[derive(Clone, Copy, Debug)]
pub struct TilePart {
    /// The bounding box of the tiles' first points.
    pub origins: Bounds,
    /// The number of lanes along each axis that are in bounds.
    pub lanes: Point,
}

impl TilePart {
    /// Whether the lane at offset `lane` in the tile is in bounds.
    pub fn has(self, lane: Point) -> bool {
        (0..3).all(|axis| lane[axis] < self.lanes[axis])
    }

    /// For each output of `apply`, the offset and the returned value of each lane that is in
    /// bounds.
    pub fn returned<'a>(self, apply: Apply<'a>) -> Vec<Vec<(Point, Value<'a>)>> {
        let live = |values: Vec<Value<'a>>| {
            let lanes = apply.lanes().into_iter().zip(values);
            lanes.filter(|&(lane, _)| self.has(lane)).collect()
        };
        apply.returned().into_iter().map(live).collect()
    }
}

/// Cuts `bounds` into whole tiles and the remainders along each axis.
pub fn tile_parts(bounds: Bounds, tile: Point) -> Vec<TilePart> {
    let [i, j, k] = [0, 1, 2].map(|axis| {
        let (first, rest) = (bounds.lo[axis], bounds.size()[axis] % tile[axis]);
        let edge = bounds.hi[axis] - rest;
        let runs = [
            (first..edge - tile[axis] + 1, tile[axis]),
            (edge..edge + 1, rest),
        ];
        runs.into_iter()
            .filter(|(origins, lanes)| !origins.is_empty() && *lanes > 0)
    });
    iproduct!(i, j, k)
        .map(|(i, j, k)| TilePart {
            origins: Bounds::new(
                [i.0.start, j.0.start, k.0.start],
                [i.0.end, j.0.end, k.0.end],
            ),
            lanes: [i.1, j.1, k.1],
        })
        .collect()
}

/// The reads and writes of a stage that runs on `bounds`, in program order. Accesses that no point
/// reaches are left out.
pub fn access_footprints(stage: Stage<'_>, bounds: Bounds) -> Vec<AccessFootprint<'_>> {
    let mut walk = FootprintWalk {
        guards: Guards::default(),
        sweep_axis: Sweep::of(*stage).map_or(0, Sweep::axis),
        live: None,
        found: Vec::new(),
    };
    match Apply::of(*stage).filter(|apply| apply.is_unrolled()) {
        Some(apply) => {
            for part in tile_parts(bounds, apply.tile()) {
                let lanes = part.returned(apply).concat().into_iter();
                let roots = lanes.map(|(_, value)| value).collect_vec();
                let is_cut = part.lanes != apply.tile();
                walk.live = is_cut.then(|| Liveness::of(stage.body(), &roots, part.origins));
                walk.block(stage.body(), &part.origins.into(), &Region::default());
            }
        }
        None => walk.block(stage.body(), &bounds.into(), &bounds.into()),
    }
    walk.found.retain(|access| !access.points.is_empty());
    walk.found
}

struct FootprintWalk<'a> {
    guards: Guards<'a>,
    sweep_axis: usize,
    /// Set for partial tiles, where a read counts only at the points where an in-bounds lane uses
    /// it.
    live: Option<Liveness<'a>>,
    found: Vec<AccessFootprint<'a>>,
}

impl<'a> FootprintWalk<'a> {
    fn block(&mut self, block: Block<'a>, points: &Region, certain: &Region) {
        if points.is_empty() {
            return;
        }
        for op in block.ops() {
            if let Some(reference) = Reference::of(op) {
                let live = self.live.as_ref().map(|live| live.points(op));
                let (points, certain) = (live.unwrap_or_else(|| points.clone()), certain.clone());
                self.found.push(AccessFootprint {
                    op,
                    reference,
                    points,
                    certain,
                });
            } else if op.is(scf::IF) {
                let split = self.guards.split(op.operand(0));
                let sides = [(&split.holds, &split.fails), (&split.fails, &split.holds)];
                for (branch, (taken, other)) in op.blocks().into_iter().zip(sides) {
                    self.block(branch, &points.intersection(taken), &certain.without(other));
                }
            } else if let Some(levels) = Levels::of(op) {
                let points =
                    points.map(|columns| columns.with_range(self.sweep_axis, levels.range()));
                for phase in levels.phases() {
                    self.block(phase, &points, &points);
                }
            } else {
                for body in op.blocks() {
                    self.block(body, points, &Region::default());
                }
            }
        }
    }
}
