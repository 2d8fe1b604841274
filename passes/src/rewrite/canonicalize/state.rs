//! A state that lives only within one point needs no memory.

use halocline_dialects::{
    ir::{Op, OrDecline, Outcome, Rewriter, Value, require},
    stencil::{Levels, Reference, Sweep},
};
use itertools::Itertools;

/// Drops a state whose result is unused, and whose reads all see a write at their own point.
pub fn drop_fleeting_state<'a>(op: Op<'a>, rewriter: &Rewriter<'a>) -> Outcome {
    let sweep = Sweep::of(op).or_decline("not a sweep")?;
    require(op.results().len() > 1, "it has no result to spare")?;
    let mut states = sweep.states();
    let unused = states
        .iter()
        .enumerate()
        .filter(|(_, state)| !state.output.is_used());
    let (position, sources) = unused
        .filter_map(|(position, state)| Some((position, sources(sweep, state.parameter)?)))
        .next()
        .or_decline("each state outlives its point")?;
    for (read, write) in sources {
        rewriter.replace_uses(read.result(0), write.operand(0));
    }
    for reference in states.remove(position).parameter.users() {
        rewriter.erase(reference);
    }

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

/// Each read of `state`, in order, with the write whose value it sees; if all have one.
fn sources<'a>(sweep: Sweep<'a>, state: Value<'a>) -> Option<Vec<(Op<'a>, Op<'a>)>> {
    let is_plain = |r: &Reference| r.offset() == Some([0; 3]) && r.data.is_empty();
    let own = sweep
        .references()
        .into_iter()
        .filter(|(_, r)| r.grid == state);
    let (mut writes, mut sources) = (Vec::new(), Vec::new());
    for (op, reference) in own {
        if !is_plain(&reference) {
            return None;
        }
        match reference.written {
            Some(_) => writes.push(op),
            None => sources.push((op, *writes.last()?)),
        }
    }
    // A write in a loop may run again after a read that stands before it.
    let is_in_loop = |write: &Op| {
        let mut around = write
            .ancestors()
            .take_while(|&outer| Levels::of(outer).is_none());
        around.any(|outer| !outer.is("scf.if"))
    };
    let dominates = |(read, write): &(Op<'a>, Op<'a>)| read.ancestor_in(write.block()).is_some();
    (!writes.iter().any(is_in_loop) && sources.iter().all(dominates)).then_some(sources)
}
