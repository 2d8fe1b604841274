//! Store-to-load forwarding and dead-store elimination within one level of a sweep.
//!
//! ```text
//! write %a to %s[0]; %b = %s[0] + 1; write %b to %s[0]   ⇒   %b = %a + 1; write %b to %s[0]
//! ```

use std::collections::HashMap;

use halocline_core::{diagnostic::Result, geometry::Point};
use halocline_dialects::{
    ir::{Block, Module, Op, Rewriter, Value, ops::scf},
    stencil::{Levels, Reference, Stage, Sweep},
};

use crate::manager::{Options, Pass};

pub const PASS: Pass = Pass::new(
    "stencil-forward-states",
    "Replaces reads of a sweep's states by what the same level wrote, and drops writes that it repeats",
    run,
);

/// A map from elements, identified by their state and offset, to a `T`.
type Elements<'a, T> = HashMap<Value<'a>, HashMap<Point, T>>;

fn run(module: &mut Module, _: &Options) -> Result<()> {
    module.edit(|root, rewriter| {
        let stages = Stage::all_in(root).into_iter();
        let sweeps = stages.filter_map(|stage| Sweep::of(*stage));
        // Skip the `outs` form, in which two states may alias the same field.
        for sweep in sweeps.filter(|sweep| !sweep.writes_fields()) {
            for phase in sweep.levels().into_iter().flat_map(Levels::phases) {
                forward(rewriter, phase, &mut Elements::new());
            }
        }
        Ok(())
    })
}

/// Forwards writes to reads in `block`, and erases dead writes. `known` holds the values of
/// elements on entry, and is updated. Returns the accesses that the enclosing block must account
/// for.
fn forward<'a>(
    rewriter: &Rewriter<'a>,
    block: Block<'a>,
    known: &mut Elements<'a, Value<'a>>,
) -> Vec<Reference<'a>> {
    // The writes in this block that nothing may have read yet.
    let (mut unread, mut remaining) = (Elements::<Op>::new(), Vec::new());
    for op in block.ops() {
        let Some(reference) = Reference::of(op) else {
            for inner in forward_inside(rewriter, op, known) {
                match inner.written {
                    Some(_) => forget(known, &inner),
                    None => forget(&mut unread, &inner),
                }
                remaining.push(inner);
            }
            continue;
        };
        let (state, offset) = (reference.grid, element(&reference));
        let value = offset.and_then(|offset| known.get(&state)?.get(&offset).copied());
        match (reference.written, offset, value) {
            (None, _, Some(value)) => {
                rewriter.replace(op, &[value]);
                continue;
            }
            (None, ..) => forget(&mut unread, &reference),
            (Some(_), None, _) => forget(known, &reference),
            (Some(value), Some(offset), _) => {
                known.entry(state).or_default().insert(offset, value);
                if let Some(repeated) = unread.entry(state).or_default().insert(offset, op) {
                    rewriter.erase(repeated);
                }
            }
        }
        remaining.push(reference);
    }
    remaining
}

/// Forwards writes to reads in the regions of `op`. If `op` is a loop, the elements that it writes
/// are unknown on entry, because an earlier iteration may have changed them.
fn forward_inside<'a>(
    rewriter: &Rewriter<'a>,
    op: Op<'a>,
    known: &mut Elements<'a, Value<'a>>,
) -> Vec<Reference<'a>> {
    if op.region_count() == 0 {
        return Vec::new();
    }
    let references = op.descendants().into_iter().filter_map(Reference::of);
    let mut relevant = Elements::new();
    for reference in references.collect::<Vec<_>>() {
        if reference.written.is_some() && !op.is(scf::IF) {
            forget(known, &reference);
        }
        relevant.insert(reference.grid, HashMap::new());
    }
    for (state, values) in &mut relevant {
        values.extend(known.get(state).into_iter().flatten());
    }
    let blocks = op.blocks().into_iter();
    blocks
        .flat_map(|block| forward(rewriter, block, &mut relevant.clone()))
        .collect()
}

/// The offset of the element that an access reads or writes, if it is constant and the access has
/// no data indices.
fn element(reference: &Reference) -> Option<Point> {
    reference.offset().filter(|_| reference.data.is_empty())
}

/// Removes from `elements` every entry that `reference` may access.
fn forget<'a, T>(elements: &mut Elements<'a, T>, reference: &Reference<'a>) {
    match (elements.get_mut(&reference.grid), element(reference)) {
        (Some(own), Some(offset)) => drop(own.remove(&offset)),
        (Some(own), None) => own.clear(),
        (None, _) => {}
    }
}
