//! Copies producers until each serves one domain: one range of stores, or one side of a combine.
//!
//! ```text
//! %t = apply; store %t on A; store %t on B   ⇒   %t1 = apply; %t2 = apply; store %t1 on A; store %t2 on B
//! ```

use std::collections::HashMap;

use halocline_core::{diagnostic::Result, geometry::Bounds};
use halocline_dialects::{
    ir::{Function, Module, Op, Rewriter, Use, Value, ops::stencil},
    stencil::{Combine, Stage, Store},
};
use indexmap::IndexMap;
use itertools::Itertools;

use crate::manager::{Options, Pass};

pub(crate) const PASS: Pass = Pass::new(
    "stencil-domain-split",
    "Copies producers until each serves one range of stores or one side of a combine",
    run,
);

/// The limit on copies in one function. Each level of nested combines can double their number.
const MAX_COPIES: usize = 10_000;

/// The start of the error message for exceeding that limit on copies, by which the fuzzer
/// recognises it.
pub const PAST_THE_LIMIT: &str = "splitting domains needs more than";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Domain<'a> {
    Range(Bounds),
    Side {
        combine: Op<'a>,
        upper: bool,
    },
    /// The domain of a user that has none recorded, such as an operation of another dialect or a
    /// stage in the `outs` form.
    Own(Op<'a>),
}

fn run(module: &mut Module, _: &Options) -> Result<()> {
    module.edit(|root, rewriter| {
        let mut functions = Function::all_in(root).into_iter();
        functions.try_for_each(|function| split(function, rewriter))
    })
}

fn split<'a>(function: Function<'a>, rewriter: &Rewriter<'a>) -> Result<()> {
    let (mut domains, mut copies) = (HashMap::new(), 0);
    let gives_temps = |op: &Op| {
        op.dialect() == stencil::DIALECT && op.results().iter().any(|result| result.ty().is_temp())
    };
    for op in Stage::skeleton(*function)
        .into_iter()
        .rev()
        .filter(gives_temps)
    {
        let mut served: IndexMap<Domain, Vec<Use>> = IndexMap::new();
        for each in uses_in_order(op) {
            served
                .entry(domain_of(each, &domains))
                .or_default()
                .push(each);
        }
        copies += served.len().saturating_sub(1);
        if copies > MAX_COPIES {
            return Err(op.error(format!("{PAST_THE_LIMIT} {MAX_COPIES} copies")));
        }
        let mut producer = op;
        for (number, (domain, uses)) in served.into_iter().enumerate() {
            if number > 0 {
                producer = rewriter.before(producer).deep_copy(op);
            }
            domains.insert(producer, domain);
            for each in uses {
                rewriter.replace_use(
                    each,
                    producer.result(each.user.operand(each.operand).position()),
                );
            }
        }
    }
    Ok(())
}

fn uses_in_order(op: Op<'_>) -> Vec<Use<'_>> {
    let ranks: HashMap<Op, usize> = op.following().zip(0..).collect();
    let rank = |each: &Use| {
        each.user
            .ancestor_in(op.block())
            .and_then(|user| ranks.get(&user).copied())
    };
    let uses = op.results().into_iter().flat_map(Value::uses);
    uses.sorted_by_key(|each| (rank(each), each.operand))
        .collect()
}

fn domain_of<'a>(
    Use { user, operand }: Use<'a>,
    known: &HashMap<Op<'a>, Domain<'a>>,
) -> Domain<'a> {
    if let Some(store) = Store::of(user) {
        Domain::Range(store.range())
    } else if Combine::of(user).is_some() {
        // The groups of operands are lower, upper, lowerext and upperext.
        let mut groups = (0..4).flat_map(|group| vec![group; user.segment(group).len()]);
        let upper = groups.nth(operand).is_some_and(|group| group % 2 == 1);
        Domain::Side {
            combine: user,
            upper,
        }
    } else {
        known.get(&user).copied().unwrap_or(Domain::Own(user))
    }
}
