//! Restricts each store to the points that a subdomain owns, and erases what is then unused.
//!
//! ```text
//! store %t to %f on [-1,65]   ⇒   store %t to %f on [-1,32]      bounds=0..32
//! ```
//!
//! Regions and intervals stay where they are, and sweeps still begin at their first level.

use halocline_core::{diagnostic::Result, geometry::Bounds, subdomain::Subdomain};
use halocline_dialects::{
    ir::{Function, Module, ops::scf},
    stencil::{DOMAIN_ATTRIBUTE, Stage},
};

use crate::{
    analysis::{check_subdomain, domain, stores},
    manager::{Options, Pass},
};

pub const PASS: Pass = Pass::new("stencil-restrict-to-subdomain", "Makes a program store only the points that go with a subdomain", run).with_options(&[("bounds", "the subdomain, as in 0..32,16..64,0..80"),("distributed", "each subdomain has arrays of its own, as ranks do, so each stores the fields that lack a cut axis"),]);

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let bounds: Bounds = options.required("bounds")?;
    let is_distributed = options.flag("distributed")?;
    module.edit_functions(|function, rewriter| {
        let subdomain = Subdomain {
            bounds,
            domain: domain(function),
        };
        match is_distributed {
            true => check_stores_only(function, subdomain)?,
            false => check_subdomain(function, bounds)?,
        }
        for store in stores(function) {
            let (temp, field) = (store.temp(), store.field());
            let axes = field.grid().axes;
            if let Some(owned) = subdomain.owned(store.range(), axes)
                && (is_distributed || subdomain.is_first_owner(axes))
            {
                rewriter.before(*store).store(temp, field, owned);
            }
            rewriter.erase(*store);
        }
        // The remaining stores would imply a smaller domain.
        let domain = function.context().integers(&subdomain.domain);
        rewriter.set_attribute(*function, DOMAIN_ATTRIBUTE, domain);
        Ok(())
    })?;
    module.rewrite(&[])
}

/// Reports an error if a function that is to be restricted writes fields other than by top-level
/// stores: in a time loop, or in a stage of the `outs` form.
fn check_stores_only(function: Function, subdomain: Subdomain) -> Result<()> {
    let is_whole = subdomain
        .bounds
        .includes(Bounds::new([0; 3], subdomain.domain));
    let mut ops = function.body().ops().into_iter();
    match ops.find(|&op| op.is(scf::FOR) || Stage::of(op).is_some_and(Stage::writes_fields)) {
        Some(op) if !is_whole => Err(op
            .error(format!(
                "this `{}` cannot be restricted to a subdomain",
                op.name()
            ))
            .note("run `stencil-temporal-blocking` first, to leave only loads, stages and stores")),
        _ => Ok(()),
    }
}
