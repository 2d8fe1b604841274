//! Gives every temp that a stage reads a place in memory, so that nothing is inlined.
//!
//! ```text
//! %t = apply ...; apply(%t)   ⇒   %t = apply ...; %b = stencil.buffer %t; apply(%b)
//! ```

use halocline_core::diagnostic::Result;
use halocline_dialects::{
    ir::{Module, Op, OrDecline, Outcome, Pattern, Rewriter, Value, ops::stencil},
    stencil::Stage,
};

use crate::{
    manager::{Options, Pass},
    transform::keep_in_memory,
};

pub const PASS: Pass = Pass::new(
    "stencil-storage-materialization",
    "Buffers every computed temp that a stage reads and that is not stored",
    run,
);

fn run(module: &mut Module, _: &Options) -> Result<()> {
    let producers = [stencil::APPLY, stencil::SWEEP, stencil::COMBINE];
    module.rewrite(&producers.map(|root| Pattern::new(root, materialize)))
}

fn lacks_storage(temp: &Value) -> bool {
    let users = temp.users();
    users.iter().any(|&user| Stage::of(user).is_some())
        && !users.iter().any(|user| user.is(stencil::STORE))
}

fn materialize<'a>(op: Op<'a>, rewriter: &Rewriter<'a>) -> Outcome {
    let temp = op.results().into_iter().rfind(lacks_storage);
    keep_in_memory(
        rewriter,
        op,
        temp.or_decline("each result is stored, buffered or not read")?,
    );
    Ok(())
}
