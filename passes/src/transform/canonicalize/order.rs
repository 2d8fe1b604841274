//! Sorts the operations between stages into canonical order, as far as their dependences allow:
//! fields, loads, stages, stores. Also merges duplicate loads and drops identity casts.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap},
};

use halocline_dialects::{
    ir::{
        Block, Op, OrDecline, Outcome, Rewriter,
        ops::{arith, stencil},
        require,
    },
    stencil::{Load, Stage, Store},
};
use itertools::Itertools;

use crate::{
    analysis::Memory,
    transform::{forward, is_replaceable},
};

/// What an operation between stages does to fields.
enum Effect<'a> {
    None,
    Reads(Memory<'a>),
    Writes(Memory<'a>),
    Unknown,
}

impl<'a> Effect<'a> {
    fn of(op: Op<'a>) -> Self {
        let on_temps = || {
            op.dialect() == stencil::DIALECT
                && op.region_count() <= 1
                && !op.is(stencil::REDUCE)
                && op.operands().iter().all(|operand| !operand.ty().is_field())
        };
        match (Load::of(op), Store::of(op)) {
            (Some(load), _) => Self::Reads(Memory::of(load.field())),
            (_, Some(store)) => Self::Writes(Memory::of(store.field())),
            _ if on_temps() || op.is_pure() => Self::None,
            _ => Self::Unknown,
        }
    }

    fn commutes_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::None, _) | (_, Self::None) | (Self::Reads(_), Self::Reads(_)) => true,
            (Self::Unknown, _) | (_, Self::Unknown) => false,
            (Self::Reads(a) | Self::Writes(a), Self::Reads(b) | Self::Writes(b)) => !a.may_alias(b),
        }
    }
}

fn rank(op: Op) -> u8 {
    match op.name() {
        arith::CONSTANT => 0,
        stencil::CAST | stencil::EXTERNAL_LOAD | stencil::COMPONENT | stencil::ALLOC => 1,
        stencil::LOAD => 2,
        stencil::STORE => 4,
        _ => 3,
    }
}

/// Sorts the body of a function or of a time loop.
pub fn sort<'a>(block: Block<'a>, rewriter: &Rewriter<'a>) {
    let ops = block.ops();
    let is_lowered = !ops.iter().any(|op| op.dialect() == stencil::DIALECT);
    let Some((&terminator, ops)) = ops.split_last().filter(|_| !is_lowered) else {
        return;
    };
    let sorted = lowest_rank_first(ops);
    if sorted != ops {
        let end = rewriter.before(terminator);
        sorted.into_iter().for_each(|op| rewriter.move_to(op, end));
    }
}

fn lowest_rank_first<'a>(ops: &[Op<'a>]) -> Vec<Op<'a>> {
    in_order(ops, &dependences(ops))
}

/// The pairs of positions in `ops` of which the first must run before the second.
pub fn dependences<'a>(ops: &[Op<'a>]) -> Vec<(usize, usize)> {
    let positions: HashMap<Op, usize> = ops.iter().copied().zip(0..).collect();
    let effects = ops.iter().map(|&op| Effect::of(op)).enumerate();
    let effects = effects
        .filter(|(_, effect)| !matches!(effect, Effect::None))
        .collect_vec();
    let conflicts = effects
        .iter()
        .tuple_combinations()
        .filter(|(a, b)| !a.1.commutes_with(&b.1));
    let operands = ops.iter().enumerate().flat_map(|(user, &op)| {
        let used = if Stage::of(op).is_some() {
            op.operands()
        } else {
            op.captures()
        };
        let producers = used
            .into_iter()
            .filter_map(|value| positions.get(&value.producer()?));
        producers.map(move |&producer| (producer, user))
    });
    conflicts.map(|(a, b)| (a.0, b.0)).chain(operands).collect()
}

/// Sorts `ops` topologically by `dependences`, preferring the canonical order. Operations in or
/// after a cycle are left out.
pub fn in_order<'a>(ops: &[Op<'a>], dependences: &[(usize, usize)]) -> Vec<Op<'a>> {
    let (mut followers, mut waits) = (vec![Vec::new(); ops.len()], vec![0; ops.len()]);
    for &(earlier, later) in dependences {
        followers[earlier].push(later);
        waits[later] += 1;
    }
    let key = |position: usize| Reverse((rank(ops[position]), position));
    let mut ready: BinaryHeap<_> = waits
        .iter()
        .positions(|&count| count == 0)
        .map(key)
        .collect();
    let mut sorted = Vec::new();
    while let Some(Reverse((_, position))) = ready.pop() {
        sorted.push(ops[position]);
        for &later in &followers[position] {
            waits[later] -= 1;
            ready.extend((waits[later] == 0).then(|| key(later)));
        }
    }
    sorted
}

/// Merges two loads of a field that nothing writes in between into one load of their bounding box.
pub fn merge_loads<'a>(op: Op<'a>, rewriter: &Rewriter<'a>) -> Outcome {
    let (field, effect) = (op.operand(0), Effect::of(op));
    require(
        field
            .users()
            .iter()
            .filter(|user| user.is(stencil::LOAD))
            .count()
            > 1,
        "it is the only load",
    )?;
    let mut unchanged = op
        .following()
        .take_while(|&later| effect.commutes_with(&Effect::of(later)));
    let duplicate =
        unchanged.find(|&later| Load::of(later).is_some_and(|load| load.field() == field));
    let duplicate = duplicate.or_decline("no other load sees the same values")?;
    let (temp, other) = (op.result(0), duplicate.result(0));
    require(
        is_replaceable(temp) && is_replaceable(other),
        "a user relies on its bounds",
    )?;
    let hull = [temp, other]
        .into_iter()
        .filter_map(|each| each.grid().bounds)
        .reduce(|a, b| a.hull(b));
    rewriter.set_type(temp, temp.grid().with_bounds(hull).ty());
    forward(rewriter, other, temp);
    rewriter.erase(duplicate);
    Ok(())
}

/// Whether nothing may write the field of `load` between it and `later`, in the same block.
pub fn is_undisturbed<'a>(load: Load<'a>, later: Op<'a>) -> bool {
    let effect = Effect::of(*load);
    let mut between = load.following().take_while(|&op| op != later);
    load.is_before(later) && between.all(|op| effect.commutes_with(&Effect::of(op)))
}

pub fn drop_identity_cast<'a>(op: Op<'a>, rewriter: &Rewriter<'a>) -> Outcome {
    require(
        op.operand(0).ty() == op.result(0).ty(),
        "it tells something new",
    )?;
    rewriter.replace(op, &op.operands());
    Ok(())
}
