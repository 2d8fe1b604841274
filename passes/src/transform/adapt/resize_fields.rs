//! Changes the bounds of a function's field arguments, without changing what it computes.
//!
//! ```text
//! func.func @f(%a: field<[0,8]xf64>)   ⇒   func.func @f(%a: field<[-1,9]xf64>)      bounds=-1..9
//! ```

use halocline_core::{diagnostic::Result, geometry::Bounds};
use halocline_dialects::{
    ir::Module,
    stencil::{Component, Stage},
};

use crate::{
    analysis::Memory,
    manager::{Options, Pass},
};

pub const PASS: Pass = Pass::new(
    "stencil-resize-fields",
    "Gives each argument that is a field other bounds",
    run,
)
.with_options(&[(
    "bounds",
    "a box, as in -1..9,0..8,0..1; give one for each argument in turn, a scalar's is ignored",
)]);

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let bounds: Vec<Bounds> = options.repeated("bounds")?;
    module.edit_functions(|function, rewriter| {
        let arguments = function.body().arguments().into_iter().zip(&bounds);
        for (field, &bounds) in arguments.filter(|(argument, _)| argument.ty().is_field()) {
            if field.grid().axes.pick(bounds.size()).contains(&0) {
                let name = Memory::of(field).name();
                return Err(
                    function.error(format!("the bounds {bounds} leave nothing of `{name}`"))
                );
            }
            let components = field.users().into_iter().filter_map(Component::of);
            for view in components.map(|each| each.result(0)).chain([field]) {
                rewriter.set_type(view, view.grid().with_bounds(bounds).ty());
            }
        }
        for stage in Stage::all_in(*function) {
            stage.refresh_types(rewriter);
        }
        function.refresh_type(rewriter);
        Ok(())
    })
}
