//! Canonicalisation of the stencil dialect. This pass also runs MLIR's `canonicalize`, whose name
//! it takes.

mod cast;
mod combine;
mod levels;
pub mod order;
mod stage;
mod state;

use halocline_core::diagnostic::Result;
use halocline_dialects::{
    ir::{
        Module, Op, Pattern,
        ops::{arith, func, scf, stencil},
    },
    stencil::Stage,
};

use crate::manager::{Options, Pass};

pub const PASS: Pass = Pass::new(
    "canonicalize",
    "Upstream's pass, and: drops unused inputs and results, merges loads, simplifies combines, sorts",
    run,
)
.with_options(&[
    ("max-iterations", "as upstream"),
    ("max-num-rewrites", "as upstream"),
    ("region-simplify", "as upstream"),
    ("top-down", "as upstream"),
    ("test-convergence", "as upstream"),
]);

fn run(module: &mut Module, options: &Options) -> Result<()> {
    canonicalize(module, &options.to_string())
}

/// The patterns that drop spare inputs, for a pass that leaves some behind.
pub fn spare_input_patterns() -> [Pattern; 2] {
    [stencil::APPLY, stencil::SWEEP].map(|root| Pattern::new(root, stage::drop_spare_inputs))
}

/// Runs the pass, with the text of the options for upstream's.
pub(super) fn canonicalize(module: &mut Module, options: &str) -> Result<()> {
    let patterns = [
        Pattern::new(stencil::APPLY, stage::drop_unused_results),
        Pattern::new(stencil::APPLY, stage::drop_spare_inputs),
        Pattern::new(stencil::SWEEP, stage::drop_spare_inputs),
        Pattern::new(stencil::SWEEP, state::drop_point_local_states),
        Pattern::new(stencil::LEVELS, levels::keep_last_level),
        Pattern::new(stencil::COMBINE, combine::simplify),
        Pattern::new(stencil::LOAD, order::merge_loads),
        Pattern::new(stencil::CAST, order::drop_identity_cast),
        Pattern::new(arith::INDEX_CAST, cast::show_truncation),
        Pattern::new(arith::INDEX_CASTUI, cast::show_truncation),
    ];
    // The stencil patterns run twice: first they expose dead code for MLIR's pass to remove, and
    // then they drop the inputs that this leaves unused.
    module.rewrite(&patterns)?;
    module.run_upstream(&format!("canonicalize{{{options}}}"))?;
    module.rewrite(&patterns)?;
    // Sorting is not a pattern, because the rewrite driver would retry it on the whole function
    // after every change inside it.
    module.edit(|root, rewriter| {
        let holds_stages = |op: &Op| op.is(func::FUNC) || op.is(scf::FOR);
        let parents = Stage::skeleton(root).into_iter().filter(holds_stages);
        for block in parents.filter_map(|parent| parent.region(0)) {
            order::sort(block, rewriter);
        }
        Ok(())
    })
}
