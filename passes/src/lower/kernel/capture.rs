//! The values that a kernel uses from outside.

use std::collections::{HashMap, HashSet};

use halocline_dialects::ir::{Builder, Op, Rewriter, Use, Value, ops::memref};
use itertools::Itertools;

/// The values that the regions of `op` use and do not define, in the order of their first uses.
pub(crate) fn captured(op: Op) -> Vec<Value> {
    let used = op.descendants().into_iter().flat_map(Op::operands).unique();
    used.filter(|value| !value.is_inside(op)).collect()
}

/// Replaces values according to `replacements`, but only in uses inside `op`.
pub(crate) fn redirect<'a>(
    op: Op<'a>,
    replacements: &HashMap<Value<'a>, Value<'a>>,
    rewriter: &Rewriter<'a>,
) {
    for user in op.descendants() {
        for (operand, old) in user.operands().iter().enumerate() {
            if let Some(&new) = replacements.get(old) {
                rewriter.replace_use(Use { user, operand }, new);
            }
        }
    }
}

/// Rematerialises at `entry` the constants, pure scalars and memref views that `kernel` captures,
/// so that its arguments are only buffers, parameters and loop counters.
pub(crate) fn sink_scalars<'a>(kernel: Op<'a>, entry: Builder<'a>, rewriter: &Rewriter<'a>) {
    let is_scalar = |op: Op| {
        op.is(memref::REINTERPRET_CAST)
            || op.is_pure() && !op.results().iter().any(|v| v.ty().is_memref())
    };
    let mut copies = HashMap::new();
    for op in in_order(captured(kernel), is_scalar) {
        copies.extend(op.results().into_iter().zip(entry.deep_copy(op).results()));
    }
    redirect(kernel, &copies, rewriter);
}

/// The backward slice of `values` in topological order, producers first. It stops at operations for
/// which `follow` is false.
pub(crate) fn in_order<'a>(values: Vec<Value<'a>>, follow: impl Fn(Op<'a>) -> bool) -> Vec<Op<'a>> {
    let unvisited = |values: Vec<Value<'a>>| {
        let producers = values.into_iter().rev().filter_map(Value::producer);
        producers.filter(|&op| follow(op)).map(|op| (op, false))
    };
    let (mut order, mut seen) = (Vec::new(), HashSet::new());
    let mut stack = unvisited(values).collect_vec();
    while let Some((op, has_inputs)) = stack.pop() {
        if has_inputs {
            order.push(op);
        } else if seen.insert(op) {
            stack.push((op, true));
            stack.extend(unvisited(op.captures()));
        }
    }
    order
}
