//! Replaces a sweep's state by SSA values if it carries nothing from one point to another.

use std::cell::LazyCell;

use halocline_dialects::{
    ir::{Op, OrDecline, Outcome, Rewriter, Value, ops::scf, require},
    stencil::{Levels, Reference, Sweep},
};
use indexmap::IndexMap;
use itertools::Itertools;

/// Drops the states whose results are unused, and whose reads all see a write at their own point.
pub fn drop_point_local_states<'a>(op: Op<'a>, rewriter: &Rewriter<'a>) -> Outcome {
    let sweep = Sweep::of(op).or_decline("not a sweep")?;
    require(op.results().len() > 1, "it has no result to spare")?;
    let mut states = sweep.states();
    // Computed lazily, to avoid walking the body when no state is a candidate.
    let references = LazyCell::new(|| {
        let all = sweep.references().into_iter();
        all.map(|(op, reference)| (reference.grid, op))
            .into_group_map()
    });
    let point_local: IndexMap<_, _> = states
        .iter()
        .filter(|state| {
            !state.output.is_used()
                && (stays_at_point(state.parameter) || is_never_read(state.parameter))
        })
        .filter_map(|state| {
            let own = references.get(&state.parameter);
            Some((state.parameter, sources(own.map_or(&[], Vec::as_slice))?))
        })
        .take(states.len() - 1)
        .collect();
    require(!point_local.is_empty(), "each state outlives its point")?;
    for (parameter, sources) in &point_local {
        for (read, write) in sources {
            rewriter.replace_uses(read.result(0), write.operand(0));
        }
        for reference in parameter.users() {
            rewriter.erase(reference);
        }
    }
    states.retain(|state| !point_local.contains_key(&state.parameter));

    let seeds = states.iter().map(|state| (state.output.grid(), state.init));
    let before = rewriter.before(op);
    let (smaller, body) = before.sweep(sweep.axis(), &seeds.collect_vec(), sweep.bounds());
    for (name, value) in op.annotations() {
        rewriter.set_attribute(**smaller, &name, value);
    }
    for (parameter, input) in sweep.bindings() {
        rewriter.replace_uses(parameter, smaller.add_input(rewriter, input));
    }
    for (old, new) in states.into_iter().zip(smaller.states()) {
        rewriter.replace_uses(old.parameter, new.parameter);
        rewriter.replace_uses(old.output, new.output);
    }
    for inner in sweep.body().ops() {
        rewriter.move_to(inner, body);
    }
    rewriter.erase(op);
    Ok(())
}

fn is_never_read(state: Value) -> bool {
    let mut users = state.users().into_iter();
    users.all(|user| Reference::of(user).is_some_and(|each| each.written.is_some()))
}

/// Whether every access to `state` is at offset 0, without data indices.
fn stays_at_point(state: Value) -> bool {
    let mut references = state.users().into_iter().filter_map(Reference::of);
    references.all(|each| each.offset() == Some([0; 3]) && each.data.is_empty())
}

/// Pairs each read among a state's `references` with the write whose value it sees. Returns `None`
/// unless every read has a single, dominating write.
fn sources<'a>(references: &[Op<'a>]) -> Option<Vec<(Op<'a>, Op<'a>)>> {
    let (mut writes, mut sources) = (Vec::new(), Vec::new());
    for &op in references {
        match op.results().is_empty() {
            true => writes.push(op),
            false => sources.push((op, *writes.last()?)),
        }
    }
    // A write in a loop may run again after a read that stands before it.
    let is_in_loop = |write: &Op| {
        let mut around = write
            .ancestors()
            .take_while(|&outer| Levels::of(outer).is_none());
        around.any(|outer| !outer.is(scf::IF))
    };
    let dominates = |(read, write): &(Op<'a>, Op<'a>)| read.ancestor_in(write.block()).is_some();
    let is_clear = sources.is_empty() || !writes.iter().any(is_in_loop);
    (is_clear && sources.iter().all(dominates)).then_some(sources)
}
