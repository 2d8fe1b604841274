//! Finds the operations that use the results of a stage.

use std::collections::HashSet;

use halocline_dialects::{
    ir::{Op, Use, Value, ops::stencil},
    stencil::Stage,
};

/// The uses of a stage's results, looking through `stencil.combine` and `stencil.buffer`.
pub fn consumers(stage: Stage<'_>) -> Vec<Use<'_>> {
    op_consumers(*stage)
}

/// The uses of the results of any operation, such as a boundary, looking through `stencil.combine`
/// and `stencil.buffer`.
pub fn op_consumers(op: Op<'_>) -> Vec<Use<'_>> {
    let (mut pending, mut seen, mut found) = (vec![op], HashSet::new(), Vec::new());
    while let Some(op) = pending.pop() {
        for each in op.results().into_iter().flat_map(Value::uses) {
            if !each.user.is(stencil::COMBINE) && !each.user.is(stencil::BUFFER) {
                found.push(each);
            } else if seen.insert(each.user) {
                pending.push(each.user);
            }
        }
    }
    found
}
