//! Splits an unrolled apply into whole tiles and one last tile whose surplus lanes are empty.
//!
//! ```text
//! apply on 0..61, unroll 4   ⇒   combine at 60 of apply on 0..60, and apply on 60..61
//! ```
//!
//! The lowering can handle partial tiles without this pass, which gives them kernels of their own.

use halocline_core::{
    diagnostic::Result,
    geometry::{Bounds, Point, step},
};
use halocline_dialects::{
    ir::{Module, Op, OrDecline, Outcome, Pattern, Rewriter, Value, ops::stencil, require},
    stencil::{Apply, Combine},
};
use itertools::Itertools;

use crate::{
    analysis::{Fill, InferredBounds},
    manager::{Options, Pass},
    transform::{
        shape_inference::check_shapes,
        splice::{Produced, StageBody},
    },
};

pub const PASS: Pass = Pass::new(
    "stencil-peel-odd-iterations",
    "Moves the remainder of each unrolled apply into an apply of its own",
    run,
);

fn run(module: &mut Module, _: &Options) -> Result<()> {
    module
        .functions()
        .into_iter()
        .try_for_each(|function| check_shapes(&InferredBounds::of(function)))?;
    module.rewrite(&[
        Pattern::new(stencil::APPLY, peel),
        Pattern::new(stencil::COMBINE, join_remainders),
    ])
}

fn peel<'a>(op: Op<'a>, rewriter: &Rewriter<'a>) -> Outcome {
    let apply = Apply::of(op)
        .filter(|apply| !apply.writes_fields())
        .or_decline("it has no results")?;
    let bounds = apply.bounds().or_decline("nothing needs it")?;
    let axis = (0..3)
        .find(|&axis| has_surplus(apply, bounds, axis))
        .or_decline("its tiles are whole")?;
    let edge = bounds.hi[axis] - bounds.size()[axis] % apply.tile()[axis];
    let builder = rewriter.before(op);
    let part = |range| {
        tile_of(
            rewriter,
            op,
            &[(apply, bounds.with_range(axis, range))],
            axis,
        )
    };
    let whole = (edge > bounds.lo[axis])
        .then(|| part(bounds.lo[axis]..edge))
        .transpose()?;
    let rest = part(edge..bounds.hi[axis])?.results();
    let results = match whole {
        Some(whole) => {
            let sides = whole
                .results()
                .into_iter()
                .zip(rest)
                .map(|(lower, upper)| [Some(lower), Some(upper)]);
            builder.combine(axis, edge, &sides.collect_vec(), Some(bounds))
        }
        None => rest,
    };
    rewriter.replace(op, &results);
    Ok(())
}

/// Whether the last tile along `axis` has lanes with values beyond the bounds.
fn has_surplus(apply: Apply, bounds: Bounds, axis: usize) -> bool {
    let (size, tile) = (bounds.size()[axis], apply.tile()[axis]);
    let lanes = apply
        .returned()
        .into_iter()
        .flat_map(|values| apply.lanes().into_iter().zip(values));
    let surplus = lanes
        .filter(|(lane, _)| lane[axis] >= size)
        .map(|(_, value)| value)
        .collect_vec();
    size % tile != 0 && (size > tile || Fill::of(&surplus) != Fill::Empty)
}

/// Builds an apply before `place` that runs each apply in `parts` on its bounds. The bounds must be
/// consecutive along `axis` and, if there are several, fit in one tile together.
fn tile_of<'a>(
    rewriter: &Rewriter<'a>,
    place: Op<'a>,
    parts: &[(Apply<'a>, Bounds)],
    axis: usize,
) -> Result<Apply<'a>> {
    let (first, start) = parts[0];
    let hull = parts.iter().fold(start, |hull, part| hull.hull(part.1));
    let types = first
        .results()
        .into_iter()
        .map(|result| result.grid().with_bounds(hull).ty());
    let (joined, builder) = rewriter.before(place).apply(&types.collect_vec());
    let mut splicer = StageBody::splicer(rewriter, *joined, **first);
    let (lanes, mut values) = (first.lanes(), Vec::new());
    for (output, lane) in (0..first.results().len()).cartesian_product(&lanes) {
        let produced = match parts
            .iter()
            .find(|part| part.1.range(axis).contains(&(hull.lo[axis] + lane[axis])))
        {
            Some(&(apply, bounds)) => {
                let shift = bounds.lo[axis] - hull.lo[axis];
                let mut own: Point = *lane;
                own[axis] -= shift;
                let number = lanes.iter().position(|&each| each == own).unwrap_or(0);
                splicer.evaluate(
                    apply,
                    &apply.returned()[output][number..=number],
                    step(axis, shift),
                )?[0]
            }
            None => Produced::nothing(builder, first.result(output).grid().element),
        };
        values.push(produced.wrap(builder));
    }
    builder.stencil_return(&values, first.tile());
    Ok(joined)
}

/// The apply, with its bounds, whose results are exactly the operands of one side of a combine, in
/// order, and have no other use.
fn sole_apply<'a>(combine: Combine<'a>, side: usize) -> Option<(Apply<'a>, Bounds)> {
    let apply = Apply::of(sole_producer(combine, side)?)?;
    Some((apply, apply.bounds()?))
}

fn sole_producer<'a>(combine: Combine<'a>, side: usize) -> Option<Op<'a>> {
    let temps: Vec<Value> = combine
        .sides()
        .into_iter()
        .map(|sides| sides[side])
        .collect::<Option<_>>()?;
    let producer = temps[0].producer()?;
    (producer.results() == temps && temps.iter().all(|temp| temp.uses().len() == 1))
        .then_some(producer)
}

/// Merges a peeled remainder with the apply above it, if the two fit in one tile:
/// `combine(combine(whole, rest), next)` becomes `combine(whole, rest and next)`.
fn join_remainders<'a>(op: Op<'a>, rewriter: &Rewriter<'a>) -> Outcome {
    let outer = Combine::of(op).or_decline("not a combine")?;
    let axis = outer.axis();
    let inner = sole_producer(outer, 0)
        .and_then(Combine::of)
        .filter(|inner| inner.axis() == axis);
    let inner = inner.or_decline("its lower side is no peeled apply")?;
    let parts = sole_apply(inner, 1)
        .zip(sole_apply(outer, 1))
        .or_decline("its remainders are no applies")?;
    let ((rest, below), (next, above)) = parts;
    let adjacent = below.range(axis) == (inner.split()..outer.split())
        && above == below.with_range(axis, outer.split()..above.hi[axis]);
    let fit = rest.tile() == next.tile() && above.hi[axis] - below.lo[axis] <= rest.tile()[axis];
    let pure = [rest, next]
        .iter()
        .all(|apply| apply.inputs().iter().all(|input| !input.ty().is_field()));
    require(
        adjacent && fit && pure,
        "its remainders do not make one tile",
    )?;
    let joined = tile_of(rewriter, op, &[(rest, below), (next, above)], axis)?;
    let sides = inner
        .sides()
        .into_iter()
        .zip(joined.results())
        .map(|([lower, _], upper)| [lower, Some(upper)]);
    let results = rewriter.before(op).combine(
        axis,
        inner.split(),
        &sides.collect_vec(),
        op.result(0).grid().bounds,
    );
    for (old, new) in op.results().into_iter().zip(results) {
        rewriter.set_type(new, old.ty());
        rewriter.replace_uses(old, new);
    }
    rewriter.erase(op);
    Ok(())
}
