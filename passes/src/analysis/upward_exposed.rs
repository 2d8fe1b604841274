//! Upward-exposed reads: the elements of a sweep's state whose initial value can be observed.

use std::array;

use halocline_core::geometry::{Bounds, FAR, Point, Region, step};
use halocline_dialects::{
    ir::Value,
    stencil::{Levels, Sweep},
};
use itertools::Itertools;

use super::AccessFootprint;

/// The points of `state`, an argument of the sweep's body, whose initial value matters: those that
/// may be read before they are written, and those of `needed` that may never be written.
pub fn upward_exposed<'a>(
    sweep: Sweep<'a>,
    footprints: &[AccessFootprint<'a>],
    state: Value<'a>,
    needed: Option<Bounds>,
) -> Region {
    let (mut upward_exposed, mut killed) = (Region::default(), Region::default());
    let own = footprints
        .iter()
        .filter(|access| access.reference.grid == state);
    let runs = own.chunk_by(|access| access.op.ancestor_in(sweep.body()).and_then(Levels::of));
    for (levels, footprints) in &runs {
        let direction = levels.map_or(1, Levels::direction);
        let (ahead, footprints) = (step(sweep.axis(), direction), footprints.collect_vec());
        let writes = overwrites(&footprints);
        for (order, read) in footprints.iter().enumerate() {
            if read.reference.written.is_some() {
                continue;
            }
            let fresh = writes.iter().fold(read.points.clone(), |points, write| {
                points.without(&write.serves(read, order, ahead))
            });
            let seen = fresh.map(|points| read.reference.footprint(points));
            upward_exposed.extend(seen.without(&killed).boxes());
        }
        for Overwrite { access, .. } in writes {
            let points = access.certain.boxes();
            killed.extend(points.map(|points| access.reference.footprint(points)));
        }
    }
    upward_exposed.union(&Region::from_iter(needed).without(&killed))
}

/// The points of `state` that the sweep may write.
pub fn written<'a>(footprints: &[AccessFootprint<'a>], state: Value<'a>) -> Region {
    let writes = footprints
        .iter()
        .filter(|access| access.reference.grid == state && access.reference.written.is_some());
    writes.fold(Region::default(), |all, write| {
        all.union(&write.footprint())
    })
}

/// A write that replaces a whole element at a constant offset, and so kills its previous value.
struct Overwrite<'t, 'a> {
    access: &'t AccessFootprint<'a>,
    offset: Point,
    /// The write's position among the accesses of its `stencil.levels`.
    order: usize,
}

/// The killing writes among the accesses of one `stencil.levels`, except those that an earlier
/// write at the same offset already covers.
fn overwrites<'t, 'a>(footprints: &[&'t AccessFootprint<'a>]) -> Vec<Overwrite<'t, 'a>> {
    let mut found: Vec<Overwrite> = Vec::new();
    for (order, &access) in footprints.iter().enumerate() {
        let reference = &access.reference;
        let is_whole = reference.written.is_some() && reference.data.is_empty();
        let Some(offset) = reference.offset().filter(|_| is_whole) else {
            continue;
        };
        let covers = |earlier: &Overwrite| {
            earlier.offset == offset && access.certain.without(&earlier.access.certain).is_empty()
        };
        if !found.iter().any(covers) {
            found.push(Overwrite {
                access,
                offset,
                order,
            });
        }
    }
    found
}

impl Overwrite<'_, '_> {
    /// The points at which `read`, the access at position `order` of the same `stencil.levels`,
    /// reads an element that this write has certainly written. `ahead` is the displacement from one
    /// level to the next.
    fn serves(&self, read: &AccessFootprint, order: usize, ahead: Point) -> Region {
        let Some(wanted) = read.reference.offset() else {
            return Region::default();
        };
        let lag: Point = array::from_fn(|axis| self.offset[axis] - wanted[axis]);
        let lead: i64 = (0..3).map(|axis| lag[axis] * ahead[axis]).sum();
        // A state without the sweep's axis has one element in each column, so a write at one level
        // covers the reads at all later levels.
        let axis = ahead.iter().position(|&step| step != 0).unwrap_or(0);
        if lag == [0; 3] && !read.reference.grid.grid().axes.contains(axis) {
            let skipped = i64::from(order < self.order);
            return self.access.certain.map(|points| match ahead[axis] > 0 {
                true => points.with_range(axis, points.lo[axis] + skipped..FAR),
                false => points.with_range(axis, -FAR..points.hi[axis] - skipped),
            });
        }
        match lead > 0 || lead == 0 && self.order < order {
            true => self.access.certain.map(|points| points.shifted(lag)),
            false => Region::default(),
        }
    }
}
