//! The boxes into which an apply is cut.

use halocline_core::geometry::{Bounds, Region};
use halocline_dialects::{
    ir::{Builder, Function, Op, Value},
    stencil::Apply,
};
use itertools::Itertools;

use super::Need;
use crate::analysis::{VECTOR_WORDS, array_layouts, interior};

/// The most boxes into which an apply is cut exactly, since each gets a copy of its code. Beyond
/// that, each slab is computed on one bounding box.
const MAX_BOXES: usize = 64;

/// An interior, and the slabs that were peeled off around it.
pub(super) struct Partition {
    interior: Bounds,
    /// The slabs from the inside out, each with its axis and whether it lies above the interior.
    slabs: Vec<(Bounds, usize, bool)>,
    /// The boxes within the interior and the slabs on which the apply must be computed.
    boxes: Vec<Bounds>,
}

impl Partition {
    /// Partitions the needed points of an apply. If `peels` is false, no boundary strips are peeled
    /// off, and the partition only leaves out the points that nothing needs.
    pub fn of(apply: Apply, bounds: Bounds, needs: &[Need], peels: bool) -> Self {
        let windows = needs.iter().map(Need::points).collect_vec();
        let wanted: Region = windows.iter().flat_map(Region::boxes).collect();
        let hull = wanted.hull().unwrap_or(bounds);
        let interior = match peels {
            true => aligned_within(**apply, interior(*apply, hull, &windows), hull),
            false => hull,
        };
        let slabs = slabs(interior, hull);
        let read = needs.iter().filter(|need| matches!(need, Need::Read(_)));
        let read: Region = read.flat_map(|need| need.points().hull()).collect();
        let cells = slabs.iter().map(|slab| slab.0).chain([interior]);
        let cells = cells.map(|cell| match read.intersection(&cell.into()).is_empty() {
            true => wanted.intersection(&cell.into()).coalesced(),
            false => cell.into(),
        });
        let cells = cells.collect_vec();
        let exact = cells.iter().flat_map(Region::boxes).collect_vec();
        Self {
            interior,
            slabs,
            boxes: match exact.len() <= MAX_BOXES {
                true => exact,
                false => cells.iter().filter_map(Region::hull).collect(),
            },
        }
    }

    pub fn boxes(&self) -> impl Iterator<Item = Bounds> + '_ {
        self.boxes.iter().copied()
    }

    /// Emits the combines that join the temps of all `parts` into one temp. A slab that no stage
    /// reads may be missing.
    pub fn reassemble<'a>(&self, at: Builder<'a>, parts: &[(Bounds, Value<'a>)]) -> Value<'a> {
        let temp = |cell: Bounds| Some(parts.iter().find(|part| part.0 == cell)?.1);
        let (mut whole, mut bounds) = (temp(self.interior), self.interior);
        for &(slab, axis, is_above) in &self.slabs {
            let (sides, split) = match is_above {
                true => ([whole, temp(slab)], slab.lo[axis]),
                false => ([temp(slab), whole], slab.hi[axis]),
            };
            bounds = bounds.hull(slab);
            if sides != [None; 2] {
                whole = Some(at.combine(axis, split, &[sides], Some(bounds))[0]);
            }
        }
        whole.unwrap_or(parts[0].1)
    }
}

/// The slabs between `interior` and `hull`. The slabs at the ends of j and k span whole rows.
fn slabs(interior: Bounds, hull: Bounds) -> Vec<(Bounds, usize, bool)> {
    let (mut inside, mut slabs) = (interior, Vec::new());
    for axis in 0..3 {
        let below = inside.with_range(axis, hull.lo[axis]..inside.lo[axis]);
        let above = inside.with_range(axis, inside.hi[axis]..hull.hi[axis]);
        slabs.extend([(below, axis, false), (above, axis, true)]);
        inside = inside.with_range(axis, hull.range(axis));
    }
    slabs.retain(|slab| !slab.0.is_empty());
    slabs
}

/// Shrinks the interior along i so that, at each end where it was cut from `hull`, its rows start
/// or stop at a vector boundary. The boundary strips take the remaining points. Rows of fewer than
/// 16 vectors are left as they are.
fn aligned_within(op: Op, mut interior: Bounds, hull: Bounds) -> Bounds {
    if interior.size()[0] >= 16 * VECTOR_WORDS {
        if interior.lo[0] > hull.lo[0] {
            let aligned = Function::around(op).map_or(0, aligned_coordinate);
            interior.lo[0] += (aligned - interior.lo[0]).rem_euclid(VECTOR_WORDS);
        }
        if interior.hi[0] < hull.hi[0] {
            interior.hi[0] -= interior.size()[0] % VECTOR_WORDS;
        }
    }
    interior
}

/// An i coordinate that is vector-aligned in most of the caller's arrays. It is 0 for fields that
/// the compiler lays out.
fn aligned_coordinate(function: Function) -> i64 {
    let layouts = array_layouts(function).unwrap_or_default();
    let arguments = function.body().arguments().into_iter().zip(layouts);
    let coordinates = arguments.filter_map(|(field, layout)| {
        let grid = field.ty().as_grid().filter(|grid| grid.axes.rank() == 3)?;
        Some(-((layout?.phase? / grid.element.as_scalar()?.bytes()) as i64))
    });
    let commonest = coordinates.sorted().dedup_with_count().max();
    commonest.map_or(0, |(_, coordinate)| coordinate)
}
