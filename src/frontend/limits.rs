//! Refuses sizes that are valid IR but too large for the rest of the compiler, so that later phases
//! can rely on these limits.

use halocline_core::{diagnostic::Result, geometry::MAX_EXTENT};
use halocline_dialects::{
    ir::{Block, Module, Op, ops::func},
    stencil::DOMAIN_ATTRIBUTE,
};

const MAX_DATA_DIMENSIONS: usize = 16;

/// The most values at one point of a field: the product of its data dimensions.
const MAX_COMPONENTS: i64 = 1 << 20;

pub fn check(module: &Module) -> Result<()> {
    let mut ops = module.root().descendants().into_iter();
    ops.try_for_each(|op| check_domain(op).and_then(|()| check_data(op)))
}

fn check_domain(op: Op) -> Result<()> {
    let fits = |size: &i64| (1..=MAX_EXTENT).contains(size);
    let stated = op.is(func::FUNC).then(|| op.attribute(DOMAIN_ATTRIBUTE));
    match stated.flatten().map(|sizes| sizes.as_integers()) {
        None => Ok(()),
        Some(Some(sizes)) if sizes.len() == 3 && sizes.iter().all(fits) => Ok(()),
        Some(_) => Err(op.error(format!(
            "`{DOMAIN_ATTRIBUTE}` must be an array of three sizes from 1 to {MAX_EXTENT}"
        ))),
    }
}

fn check_data(op: Op) -> Result<()> {
    let arguments = op.blocks().into_iter().flat_map(Block::arguments);
    let values = op.results().into_iter().chain(arguments);
    for grid in values.filter_map(|value| value.ty().as_grid()) {
        let components = grid.data.iter().copied().fold(1, i64::saturating_mul);
        if grid.data.len() > MAX_DATA_DIMENSIONS || components > MAX_COMPONENTS {
            return Err(op.error(format!(
                "the data dimensions {:?} pass the limit of {MAX_DATA_DIMENSIONS} dimensions \
                 and {MAX_COMPONENTS} values a point",
                grid.data
            )));
        }
    }
    Ok(())
}
