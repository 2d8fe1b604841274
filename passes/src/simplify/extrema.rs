//! Rewrites a minimum or maximum as a comparison and a select, where the order of -0 and +0 cannot
//! matter.
//!
//! ```text
//! max(%x, 1e-8)   ⇒   select (%x > 1e-8 or unordered), %x, 1e-8
//! ```
//!
//! No target has an `f64` instruction that propagates NaN and orders -0 below +0. An H100 needs
//! five instructions to emulate one, but only three for the select.

use halocline_dialects::ir::{Builder, Value, ops::arith};

use super::{
    operator::Operator,
    range::{Outcomes, Range},
};

/// Builds `operator`, which is `Min` or `Max`, as a select. `None` if, given the operands' ranges,
/// a select might return the wrong zero.
pub fn as_select<'a>(
    at: Builder<'a>,
    operator: Operator,
    operands: [(Value<'a>, Range); 2],
    is_fast: bool,
) -> Option<Value<'a>> {
    let wins = match operator {
        Operator::Max => Outcomes::GREATER,
        _ => Outcomes::LESS,
    };
    // The select returns `y` on a tie, which is wrong only if the operands are -0 and +0 and `x` is
    // the one that should win.
    let is_exact = |[(_, x), (_, y)]: &[(Value, Range); 2]| {
        let (lower, upper) = if operator == Operator::Max {
            (y, x)
        } else {
            (x, y)
        };
        is_fast || !(lower.may_be_minus_zero && upper.contains_zero())
    };
    let orders = [operands, [operands[1], operands[0]]];
    let [(x, x_range), (y, y_range)] = orders.into_iter().find(is_exact)?;
    let test = |outcomes: Outcomes, a, b| at.predicate(arith::CMPF, outcomes.predicate(), a, b);
    let takes_x = match (x_range.may_be_nan, y_range.may_be_nan) {
        (false, _) => test(wins, x, y),
        (true, false) => test(wins | Outcomes::UNORDERED, x, y),
        (true, true) => {
            let tests = [test(wins, x, y), test(Outcomes::UNORDERED, x, x)];
            at.compute(arith::ORI, &tests)
        }
    };
    Some(at.select(takes_x, x, y))
}
