//! Whether subdomains that share their arrays can run one after the other, in any order.

use std::collections::HashSet;

use halocline_core::{
    diagnostic::Result,
    geometry::{AXIS_NAMES, Bounds},
};
use halocline_dialects::{
    ir::{Function, Op, Value},
    stencil::{Store, Sweep},
};

use super::{InferredBounds, Memory, domain};

/// Refuses a subdomain on which a function would not store what it does on the whole domain.
pub fn check_subdomain(function: Function, subdomain: Bounds) -> Result<()> {
    let (inferred, whole) = (
        InferredBounds::of(function),
        Bounds::new([0; 3], domain(function)),
    );
    check_no_reading_back(function, &inferred)?;
    let mut cut = (0..3).filter(|&axis| subdomain.range(axis) != whole.range(axis));
    cut.try_for_each(|axis| check_cut(function, &inferred, axis))
}

/// Refuses a program that reads its results back, since it may need them beyond a subdomain.
fn check_no_reading_back<'a>(function: Function<'a>, inferred: &InferredBounds<'a>) -> Result<()> {
    let offender = |field| {
        let regions = inferred.field_regions(field);
        let mut users = regions
            .skip_while(|required| !required.writes)
            .map(|required| required.by);
        users.find(|op| !op.is("stencil.store"))
    };
    let is_stateful = |op: &Op| op.is("scf.for") || op.is("stencil.alloc");
    let stateful = function.body().ops().into_iter().find(is_stateful);
    match stateful.or_else(|| function.body().arguments().into_iter().find_map(offender)) {
        None => Ok(()),
        Some(op) => Err(op.error("this program cannot run on a part of its domain").note(
            "it may write fields only by `stencil.store`, read none back, and have no time loop",
        )),
    }
}

/// Refuses a cut along `axis` if subdomains on both sides need old values of a field that one overwrites:
/// each runs a sweep from its first level, and all share a field that lacks the axis.
fn check_cut<'a>(function: Function<'a>, inferred: &InferredBounds<'a>, axis: usize) -> Result<()> {
    let has_axis = |field: Value| field.grid().axes.contains(axis);
    let is_along = |op: Op| Sweep::of(op).is_some_and(|sweep| sweep.axis() == axis);
    let along = AXIS_NAMES[axis];
    for field in function.body().arguments() {
        let Some(written) = inferred
            .field_regions(field)
            .find(|required| required.writes)
        else {
            continue;
        };
        let reads = inferred
            .field_regions(field)
            .filter(|required| !required.writes);
        for op in dependents(function, reads.map(|required| required.by)) {
            let reason = if is_along(op) || op.descendants().into_iter().any(is_along) {
                "each part would run this sweep from its first level"
            } else if !has_axis(written.grid)
                && Store::of(op).is_some_and(|to| has_axis(to.field()))
            {
                "all parts share a field that lacks that axis"
            } else {
                continue;
            };
            let name = Memory::of(field).name();
            let error = op.error(format!("a part must hold all of the domain along {along}"));
            return Err(error.note(format!(
                "{reason}, and one would read what another has stored in `{name}`"
            )));
        }
    }
    Ok(())
}

/// The operations of a function's body that hold one of `reads`, or use what comes of them.
fn dependents<'a>(function: Function<'a>, reads: impl Iterator<Item = Op<'a>>) -> Vec<Op<'a>> {
    let body = function.body();
    let readers: HashSet<_> = reads.filter_map(|op| op.ancestor_in(body)).collect();
    let (mut ops, mut values) = (body.ops(), HashSet::new());
    ops.retain(|op| {
        let depends = readers.contains(op) || op.captures().iter().any(|it| values.contains(it));
        if depends {
            values.extend(op.results());
        }
        depends
    });
    ops
}
