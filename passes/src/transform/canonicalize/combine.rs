//! Removes the results of a combine that are unused, empty, or supplied by a single temp.

use halocline_dialects::{
    ir::{Builder, Op, OrDecline, Outcome, Rewriter, Value, require},
    stencil::Combine,
};
use itertools::Itertools;

use crate::{
    analysis::Fill,
    transform::{forward, is_replaceable},
};

/// Why a result does not need its combine: it is unused, equals one temp, or is empty everywhere.
enum Shortcut<'a> {
    Unused,
    Same(Value<'a>),
    Empty,
}

fn shortcut<'a>(
    combine: Combine<'a>,
    result: Value<'a>,
    [lower, upper]: [Option<Value<'a>>; 2],
) -> Option<Shortcut<'a>> {
    let reaches = |half| {
        result
            .grid()
            .bounds
            .is_none_or(|bounds| bounds.intersection(half).is_some())
    };
    let is_empty = |side: Option<Value>| side.is_none_or(|temp| Fill::of_temp(temp) == Fill::Empty);
    let only = match combine.halves().map(reaches) {
        _ if !result.is_used() => return Some(Shortcut::Unused),
        _ if !is_replaceable(result) || !result.grid().data.is_empty() => return None,
        [_, false] => lower,
        [false, _] => upper,
        _ if lower == upper => lower,
        _ if is_empty(lower) && is_empty(upper) => None,
        _ => return None,
    };
    Some(only.map_or(Shortcut::Empty, Shortcut::Same))
}

fn empty_like<'a>(builder: Builder<'a>, temp: Value<'a>) -> Value<'a> {
    let (apply, body) = builder.apply(&[temp.ty()]);
    body.stencil_return(&[body.store_result(None, temp.grid().element)], [1; 3]);
    apply.result(0)
}

pub fn simplify<'a>(op: Op<'a>, rewriter: &Rewriter<'a>) -> Outcome {
    let combine = Combine::of(op).or_decline("not a combine")?;
    let results = op.results().into_iter().zip(combine.sides());
    let results = results
        .map(|(result, sides)| (result, sides, shortcut(combine, result, sides)))
        .collect_vec();
    require(
        results.iter().any(|result| result.2.is_some()),
        "each result needs both sides",
    )?;
    let (builder, mut kept) = (rewriter.before(op), Vec::new());
    for (result, sides, shortcut) in results {
        match shortcut {
            Some(Shortcut::Unused) => {}
            Some(Shortcut::Same(temp)) => forward(rewriter, result, temp),
            Some(Shortcut::Empty) => forward(rewriter, result, empty_like(builder, result)),
            None => kept.push((result, sides)),
        }
    }
    if !kept.is_empty() {
        let sides = kept.iter().map(|&(_, sides)| sides).collect_vec();
        let smaller = builder.combine(combine.axis(), combine.split(), &sides, None);
        for ((old, _), new) in kept.into_iter().zip(smaller) {
            rewriter.set_type(new, old.ty());
            rewriter.replace_uses(old, new);
        }
    }
    rewriter.erase(op);
    Ok(())
}
