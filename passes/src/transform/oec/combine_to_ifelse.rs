//! Turns a combine and the applies on its sides into one apply that branches on the position.
//!
//! ```text
//! combine 2 at 8 lower = apply { A }, upper = apply { B }   ⇒   apply { if k < 8 { A } else { B } }
//! ```

use std::collections::HashSet;

use halocline_core::{
    diagnostic::Result,
    geometry::{Bounds, Region},
};
use halocline_dialects::{
    ir::{
        Comparison, Module, Op, OrDecline, Outcome, Pattern, Rewriter, Value, ops::stencil, require,
    },
    schedule::NAME,
    stencil::{Apply, Combine, Grid, is_stage_or_boundary},
};
use itertools::Itertools;

use crate::{
    analysis::{Fill, pieces},
    manager::{Options, Pass},
    transform::splice::{Produced, StageBody, movable_producer},
};

pub const PASS: Pass = Pass::new(
    "stencil-combine-to-ifelse",
    "Turns combines into applies that branch on the point, which can then be inlined",
    run,
)
.with_options(&[("internal-only", "leave combines that lead only to stores")]);

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let internal_only = options.flag("internal-only")?;
    // Both sets are computed once, to avoid quadratic time on a chain of combines. They stay
    // conservative: the pattern creates no combines, and can only remove paths to stores.
    let internal = all_leading_to(module, needs_values);
    let once_stored = all_leading_to(module, sees_gaps);
    module.rewrite(&[Pattern::new(stencil::COMBINE, move |op, rewriter| {
        require(
            !internal_only || internal.contains(&op.identity()),
            "it leads only to stores",
        )?;
        let stored = once_stored.contains(&op.identity()) && leads_to(op, sees_gaps);
        branch(op, stored, rewriter)
    })])
}

fn needs_values(user: Op) -> bool {
    is_stage_or_boundary(user) || user.is(stencil::BUFFER)
}

/// Whether `user` distinguishes an empty point from a zero, as a store does. Stages and boundaries
/// read an empty point as zero.
fn sees_gaps(user: Op) -> bool {
    !is_stage_or_boundary(user) && !passes_on(user)
}

/// The identities of the combines and buffers for which [`leads_to`] holds.
fn all_leading_to(module: &Module, kind: fn(Op) -> bool) -> HashSet<usize> {
    let (mut pending, mut found) = (module.root().descendants(), HashSet::new());
    pending.retain(|&op| kind(op));
    while let Some(op) = pending.pop() {
        let producers = op.operands().into_iter().filter_map(Value::producer);
        pending.extend(producers.filter(|&each| passes_on(each) && found.insert(each.identity())));
    }
    found
}

/// Whether a result of `combine` reaches an operation for which `kind` is true, through any
/// combines and buffers.
fn leads_to(combine: Op, kind: fn(Op) -> bool) -> bool {
    let (mut pending, mut seen) = (vec![combine], HashSet::new());
    while let Some(op) = pending.pop() {
        let users = op.results().into_iter().flat_map(Value::users);
        for user in users.filter(|&user| seen.insert(user)) {
            if kind(user) {
                return true;
            }
            pending.extend(passes_on(user).then_some(user));
        }
    }
    false
}

fn passes_on(op: Op) -> bool {
    op.is(stencil::COMBINE) || op.is(stencil::BUFFER)
}

/// The producer of `temp`, if its body should be inlined into the branch.
///
/// A producer with other users is read instead, or a chain of partial updates would double in size
/// at each link. The exception is when the combine is `stored` and `temp` has empty points, which a
/// read would turn into zeros. A pinned producer is never inlined.
fn absorbed<'a>(combine: Combine<'a>, temp: Value<'a>, stored: bool) -> Option<Apply<'a>> {
    let apply = movable_producer(temp).filter(|apply| !apply.schedule().is_pinned())?;
    let on_side = |side: usize| {
        combine
            .sides()
            .iter()
            .any(|sides| sides[side].and_then(Apply::defining) == Some(apply))
    };
    let users = apply
        .results()
        .into_iter()
        .flat_map(Value::users)
        .collect_vec();
    let private = users.iter().all(|&user| user == *combine) && !(on_side(0) && on_side(1));
    (private || stored && Fill::of_temp(temp) != Fill::Full).then_some(apply)
}

/// Whether `temp` has a value at every point of `half`.
fn is_full(temp: Value, half: Bounds) -> bool {
    let parts = pieces(temp, half);
    let covered = parts.iter().map(|&(_, part)| part).collect();
    parts
        .iter()
        .all(|&(source, _)| Fill::of_temp(source) == Fill::Full)
        && Region::from(half).without(&covered).is_empty()
}

fn branch<'a>(op: Op<'a>, stored: bool, rewriter: &Rewriter<'a>) -> Outcome {
    let combine = Combine::of(op).or_decline("not a combine")?;
    let (sides, grids) = (
        combine.sides(),
        op.results().into_iter().map(Value::grid).collect_vec(),
    );
    require(
        grids.iter().all(|grid| grid.data.is_empty()),
        "an apply has no data dimensions",
    )?;
    require(
        grids
            .iter()
            .map(|grid| (grid.axes, grid.bounds))
            .all_equal(),
        "its results differ in shape",
    )?;
    for (temp, half) in sides
        .iter()
        .flat_map(|sides| sides.iter().zip(combine.halves()))
    {
        let usable =
            |temp| !stored || absorbed(combine, temp, stored).is_some() || is_full(temp, half);
        require(
            temp.is_none_or(usable),
            "a side has empty points that a read would fill",
        )?;
    }

    let (apply, builder) = rewriter
        .before(op)
        .apply(&grids.iter().map(|grid| grid.ty()).collect_vec());
    let mut producers = sides
        .iter()
        .flatten()
        .filter_map(|side| (*side)?.producer());
    apply.schedule().set(
        rewriter,
        NAME,
        producers.find_map(|op| op.schedule().get(NAME)),
    );
    let mut splicer = StageBody::splicer(rewriter, *apply, op);
    let (position, split) = (
        builder.coordinate(combine.axis(), [0; 3]),
        builder.index(combine.split()),
    );
    let below = match grids[0].bounds {
        Some(bounds) if bounds.lo[combine.axis()].min(combine.split()) >= 0 => {
            builder.unsigned_less(position, split)
        }
        _ => builder.compare(Comparison::Lt, position, split),
    };
    let types = grids
        .iter()
        .map(|grid| grid.element.into_result())
        .collect_vec();
    let (choice, branches) = builder.scf_if(below, &types);
    for (side, inner) in branches.into_iter().enumerate() {
        let yielded: Result<Vec<Value>> = splicer.within(inner, |splicer| {
            let value_of = |(sides, grid): (&[Option<Value<'a>>; 2], &Grid<'a>)| {
                let produced = match sides[side].map(|temp| (temp, absorbed(combine, temp, stored)))
                {
                    Some((temp, Some(producer))) => {
                        splicer.evaluate(producer, &producer.returned()[temp.position()], [0; 3])?
                            [0]
                    }
                    Some((temp, None)) => inner
                        .access(splicer.destination.parameter(temp), [0; 3])
                        .into(),
                    None => Produced::nothing(inner, grid.element),
                };
                let seen = if stored {
                    produced
                } else {
                    produced.value.into()
                };
                Ok(seen.wrap(inner))
            };
            sides.iter().zip(&grids).map(value_of).collect()
        });
        inner.scf_yield(&yielded?);
    }
    builder.stencil_return(&choice.results(), [1; 3]);
    rewriter.replace(op, &apply.results());
    Ok(())
}
