//! Constant folding of the integer arithmetic in loop bounds and launch sizes.

use std::collections::HashMap;

use halocline_core::element::Scalar;
use halocline_dialects::ir::{Op, Value};

use super::capture::in_order;

/// Folds an integer `arith` operation, if `known` gives all its operands. An `i1` is 0 or 1.
pub fn fold_integer<'a>(op: Op<'a>, known: impl FnMut(Value<'a>) -> Option<i64>) -> Option<i64> {
    let name = op.name().strip_prefix("arith.")?;
    let scalar = op.results().first()?.ty().as_scalar();
    let scalar = scalar.filter(|scalar| !scalar.is_float())?;
    let operands: Option<Vec<i64>> = op.operands().into_iter().map(known).collect();
    let bits = || Some(op.operand(0).ty().as_scalar()?.bits());
    let signed = |value: i64| bits().map(|bits| value << (64 - bits) >> (64 - bits));
    let unsigned = |value: i64| bits().map(|bits| value as u64 & u64::MAX >> (64 - bits));
    let folded = match (name, &operands?[..]) {
        ("constant", []) => op.attribute("value")?.as_integer()?,
        ("index_cast" | "extsi" | "trunci", &[a]) => signed(a)?,
        ("index_castui" | "extui", &[a]) => unsigned(a)? as i64,
        ("select", &[condition, a, b]) => [b, a][usize::from(condition != 0)],
        ("cmpi", &[a, b]) => {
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
        ("divui", &[a, b]) => unsigned(a)?.checked_div(unsigned(b)?)? as i64,
        ("remui", &[a, b]) => unsigned(a)?.checked_rem(unsigned(b)?)? as i64,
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
        "addi" => a.wrapping_add(b),
        "subi" => a.wrapping_sub(b),
        "muli" => a.wrapping_mul(b),
        "divsi" => a.checked_div(b)?,
        "remsi" => a.checked_rem(b)?,
        "floordivsi" => a.checked_div(b)? - i64::from(inexact()? && (a < 0) != (b < 0)),
        "ceildivsi" => a.checked_div(b)? + i64::from(inexact()? && (a < 0) == (b < 0)),
        "minsi" => a.min(b),
        "maxsi" => a.max(b),
        "andi" => a & b,
        "ori" => a | b,
        "xori" => a ^ b,
        _ => return None,
    })
}

/// The value of an integer that is computed from constants alone.
pub(crate) fn constant_integer(value: Value) -> Option<i64> {
    let mut known = HashMap::new();
    for op in in_order(vec![value], |op| op.name().starts_with("arith.")) {
        let folded = fold_integer(op, |operand| known.get(&operand).copied())?;
        known.insert(op.result(0), folded);
    }
    known.get(&value).copied()
}
