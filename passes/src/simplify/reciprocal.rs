//! Lets a division in a branch reuse the reciprocal that an enclosing block needs anyway, in fast
//! mode.
//!
//! ```text
//! %x = %a / %d; if %c { %b / %d }   ⇒   %r = 1 / %d; %x = %a * %r; if %c { %b * %r }
//! ```
//!
//! Divisions within one block are left to the e-graph, which may find a better form, such as
//! `(a + b) / d`.

use std::collections::HashSet;

use halocline_dialects::{
    ir::{Attribute, Block, Op, Rewriter, Value},
    stencil::Stage,
};
use indexmap::IndexMap;
use itertools::Itertools;

use super::{knowledge::number, operator::Operator};

/// Shares the reciprocals of a stage, and returns the number of divisions that this saves.
pub fn reuse_reciprocals<'a>(
    stage: Stage<'a>,
    rewriter: &Rewriter<'a>,
    flags: Attribute<'a>,
) -> usize {
    let divisions = stage.descendants().into_iter();
    let divisions = divisions
        .filter(|&op| Operator::of(op) == Some(Operator::Div) && number(op.operand(1)).is_none())
        .collect_vec();
    let direct: HashSet<_> = divisions
        .iter()
        .map(|op| (op.operand(1), op.block()))
        .collect();
    // Group each division under the outermost enclosing block that itself divides by the same
    // divisor.
    let mut groups = IndexMap::<(Value, Block), Vec<Op>>::new();
    for op in divisions {
        let around = op.ancestors().take_while(|&outer| outer != *stage);
        let homes = [op].into_iter().chain(around);
        let homes = homes.map(|each| (op.operand(1), each.block()));
        let home = homes.filter(|home| direct.contains(home)).last();
        groups
            .entry(home.expect("its own block is one"))
            .or_default()
            .push(op);
    }
    groups.retain(|&(_, home), group| group.iter().any(|op| op.block() != home));
    for (&(_, home), group) in &groups {
        // The divisor may be a quotient that an earlier group has replaced.
        let divisor = group[0].operand(1);
        let at = rewriter.before(group[0].ancestor_in(home).expect("it lies in its home"));
        let one = at.integer(1, divisor.ty().as_scalar().expect("it is a float"));
        let reciprocal = Operator::Div.build(at, &[one, divisor], Some(flags));
        for &op in group {
            let factors = [op.operand(0), reciprocal];
            let product = Operator::Mul.build(rewriter.before(op), &factors, Some(flags));
            rewriter.replace(op, &[product]);
        }
    }
    groups.values().map(|group| group.len() - 1).sum()
}
