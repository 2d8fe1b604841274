//! What a field is beyond the domain, if that is not its halo.
//!
//! Each read of such a field goes through a stage that finds the point in the domain. Once it is known
//! where each reader runs, most of those stages give way to something cheaper.

use std::ops::Range;

use halocline_core::{
    diagnostic::Result,
    geometry::{Axes, Bounds, Point},
};
use halocline_dialects::{
    ir::{Builder, Comparison, Function, Module, Op, Rewriter, Value},
    stencil::{Apply, Index, Position, Stage},
};
use halocline_passes::{
    analysis::{InferredBounds, domain},
    transform::{forward, periodic},
};
use itertools::{Itertools, chain};

use crate::frontend::program::{Boundary, Variable};

/// Marks such a stage until it is settled. Its value says whether the stage is periodic.
const EXTENSION: &str = "stencil.extension";

/// The axes along which a stage that is not periodic mirrors. Along its others, it clamps.
const MIRRORED: &str = "stencil.mirrored";

/// The most points of a row that get a read of their own, since theirs would leave the domain.
const MAX_CASES: i64 = 16;

/// The points of a variable that have values of their own.
pub fn window(variable: &Variable, domain: Point) -> Bounds {
    let bounded = (0..3).filter(|&axis| variable.boundaries[axis] != Boundary::Fixed);
    within(bounded.collect(), domain)
}

/// Whether some of `points` of a variable get their values from a boundary.
pub fn is_crossed(variable: &Variable, points: Bounds, domain: Point) -> bool {
    variable.axes.iter().any(|axis| {
        variable.boundaries[axis] != Boundary::Fixed
            && (points.lo[axis] < 0 || points.hi[axis] > domain[axis])
    })
}

fn within(axes: Axes, domain: Point) -> Bounds {
    let narrow = |bounds: Bounds, axis| bounds.with_range(axis, 0..domain[axis]);
    axes.iter().fold(Bounds::EVERYWHERE, narrow)
}

/// A temp of a variable, with its boundaries.
pub fn extend<'a>(
    rewriter: &Rewriter<'a>,
    at: Builder<'a>,
    temp: Value<'a>,
    variable: &Variable,
    domain: Point,
) -> Value<'a> {
    // Along an axis of one point, every boundary gives that point.
    let with = |boundary| -> Axes {
        let axes = variable.axes_with(boundary).iter();
        axes.filter(|&axis| domain[axis] > 1).collect()
    };
    let (wrapped, mirrored) = (with(Boundary::Periodic), with(Boundary::ZeroGradient));
    let has_walls =
        |&axis: &usize| variable.boundaries[axis] != Boundary::Fixed && !wrapped.contains(axis);
    let walled = variable.axes.iter().filter(has_walls).collect();
    let kinds = [(wrapped, true), (walled, false)].into_iter();
    (kinds.filter(|kind| kind.0.rank() > 0)).fold(temp, |temp, (axes, is_periodic)| {
        let apply = periodic::extend(rewriter, at, temp, (axes, domain), is_periodic);
        let kind = at.context().integers(&[is_periodic.into()]);
        rewriter.set_attribute(**apply, EXTENSION, kind);
        if !is_periodic {
            mirror(rewriter, apply, mirrored, domain);
        }
        apply.result(0)
    })
}

/// Makes an extension that reads the nearest point read the mirror image instead, along `axes`.
fn mirror<'a>(rewriter: &Rewriter<'a>, extension: Apply<'a>, axes: Axes, domain: Point) {
    let indices = extension.descendants().into_iter().filter_map(Index::of);
    for index in indices.filter(|index| axes.contains(index.axis())) {
        let (at, axis) = (rewriter.before(*index), index.axis());
        let (own, period) = (at.coordinate(axis, [0; 3]), 2 * domain[axis]);
        let reflected = |x, sum| at.compute("arith.subi", &[at.index(sum), x]);
        // The image in the lower wall is never negative, and repeats itself after two domains.
        let upper = at.compute("arith.maxsi", &[own, reflected(own, -1)]);
        let phase = at.compute("arith.remui", &[upper, at.index(period)]);
        let image = at.compute("arith.minsi", &[phase, reflected(phase, period - 1)]);
        rewriter.replace(*index, &[image]);
    }
    let numbers = axes.iter().map(|axis| axis as i64).collect_vec();
    let numbers = extension.context().integers(&numbers);
    rewriter.set_attribute(**extension, MIRRORED, numbers);
}

/// Drops the extensions that nothing reads beyond the domain, and lets the readers of a field
/// between walls choose among their neighbours.
pub fn settle(module: &mut Module) -> Result<()> {
    let is_marked = |op: Op| op.attribute(EXTENSION).is_some();
    if module.functions()[0]
        .body()
        .ops()
        .into_iter()
        .any(is_marked)
    {
        module.edit_functions(settle_all)?;
    }
    Ok(())
}

fn settle_all<'a>(function: Function<'a>, rewriter: &Rewriter<'a>) -> Result<()> {
    let (inferred, domain) = (InferredBounds::of(function), domain(function));
    for apply in function.body().ops().into_iter().filter_map(Apply::of) {
        let Some(kind) = apply.attribute(EXTENSION) else {
            continue;
        };
        rewriter.set_attribute(**apply, EXTENSION, None);
        let Position::Computed { absolute, .. } = apply.references()[0].1.position else {
            unreachable!("an extension computes its position");
        };
        let mirrored = apply
            .attribute(MIRRORED)
            .and_then(|axes| axes.as_integers());
        let mirrored: Axes = mirrored.into_iter().flatten().map(|n| n as usize).collect();
        rewriter.set_attribute(**apply, MIRRORED, None);
        let (bare, extended, inside) =
            (apply.operand(0), apply.result(0), within(absolute, domain));
        if inferred
            .needed(extended)
            .is_none_or(|needed| inside.includes(needed))
        {
            forward(rewriter, extended, bare);
        } else if kind.as_integers() == Some(vec![0]) {
            let readers = extended.users().into_iter().filter_map(Stage::of);
            let readers = readers.unique();
            for (reader, points) in readers.filter_map(|each| Some((each, inferred.stage(each)?))) {
                let walls = Walls {
                    inside,
                    mirrored,
                    points,
                };
                walls.replace_reads(rewriter, reader, [bare, extended]);
            }
        }
    }
    Ok(())
}

/// Redirects the reads from `points` that would leave the box `inside`.
#[derive(Clone, Copy)]
struct Walls {
    inside: Bounds,
    /// The axes along which such a read takes the mirror image, and not the nearest point.
    mirrored: Axes,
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
        let (points, inside) = (self.points.range(axis), self.inside.range(axis));
        [
            points.start..points.end.min(inside.start - distance),
            points.start.max(inside.end - distance)..points.end,
        ]
    }

    /// The coordinate inside that stands for any coordinate along an axis.
    fn image(self, axis: usize, coordinate: i64) -> i64 {
        let size = self.inside.hi[axis];
        if !self.mirrored.contains(axis) {
            return coordinate.clamp(0, size - 1);
        }
        let phase = coordinate.rem_euclid(2 * size);
        phase.min(2 * size - 1 - phase)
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
