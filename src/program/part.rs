//! Limits a program to a part of its domain, such as the points that need no halo from a neighbour.

use halocline_dialects::{
    diagnostic::Result,
    geometry::{Axes, Bounds, Point},
    ir::{Function, Op},
    stencil::{DOMAIN_ATTRIBUTE, Store},
};
use halocline_passes::analysis::Demand;

use super::Program;

impl Program {
    /// The program that stores what this one does within `part`, and nothing else. Regions and
    /// intervals stay where they are, and sweeps still begin at their first level.
    pub(crate) fn cut_to(&self, part: Bounds) -> Result<Self> {
        self.check_parts()?;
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

    /// Refuses a program that reads its results back, since it may need them beyond a part.
    pub(crate) fn check_parts(&self) -> Result<()> {
        let function = self.module.functions()[0];
        let demand = Demand::of(function);
        let offender = |field| {
            let claims = demand.field_claims(field);
            let mut users = claims
                .skip_while(|claim| !claim.writes)
                .map(|claim| claim.by);
            users.find(|op| !op.is("stencil.store"))
        };
        let is_stateful = |op: &Op| op.is("scf.for") || op.is("stencil.alloc");
        let stateful = function.body().ops().into_iter().find(is_stateful);
        match stateful.or_else(|| function.body().arguments().into_iter().find_map(offender)) {
        None => Ok(()),
        Some(op) => Err(op
            .error("this program cannot run on a part of its domain")
            .note("it may write fields only by `stencil.store`, read none back, and have no time loop")),
    }
    }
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
