//! Changes to the fields that a program takes.

use halocline_core::{diagnostic::Result, geometry::Bounds};
use halocline_dialects::{
    ir::{Function, Module},
    stencil::{Component, Stage},
};
use halocline_passes::analysis::{AXIS_ORDER, LAYOUTS};

/// Gives each argument that is a field other bounds.
pub fn resize_fields(module: &mut Module, bounds: &[Bounds]) -> Result<()> {
    module.edit(|root, rewriter| {
        let function = Function::all_in(root)[0];
        let arguments = function.body().arguments().into_iter().zip(bounds);
        for (field, &bounds) in arguments.filter(|(argument, _)| argument.ty().is_field()) {
            let components = field.users().into_iter().filter_map(Component::of);
            for view in components.map(|each| each.result(0)).chain([field]) {
                rewriter.set_type(view, view.grid().with_bounds(bounds).ty());
            }
        }
        for stage in Stage::all_in(root) {
            stage.refresh_types(rewriter);
        }
        function.refresh_type(rewriter);
        Ok(())
    })
}

/// How arrays lie is for whoever runs a program to say, not for its text.
pub fn forget_layouts(module: &mut Module) -> Result<()> {
    module.edit(|root, rewriter| {
        for name in [LAYOUTS, AXIS_ORDER] {
            rewriter.set_attribute(*Function::all_in(root)[0], name, None);
        }
        Ok(())
    })
}
