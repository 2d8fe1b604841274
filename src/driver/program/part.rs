//! Limits a program to a part of its domain, such as the points that need no halo from a neighbour.

use std::collections::HashSet;

use halocline_core::{
    diagnostic::Result,
    geometry::{AXIS_NAMES, Axes, Bounds, Point},
};
use halocline_dialects::{
    ir::{Function, Op, Value},
    stencil::{DOMAIN_ATTRIBUTE, Store, Sweep},
};
use halocline_passes::analysis::{InferredBounds, Memory};

use super::Program;

impl Program {
    /// The program that stores what this one does within `part`, and nothing else. Regions and
    /// intervals stay where they are, and sweeps still begin at their first level.
    pub(crate) fn cut_to(&self, part: Bounds) -> Result<Self> {
        self.check_part(part)?;
        let (domain, mut module) = (self.domain(), self.module.clone());
        module.edit(|root, rewriter| {
            let function = Function::all_in(root)[0];
            for store in function.body().ops().into_iter().filter_map(Store::of) {
                let share = share(part, domain, store.field().grid().axes);
                if let Some(range) = share.and_then(|share| share.intersection(store.range())) {
                    rewriter
                        .before(*store)
                        .store(store.temp(), store.field(), range);
                }
                rewriter.erase(*store);
            }
            // Or else the stores would tell a smaller one.
            rewriter.set_attribute(
                *function,
                DOMAIN_ATTRIBUTE,
                root.context().integers(&domain),
            );
            Ok(())
        })?;
        module.rewrite(&[])?;
        self.with_module(module)
    }

    /// Refuses a part on which the program would not store what it does on the whole domain.
    pub(crate) fn check_part(&self, part: Bounds) -> Result<()> {
        let function = self.module.functions()[0];
        let (inferred, whole) = (
            InferredBounds::of(function),
            Bounds::new([0; 3], self.domain()),
        );
        check_no_reading_back(function, &inferred)?;
        let mut cut = (0..3).filter(|&axis| part.range(axis) != whole.range(axis));
        cut.try_for_each(|axis| check_cut(function, &inferred, axis))
    }
}

/// Refuses a program that reads its results back, since it may need them beyond a part.
fn check_no_reading_back<'a>(function: Function<'a>, inferred: &InferredBounds<'a>) -> Result<()> {
    let offender = |field| {
        let required_regions = inferred.field_regions(field);
        let mut users = required_regions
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

/// Refuses a cut along `axis` if parts on both sides need old values of a field that one overwrites:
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

/// The points of a field that a part stores. Parts that tile the domain store each point once: one at
/// an edge has what lies beyond, and the first along an axis has the fields that lack that axis.
fn share(part: Bounds, domain: Point, axes: Axes) -> Option<Bounds> {
    let mut share = Bounds::EVERYWHERE;
    for (axis, size) in domain.into_iter().enumerate() {
        if part.lo[axis] > 0 {
            axes.contains(axis).then_some(())?;
            share.lo[axis] = part.lo[axis];
        }
        if part.hi[axis] < size && axes.contains(axis) {
            share.hi[axis] = part.hi[axis];
        }
    }
    Some(share)
}
