//! Refuses a read of a variable that has no value yet, and then removes the placeholders for such values.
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

/// A temp that is defined only below this coordinate is defined nowhere.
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
