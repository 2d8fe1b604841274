//! The dialect's canonical forms, together with upstream's, whose pass has this name too.

mod cast;
mod combine;
mod levels;
pub mod order;
mod stage;
mod state;

use halocline_core::diagnostic::Result;
use halocline_dialects::{
    ir::{Module, Op, Pattern},
    stencil::Stage,
};

pub use self::stage::drop_spare_inputs;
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
    let patterns = [
        Pattern::new("stencil.apply", stage::drop_unused_results),
        Pattern::new("stencil.apply", stage::drop_spare_inputs),
        Pattern::new("stencil.sweep", stage::drop_spare_inputs),
        Pattern::new("stencil.sweep", state::drop_fleeting_states),
        Pattern::new("stencil.levels", levels::keep_last_level),
        Pattern::new("stencil.combine", combine::simplify),
        Pattern::new("stencil.load", order::merge_loads),
        Pattern::new("stencil.cast", order::drop_idle_cast),
        Pattern::new("arith.index_cast", cast::show_truncation),
        Pattern::new("arith.index_castui", cast::show_truncation),
    ];
    // Ours find dead results for upstream's to clean up, and those leave inputs unused.
    module.rewrite(&patterns)?;
    module.run_upstream(&format!("canonicalize{{{options}}}"))?;
    module.rewrite(&patterns)?;
    // No pattern: the driver would try that on the whole function after each change inside it.
    module.edit(|root, rewriter| {
        let holds_stages = |op: &Op| op.is("func.func") || op.is("scf.for");
        let parents = Stage::skeleton(root).into_iter().filter(holds_stages);
        for block in parents.filter_map(|parent| parent.region(0)) {
            order::sort(block, rewriter);
        }
        Ok(())
    })
}
