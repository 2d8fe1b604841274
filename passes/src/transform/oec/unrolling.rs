//! Unrolls an apply, so that one execution of its body computes a tile of points, which can share
//! reads and values.
//!
//! ```text
//! return f(%a[0, 0])   ⇒   return f(%a[0, 0]), f(%a[0, 1]) unroll <[1, 2]>
//! ```
//!
//! The bounds need not be a multiple of the tile: lanes past them are dropped in the lowering.

use std::array;

use halocline_core::{
    diagnostic::Result,
    geometry::{Axes, Point},
};
use halocline_dialects::{
    ir::{Module, Op, OrDecline, Outcome, Pattern, Rewriter, ops::stencil, require},
    schedule::TILE,
    stencil::{Apply, Stage},
};
use itertools::Itertools;

use crate::{
    analysis::tiling::{MAX_LANES, Tiling},
    manager::{Options, Pass},
    transform::splice::{StageBody, apply_like},
};

pub const PASS: Pass = Pass::new(
    "stencil-unrolling",
    "Unrolls applies: by the factor given, else by their `stencil.tile`, else by 2 along j",
    run,
)
.with_options(&[
    (
        "unroll-factor",
        "points in a tile; a list such as 2,4,1 gives the last dimensions one each",
    ),
    (
        "unroll-index",
        "the dimension that a single factor is for: 0, 1 (the default) or 2",
    ),
    (
        "scheduled",
        "unroll only applies that have a `stencil.tile`",
    ),
]);

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let (factors, axis) = (
        options.integers("unroll-factor")?,
        options.value::<usize>("unroll-index")?,
    );
    let (asked, scheduled) = (
        factors.is_some() || axis.is_some(),
        options.flag("scheduled")?,
    );
    let (factors, axis) = (factors.unwrap_or(vec![2]), axis.unwrap_or(1));
    if factors.len() > 3
        || !factors
            .iter()
            .all(|factor| (1..=MAX_LANES).contains(factor))
    {
        return Err(options.refuse(
            "unroll-factor",
            &format!("up to 3 numbers from 1 to {MAX_LANES}"),
        ));
    }
    if axis > 2 {
        return Err(options.refuse("unroll-index", "0, 1 or 2"));
    }
    module.edit(|root, rewriter| {
        for apply in Stage::all_in(root)
            .into_iter()
            .filter_map(|stage| Apply::of(*stage))
        {
            if asked || !scheduled && !apply.schedule().has(TILE) {
                let factors = factors_along(apply.axes(), &factors, axis);
                let tile: Point = array::from_fn(|axis| apply.tile()[axis] * factors[axis]);
                apply.schedule().set(rewriter, TILE, tile);
            }
        }
        Ok(())
    })?;
    module.rewrite(&[Pattern::new(stencil::APPLY, unroll)])
}

fn factors_along(axes: Axes, factors: &[i64], axis: usize) -> Point {
    let mut point = [1; 3];
    match factors {
        &[factor] => point[axis] = factor,
        // As in xDSL, the last factor of a list applies to the last dimension.
        _ => axes
            .iter()
            .rev()
            .zip(factors.iter().rev())
            .for_each(|(axis, &factor)| point[axis] = factor),
    }
    point
}

fn unroll<'a>(op: Op<'a>, rewriter: &Rewriter<'a>) -> Outcome {
    let apply = Apply::of(op).or_decline("not an apply")?;
    require(op.schedule().has(TILE), "no tile is asked for")?;
    let tile = Tiling::of(apply)?.tile;
    op.schedule().remove(rewriter, TILE);
    if tile != apply.tile() {
        let outputs = (0..apply.outputs().len()).collect_vec();
        let unrolled = apply_like(rewriter, apply, &outputs);
        StageBody::splicer(rewriter, *unrolled, op).return_outputs(apply, &outputs, tile)?;
        rewriter.replace(op, &unrolled.results());
    }
    Ok(())
}
