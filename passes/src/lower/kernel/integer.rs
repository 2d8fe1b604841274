//! Constant folding of the integer arithmetic in loop bounds and launch sizes.

use std::collections::HashMap;

use halocline_core::element::Scalar;
use halocline_dialects::ir::{Op, Value, ops::arith};

use super::capture::in_order;

/// Folds an integer `arith` operation, if `known` gives all its operands. An `i1` is 0 or 1.
pub fn fold_integer<'a>(op: Op<'a>, known: impl FnMut(Value<'a>) -> Option<i64>) -> Option<i64> {
    if op.dialect() != arith::DIALECT {
        return None;
    }
    let name = op.name();
    let scalar = op.results().first()?.ty().as_scalar();
    let scalar = scalar.filter(|scalar| !scalar.is_float())?;
    let operands: Option<Vec<i64>> = op.operands().into_iter().map(known).collect();
    let bits = || Some(op.operand(0).ty().as_scalar()?.bits());
    let signed = |value: i64| bits().map(|bits| value << (64 - bits) >> (64 - bits));
    let unsigned = |value: i64| bits().map(|bits| value as u64 & u64::MAX >> (64 - bits));
    let folded = match (name, &operands?[..]) {
        (arith::CONSTANT, []) => op.attribute("value")?.as_integer()?,
        (arith::INDEX_CAST | arith::EXTSI | arith::TRUNCI, &[a]) => signed(a)?,
        (arith::INDEX_CASTUI | arith::EXTUI, &[a]) => unsigned(a)? as i64,
        (arith::SELECT, &[condition, a, b]) => [b, a][usize::from(condition != 0)],
        (arith::CMPI, &[a, b]) => {
            let predicate = op.attribute("predicate")?.as_integer()?;
            let order = match predicate {
                ..=5 => signed(a)?.cmp(&signed(b)?),
                _ => unsigned(a)?.cmp(&unsigned(b)?),
            };
            i64::from(match predicate {
                0 => order.is_eq(),
                1 => order.is_ne(),
                2 | 6 => order.is_lt(),
                3 | 7 => order.is_le(),
                4 | 8 => order.is_gt(),
                _ => order.is_ge(),
            })
        }
        (arith::DIVUI, &[a, b]) => unsigned(a)?.checked_div(unsigned(b)?)? as i64,
        (arith::REMUI, &[a, b]) => unsigned(a)?.checked_rem(unsigned(b)?)? as i64,
        (_, &[a, b]) => signed_binary(name, signed(a)?, signed(b)?)?,
        _ => return None,
    };
    let unused = 64 - scalar.bits();
    Some(match scalar {
        Scalar::Bool => folded & 1,
        _ => folded << unused >> unused,
    })
}

fn signed_binary(name: &str, a: i64, b: i64) -> Option<i64> {
    let inexact = || a.checked_rem(b).map(|rest| rest != 0);
    Some(match name {
        arith::ADDI => a.wrapping_add(b),
        arith::SUBI => a.wrapping_sub(b),
        arith::MULI => a.wrapping_mul(b),
        arith::DIVSI => a.checked_div(b)?,
        arith::REMSI => a.checked_rem(b)?,
        arith::FLOORDIVSI => a.checked_div(b)? - i64::from(inexact()? && (a < 0) != (b < 0)),
        arith::CEILDIVSI => a.checked_div(b)? + i64::from(inexact()? && (a < 0) == (b < 0)),
        arith::MINSI => a.min(b),
        arith::MAXSI => a.max(b),
        arith::ANDI => a & b,
        arith::ORI => a | b,
        arith::XORI => a ^ b,
        _ => return None,
    })
}

/// The value of an integer that is computed from constants alone.
pub(crate) fn constant_integer(value: Value) -> Option<i64> {
    let mut known = HashMap::new();
    for op in in_order(vec![value], |op| op.dialect() == arith::DIALECT) {
        let folded = fold_integer(op, |operand| known.get(&operand).copied())?;
        known.insert(op.result(0), folded);
    }
    known.get(&value).copied()
}
