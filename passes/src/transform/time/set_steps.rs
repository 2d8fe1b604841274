//! Makes the time loop of a function run another number of steps.
//!
//! ```text
//! for 0..7 { step }   ⇒   for 0..3 { step }      steps=3
//! ```

use halocline_core::diagnostic::Result;
use halocline_dialects::ir::Module;

use crate::{
    analysis::TimeLoop,
    manager::{Options, Pass},
};

pub const PASS: Pass = Pass::new(
    "stencil-set-steps",
    "Makes the one outermost time loop of each function run so many steps",
    run,
)
.with_options(&[("steps", "the number of steps")]);

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let steps: u64 = options.required("steps")?;
    module.edit_functions(|function, rewriter| {
        let time_loop = match TimeLoop::outermost(function)[..] {
            [] => {
                return Err(function
                    .error("this function has no time loop")
                    .note("`stencil-repeat` adds one"));
            }
            [only] => only,
            [_, second, ..] => {
                return Err(second
                    .op
                    .error("`--steps` cannot count the steps of several time loops"));
            }
        };
        let refusal = || format!("the counter of this loop has no room for {steps} steps");
        let set = i64::try_from(steps)
            .ok()
            .and_then(|steps| time_loop.set_steps(rewriter, steps));
        set.ok_or_else(|| time_loop.op.error(refusal()))
    })
}
