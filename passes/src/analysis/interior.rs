//! Finds the interior of a stage: the large box in which every test of position has a constant
//! result, and no index wraps or is clamped. The points around it form the boundary strips.

use std::{cmp::Reverse, ops::Range};

use halocline_core::{
    element::Scalar,
    geometry::{Bounds, FAR, Point, Region},
};
use halocline_dialects::{
    ir::{
        Block, Op, Value,
        ops::{arith, scf},
    },
    stencil::{Position, Reference, Stage},
};
use itertools::{Itertools, iproduct};

use super::{Guards, guards::coordinate_offset};

/// A region is *thin* if it holds at most `1 / THIN` of a stage's points.
const THIN: i64 = 4;

/// The cost for each point of a strip at an end of the i axis, relative to a strip of whole rows.
/// Such a strip uses only part of a cache line in every row.
const STRIDED_STRIP: i64 = 4;

/// Whether a region of `points` points is small enough, relative to `whole`, to count as a boundary
/// strip.
pub fn is_thin(points: i64, whole: Bounds) -> bool {
    points.saturating_mul(THIN) <= whole.volume()
}

/// An index that equals the point's coordinate plus a constant, on a range of coordinates.
pub struct Unwrapped {
    /// The axis of the coordinate.
    pub axis: usize,
    /// The constant.
    pub offset: i64,
    /// The coordinates at which the index equals the coordinate plus `offset`, without wrapping.
    pub within: Range<i64>,
}

impl Unwrapped {
    /// Matches an index of the form `i + c`, or `(i + c) mod n` as a periodic boundary generates
    /// it.
    pub fn of(index: Value) -> Option<Self> {
        if let Some((axis, offset)) = coordinate_offset(index) {
            let within = -FAR..FAR;
            return Some(Self {
                axis,
                offset,
                within,
            });
        }
        let with_constant = |value, name| {
            let op = Value::producer(value).filter(|op| op.is(name))?;
            Some((op.operand(0), op.operand(1).constant()?.as_integer()?))
        };
        let (positive, period) = with_constant(index, arith::REMUI)?;
        let (inner, periods) = with_constant(positive, arith::ADDI)?;
        let (axis, offset) = coordinate_offset(inner)?;
        let is_wide = index.ty().as_scalar()?.bits() == 64;
        (is_wide && (1..FAR).contains(&period) && periods >= 0 && periods % period == 0).then(
            || Self {
                axis,
                offset,
                within: -offset..period - offset,
            },
        )
    }

    /// The points at which the index does not wrap.
    pub fn points(&self) -> Bounds {
        Bounds::EVERYWHERE.with_range(self.axis, self.within.clone())
    }
}

/// If a read at a computed position is a read at a constant offset wherever its indices neither
/// wrap nor clamp, returns that offset and those points.
pub fn fixed_offset(read: &Reference) -> Option<(Point, Bounds)> {
    let Position::Computed {
        indices,
        reach,
        absolute,
    } = &read.position
    else {
        return None;
    };
    let (mut offset, mut points) = ([0; 3], Bounds::EVERYWHERE);
    for (axis, &index) in read.grid.grid().axes.iter().zip(indices) {
        let index = Unwrapped::of(index).filter(|index| index.axis == axis)?;
        let unclamped = match absolute.contains(axis) {
            true => reach.lo[axis] - index.offset..reach.hi[axis] - index.offset,
            false => reach
                .range(axis)
                .contains(&index.offset)
                .then_some(-FAR..FAR)?,
        };
        offset[axis] = index.offset;
        points = (points.with_range(axis, unclamped)).intersection(index.points())?;
    }
    Some((offset, points))
}

/// The interior of a stage that runs on `bounds`.
///
/// The edges of each of `windows` are treated like a test of position, so a thin part inside or
/// outside a window is cut off too. The interior keeps at least half of the points, even if some
/// tests then remain in it.
pub fn interior(stage: Stage, bounds: Bounds, windows: &[Region]) -> Bounds {
    let mut walk = ExceptionWalk {
        guards: Guards::default(),
        bounds,
        exceptions: Vec::new(),
    };
    for window in windows {
        walk.note(&bounds.into(), window);
    }
    walk.block(stage.body(), &bounds.into());
    let exceptions = walk.exceptions.into_iter().unique();
    let largest_first = exceptions.sorted_by_key(|each| Reverse(each.volume()));
    largest_first.fold(bounds, |inside, exception| {
        let smaller = without_strip(inside, exception);
        match smaller.volume().saturating_mul(2) >= bounds.volume() {
            true => smaller,
            false => inside,
        }
    })
}

/// What remains of `inside` once the cheapest strip that holds `exception` is cut off.
fn without_strip(inside: Bounds, exception: Bounds) -> Bounds {
    let Some(hit) = inside.intersection(exception) else {
        return inside;
    };
    let cuts = iproduct!([2, 1, 0], [false, true]).map(|(axis, is_upper)| {
        let rest = match is_upper {
            true => inside.with_range(axis, inside.lo[axis]..hit.lo[axis]),
            false => inside.with_range(axis, hit.hi[axis]..inside.hi[axis]),
        };
        let lost = inside.volume() - rest.volume();
        let weight = if axis == 0 { STRIDED_STRIP } else { 1 };
        (!is_thin(lost, inside), lost.saturating_mul(weight), rest)
    });
    let cheapest = cuts.min_by_key(|&(is_thick, cost, _)| (is_thick, cost));
    cheapest.map_or(inside, |(.., rest)| rest)
}

/// Collects the thin boxes in which a stage behaves differently from the rest of its points.
struct ExceptionWalk<'a> {
    guards: Guards<'a>,
    bounds: Bounds,
    exceptions: Vec<Bounds>,
}

impl<'a> ExceptionWalk<'a> {
    /// Divides `points` into those inside and outside `region`, and records the smaller set as an
    /// exception if it is thin.
    fn note(&mut self, points: &Region, region: &Region) {
        let sides = [points.intersection(region), points.without(region)];
        let smaller = sides.iter().min_by_key(|side| side.volume());
        let thin = smaller.filter(|side| is_thin(side.volume(), self.bounds));
        self.exceptions
            .extend(thin.into_iter().flat_map(Region::boxes));
    }

    fn block(&mut self, block: Block<'a>, points: &Region) {
        if is_thin(points.volume(), self.bounds) {
            return;
        }
        for op in block.ops() {
            if op.is(scf::IF) || op.is(arith::SELECT) {
                self.branch(op, points);
            } else if let Some(read) = Reference::of(op) {
                if let Some((_, fixed)) = fixed_offset(&read) {
                    self.note(points, &fixed.into());
                }
            } else if op.is(arith::REMUI) {
                if let Some(index) = Unwrapped::of(op.result(0)) {
                    self.note(points, &index.points().into());
                }
            } else if op.region_count() > 0 {
                (op.blocks().into_iter()).for_each(|inner| self.block(inner, points));
            }
        }
    }

    fn branch(&mut self, op: Op<'a>, points: &Region) {
        let split = self.guards.split(op.operand(0));
        // The `i == 0` of `i == 0 and j == 0` makes no strip: only the whole condition counts.
        let is_flag = |result: &Value| result.ty().as_scalar() == Some(Scalar::Bool);
        let is_part_of_condition = op.results().iter().all(is_flag) && !op.results().is_empty();
        let sides = [&split.holds, &split.fails];
        for side in sides.into_iter().filter(|_| !is_part_of_condition) {
            self.note(points, side);
        }
        for (inner, side) in op.blocks().into_iter().zip(sides) {
            self.block(inner, &points.intersection(side));
        }
    }
}
