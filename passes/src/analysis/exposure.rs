//! Which initial values of a sweep's state can be seen.

use std::{array, cmp::Ordering};

use halocline_dialects::{
    geometry::{Bounds, Region},
    ir::Value,
    stencil::{Levels, Sweep},
};
use itertools::Itertools;

use super::Touch;

/// The points of `state`, an argument of the sweep's body, whose initial value matters: those read
/// before they are surely written, and those of `needed` that may never be written.
pub fn exposed<'a>(
    sweep: Sweep<'a>,
    touches: &[Touch<'a>],
    state: Value<'a>,
    needed: Option<Bounds>,
) -> Region {
    let (mut exposed, mut settled) = (Region::default(), Region::default());
    for levels in sweep.levels() {
        let here = |touch: &&Touch<'a>| {
            touch.reference.grid == state && touch.op.ancestor_in(sweep.body()) == Some(*levels)
        };
        let touches = touches.iter().filter(here).collect_vec();
        let writes = || {
            touches
                .iter()
                .enumerate()
                .filter(|(_, touch)| overwrites(touch))
        };
        for (order, read) in touches.iter().enumerate() {
            if read.reference.written.is_some() {
                continue;
            }
            let fresh = writes().fold(read.points.clone(), |points, (earlier, write)| {
                points.without(&served(sweep, levels, write, read, earlier < order))
            });
            let seen = fresh.map(|points| read.reference.footprint(points));
            exposed.extend(seen.without(&settled).boxes());
        }
        for (_, write) in writes() {
            settled.extend(
                write
                    .certain
                    .boxes()
                    .map(|points| write.reference.footprint(points)),
            );
        }
    }
    exposed.union(&Region::from_iter(needed).without(&settled))
}

/// The points of `state` that the sweep may write.
pub fn written<'a>(touches: &[Touch<'a>], state: Value<'a>) -> Region {
    let writes = touches
        .iter()
        .filter(|touch| touch.reference.grid == state && touch.reference.written.is_some());
    writes.fold(Region::default(), |all, write| {
        all.union(&write.footprint())
    })
}

/// Whether it is a write that leaves nothing of what one known point held.
fn overwrites(touch: &Touch) -> bool {
    let reference = &touch.reference;
    reference.written.is_some() && reference.offset().is_some() && reference.data.is_empty()
}

/// The points at which `read` finds what `write` left there earlier in the same run of levels.
fn served(sweep: Sweep, levels: Levels, write: &Touch, read: &Touch, comes_first: bool) -> Region {
    let (Some(written), Some(wanted)) = (write.reference.offset(), read.reference.offset()) else {
        return Region::default();
    };
    let lag: [i64; 3] = array::from_fn(|axis| written[axis] - wanted[axis]);
    let direction = if levels.is_backward() { -1 } else { 1 };
    let in_time = match (lag[sweep.axis()] * direction).cmp(&0) {
        Ordering::Greater => true,
        Ordering::Equal => comes_first,
        Ordering::Less => false,
    };
    match in_time {
        true => write.certain.map(|points| points.shifted(lag)),
        false => Region::default(),
    }
}
