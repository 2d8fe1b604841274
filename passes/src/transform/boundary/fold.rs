//! Removes the boundaries that nothing reads beyond the domain, and folds walls into their readers.
//!
//! ```text
//! %u = boundary %t nearest; %u[-1]   ⇒   if i <= 0 { %t[0] } else { %t[-1] }
//! ```
//!
//! The reads then have fixed offsets, so they can be fused, and need only their neighbours.

use std::ops::Range;

use halocline_core::{
    diagnostic::Result,
    geometry::{Bounds, Point},
};
use halocline_dialects::{
    ir::{Builder, Comparison, Function, Module, Rewriter, Value},
    stencil::{Boundary, BoundaryConditions, BoundaryRule, Stage, is_stage_or_boundary},
};
use itertools::{Itertools, chain};

use crate::{
    analysis::InferredBounds,
    manager::{Options, Pass},
    transform::forward,
};

pub const PASS: Pass = Pass::new(
    "stencil-fold-boundaries",
    "Removes boundaries that are read only within the domain, and turns reads across walls into branches on the position",
    run,
);

/// The most coordinates beside one wall that get a branch of their own. A read that reaches further keeps its boundary.
const MAX_CASES: i64 = 16;

fn run(module: &mut Module, _: &Options) -> Result<()> {
    module.edit_functions(|function, rewriter| {
        fold(function, rewriter);
        Ok(())
    })
}

fn fold<'a>(function: Function<'a>, rewriter: &Rewriter<'a>) {
    let boundaries = Boundary::all_in(*function);
    if boundaries.is_empty() {
        return;
    }
    let inferred = InferredBounds::of(function);
    for boundary in boundaries {
        let (bare, extended, conditions) =
            (boundary.temp(), boundary.result(0), boundary.conditions());
        let is_idle = inferred
            .needed(extended)
            .is_none_or(|needed| conditions.inside().includes(needed));
        // A store or a combine would see the empty points that the boundary fills with zeros.
        if is_idle && extended.users().into_iter().all(is_stage_or_boundary) {
            forward(rewriter, extended, bare);
            rewriter.erase(*boundary);
        } else if !(0..3).any(|axis| conditions.is_periodic(axis)) {
            let readers = extended.users().into_iter().filter_map(Stage::of).unique();
            for (reader, points) in readers.filter_map(|each| Some((each, inferred.stage(each)?))) {
                Walls { conditions, points }.replace_reads(rewriter, reader, [bare, extended]);
            }
        }
    }
}

/// The walls of a boundary, as a stage that runs on `points` meets them.
#[derive(Clone, Copy)]
struct Walls {
    conditions: BoundaryConditions,
    points: Bounds,
}

impl Walls {
    fn replace_reads<'a>(
        self,
        rewriter: &Rewriter<'a>,
        reader: Stage<'a>,
        [bare, extended]: [Value<'a>; 2],
    ) {
        let inputs = reader.inputs();
        let mut reads = reader.references();
        reads.retain(|(_, read)| inputs.get(read.grid.position()) == Some(&extended));
        for (op, read) in reads {
            let is_near = |offset: &Point| {
                let mut strays = (0..3).flat_map(|axis| self.strays(axis, offset[axis]));
                strays.all(|range| range.end - range.start <= MAX_CASES)
            };
            if let Some(offset) = read.offset().filter(is_near) {
                let grid = reader.bind(rewriter, bare);
                rewriter.replace(op, &[self.read(rewriter.before(op), grid, offset, 0)]);
            }
        }
    }

    /// The coordinates from which a read at this distance lands below the domain, and above it.
    fn strays(self, axis: usize, distance: i64) -> [Range<i64>; 2] {
        let (points, inside) = (
            self.points.range(axis),
            self.conditions.inside().range(axis),
        );
        [
            points.start..points.end.min(inside.start - distance),
            points.start.max(inside.end - distance)..points.end,
        ]
    }

    /// The coordinate in the domain from which a coordinate beyond it gets its value.
    fn image(self, axis: usize, coordinate: i64) -> i64 {
        let size = self.conditions.size[axis];
        let reflected =
            match self.conditions.rules[axis].map(|rule| rule == BoundaryRule::ZeroGradient) {
                [true, true] => {
                    let phase = coordinate.rem_euclid(2 * size);
                    phase.min(2 * size - 1 - phase)
                }
                [true, false] => coordinate.max(-1 - coordinate),
                [false, true] => coordinate.min(2 * size - 1 - coordinate),
                [false, false] => coordinate,
            };
        reflected.clamp(0, size - 1)
    }

    /// The read at `offset`, which is safe along the axes before `axis`.
    fn read<'a>(self, at: Builder<'a>, grid: Value<'a>, offset: Point, axis: usize) -> Value<'a> {
        if axis == offset.len() {
            return at.access(grid, offset);
        }
        let read = |at, distance| {
            let mut offset = offset;
            offset[axis] = distance;
            self.read(at, grid, offset, axis + 1)
        };
        let [below, above] = self.strays(axis, offset[axis]);
        let to_image = |own: i64| self.image(axis, own + offset[axis]) - own;
        let cases = chain(
            below.map(|own| (Comparison::Le, own, to_image(own))),
            (above.rev()).map(|own| (Comparison::Ge, own, to_image(own))),
        );
        let (mut rest, mut choices) = (at, Vec::new());
        for (comparison, own, distance) in cases {
            let is_own = rest.compare(comparison, rest.coordinate(axis, [0; 3]), rest.index(own));
            let (choice, [then, otherwise]) = rest.scf_if(is_own, &[grid.grid().element]);
            then.scf_yield(&[read(then, distance)]);
            choices.push((choice, otherwise));
            rest = otherwise;
        }
        let usual = read(rest, offset[axis]);
        (choices.into_iter().rev()).fold(usual, |value, (choice, otherwise)| {
            otherwise.scf_yield(&[value]);
            choice.result(0)
        })
    }
}
