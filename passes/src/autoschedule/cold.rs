//! Finds the code that runs on too few points for its speed to matter, and that is long enough to slow
//! the compiler. The formulas at the edges and corners of a cubed sphere are such code.

use halocline_dialects::{
    ir::{
        Op,
        ops::{arith, stencil},
    },
    schedule::STRIP_OF,
    stencil::{Apply, Stage},
};
use itertools::Itertools;

use crate::transform::{fast_math, split::strips::is_marginal};

/// The operations whose expansion is long, each with the most of them that a cold stage expands.
const LONG: [(&str, usize); 2] = [(arith::DIVF, 32), (stencil::MATH, 3)];

/// The strict divisions and maths routines of a stage that are better called than expanded. There are
/// none unless it is a boundary strip, or as thin as one.
pub(crate) fn cold_operations(stage: Stage<'_>) -> Vec<Op<'_>> {
    let is_thin = |(apply, bounds)| is_marginal(apply, bounds);
    let is_cold = stage.schedule().has(STRIP_OF)
        || Apply::of(*stage).zip(stage.bounds()).is_some_and(is_thin);
    let too_many = |(name, most)| {
        let ops = stage.descendants().into_iter();
        let own = ops.filter(|&op| op.is(name) && !fast_math::is_relaxed(op));
        Some(own.collect_vec()).filter(|own| own.len() > most)
    };
    let kinds = LONG.into_iter().filter(|_| is_cold);
    kinds.filter_map(too_many).concat()
}
