//! Constant folding: integers exactly, and all other numbers in f64.

use std::{cmp::Ordering, ops};

use halocline_core::diagnostic::{Diagnostic, Place, Result};
use halocline_dialects::{ir::Comparison, math};
use itertools::Itertools;

use super::{Checker, types::Typed};
use crate::frontend::{
    language::syntax::{Expr, Name},
    program::{ExprKind, Number, Operation, raise},
};

/// The largest size, offset or coordinate. Sums of many of them stay far from overflow.
const MAX_COORDINATE: i64 = 1 << 30;

impl<'f> Checker<'f> {
    /// Checks the value of a `const`, which may read no variable or coordinate, and records its
    /// [`Slope`](super::range::Slope).
    pub(super) fn constant(&mut self, name: Name, expr: &'f Expr) -> Result<Typed> {
        let value = self.expression(expr)?;
        let parts = value.expr.parts();
        let varies = |kind: &ExprKind| matches!(kind, ExprKind::Read(_) | ExprKind::Coordinate(_));
        if parts.iter().any(|part| varies(&part.kind)) {
            return Err(Diagnostic::at(expr.place, "expected a constant"));
        }
        let (Place { line, column }, slope) = (name.place, self.slope(expr));
        self.slopes.insert((line, column), slope);
        Ok(value)
    }

    pub(super) fn whole_number(&mut self, expr: &'f Expr) -> Result<i64> {
        let value = self.expression(expr)?.number()?;
        match value.expr.as_whole().filter(|_| !value.ty.is_float()) {
            Some(whole) => coordinate(whole, expr.place),
            None if value.as_literal().is_some() => {
                let error = Diagnostic::at(expr.place, "expected a whole number");
                Err(error.note("`//` divides whole numbers"))
            }
            None => Err(Diagnostic::at(
                expr.place,
                "expected a constant whole number",
            )),
        }
    }
}

/// Refuses a size, offset or coordinate whose magnitude exceeds [`MAX_COORDINATE`].
pub fn coordinate(value: i64, place: Place) -> Result<i64> {
    match (-MAX_COORDINATE..=MAX_COORDINATE).contains(&value) {
        true => Ok(value),
        false => Err(Diagnostic::at(place, format!("{value} is too large here"))),
    }
}

/// Constant-folds an operation on literals.
pub fn fold(operation: Operation, operands: &[Number], place: Place) -> Typed {
    let whole = |number: &Number| match *number {
        Number::Whole(value) => Some(i128::from(value)),
        Number::Real(_) => None,
    };
    let wholes: Option<Vec<_>> = operands.iter().map(whole).collect();
    let reals = operands.iter().map(|number| number.real()).collect_vec();
    let truth = |value| Typed::truth(value, place);
    let (x, y) = (reals[0], reals[reals.len().min(2) - 1]);
    let real = match operation {
        Operation::Compare(comparison) => {
            let order = wholes.map_or(x.partial_cmp(&y), |w| w[0].partial_cmp(&w[1]));
            return truth(holds(comparison, order));
        }
        Operation::Not => return truth(x == 0.0),
        Operation::And => return truth(x != 0.0 && y != 0.0),
        Operation::Or => return truth(x != 0.0 || y != 0.0),
        Operation::IsNan => return truth(x.is_nan()),
        Operation::IsInf => return truth(x.is_infinite()),
        Operation::IsFinite => return truth(x.is_finite()),
        Operation::Add => x + y,
        Operation::Subtract => x - y,
        Operation::Multiply => x * y,
        Operation::Divide => x / y,
        Operation::FloorDivide => (x / y).floor(),
        Operation::Modulo => math::Function::Mod.evaluate(&math::Native, &reals),
        Operation::Negate => -x,
        Operation::Raise(exponent) => raise(x, exponent, 1.0, ops::Mul::mul),
        Operation::Min | Operation::Max if x.is_nan() || y.is_nan() => f64::NAN,
        Operation::Min => std::cmp::min_by(x, y, f64::total_cmp),
        Operation::Max => std::cmp::max_by(x, y, f64::total_cmp),
        Operation::Abs => x.abs(),
        Operation::Sqrt => x.sqrt(),
        Operation::Floor => x.floor(),
        Operation::Ceil => x.ceil(),
        Operation::Trunc => x.trunc(),
        Operation::Round => x.round_ties_even(),
        Operation::RoundAway => x.round(),
        Operation::CopySign => x.copysign(y),
        Operation::Fma => x.mul_add(y, reals[2]),
        Operation::Routine(function) => function.evaluate(&math::Native, &reals),
    };
    // An integer result that overflows 64 bits becomes a float.
    let whole = wholes.and_then(|wholes| fold_whole(operation, &wholes)?.try_into().ok());
    let number = whole.map_or(Number::Real(real), Number::Whole);
    Typed::literal(number, place)
}

fn fold_whole(operation: Operation, operands: &[i128]) -> Option<i128> {
    let floor = |x: i128, y: i128| x / y - i128::from(x % y != 0 && (x < 0) != (y < 0));
    Some(match (operation, operands) {
        (Operation::Add, &[x, y]) => x + y,
        (Operation::Subtract, &[x, y]) => x - y,
        (Operation::Multiply, &[x, y]) => x * y,
        (Operation::FloorDivide | Operation::Modulo, &[_, 0]) => 0,
        (Operation::FloorDivide, &[x, y]) => floor(x, y),
        (Operation::Modulo, &[x, y]) => x - y * floor(x, y),
        (Operation::Negate, &[x]) => -x,
        (Operation::Raise(exponent), &[x]) => x.checked_pow(exponent)?,
        (Operation::Min, &[x, y]) => x.min(y),
        (Operation::Max, &[x, y]) => x.max(y),
        (Operation::Abs, &[x]) => x.abs(),
        _ => return None,
    })
}

fn holds(comparison: Comparison, order: Option<Ordering>) -> bool {
    match comparison {
        Comparison::Eq => order.is_some_and(Ordering::is_eq),
        Comparison::Ne => order.is_none_or(Ordering::is_ne),
        Comparison::Lt => order.is_some_and(Ordering::is_lt),
        Comparison::Le => order.is_some_and(Ordering::is_le),
        Comparison::Gt => order.is_some_and(Ordering::is_gt),
        Comparison::Ge => order.is_some_and(Ordering::is_ge),
    }
}
