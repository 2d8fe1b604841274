//! Reports reads of variables that have not been assigned, and then removes the placeholder temps
//! that stand for their undefined initial values.
//!
//! ```text
//! %none = combine at NOWHERE, with no upper side
//! sweep state(%s = %none)                          ⇒   sweep state(%s)
//! ```

use halocline_core::diagnostic::Result;
use halocline_dialects::{
    ir::{Module, Value},
    stencil::{Combine, Sweep},
};

use crate::{
    analysis::{InferredBounds, check_definitions},
    manager::{Options, Pass},
};

pub const PASS: Pass = Pass::new(
    "stencil-drop-undefined-inits",
    "Refuses reads of undefined points, drops the initial values of states that are defined nowhere, and erases unused temps",
    run,
);

/// The split coordinate that marks a placeholder for an undefined value. A combine with only a
/// lower side, split here, is defined at no real point.
pub const NOWHERE: i64 = i32::MIN as i64 + 1;

fn run(module: &mut Module, _: &Options) -> Result<()> {
    module.edit_functions(|function, rewriter| {
        check_definitions(&InferredBounds::of(function))?;
        for sweep in function.body().ops().into_iter().filter_map(Sweep::of) {
            sweep.retain_inits(rewriter, |init| !is_undefined(init));
        }
        Ok(())
    })?;
    module.rewrite(&[])
}

fn is_undefined(temp: Value) -> bool {
    Combine::defining(temp).is_some_and(|combine| {
        combine.split() == NOWHERE && combine.sides()[temp.position()][1].is_none()
    })
}
