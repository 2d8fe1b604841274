//! Translates a checked [`Program`] to the stencil dialect.
//!
//! Each variable has a current temp, as in SSA construction. A parallel loop nest becomes an apply,
//! consecutive sweeps become one `stencil.sweep`, and each field is stored once, at the end.
//! Optimisation is left to the passes.

mod apply;
mod arithmetic;
mod boundary;
mod columns;
mod nests;
mod point;
mod split;
mod sweep;
mod values;

use halocline_core::{diagnostic::Result, geometry::Bounds};
use halocline_dialects::{
    ir::{Module, Type},
    stencil::{DOMAIN_ATTRIBUTE, Grid, NAME_ATTRIBUTE},
};

use self::values::Values;
use super::{Order, Program, Role, Variable};

/// Translates `program` to a module of one function. Its fields are as large as the domain, and get
/// their halos later.
pub fn translate(mut program: Program) -> Result<Module> {
    nests::normalise(&mut program)?;
    let (placed, displaced) = (columns::place(&program), columns::displaced(&program));
    let mut module = Module::empty();
    module.edit(|root, rewriter| {
        let context = root.context();
        let parameters = program.variables.iter().filter(|v| v.role.is_parameter());
        let ty = |variable: &Variable| -> Type {
            let (axes, element) = (variable.axes, context.scalar(variable.element));
            let domain = Bounds::new([0; 3], program.domain).projected(axes, axes);
            let data = variable.data.clone();
            let grid = Grid {
                data,
                ..Grid::temp(axes, element)
            };
            match variable.role {
                Role::Scalar => element,
                _ => grid.with_bounds(domain).into_field().ty(),
            }
        };
        let name = |v: &Variable| context.dictionary(&[(NAME_ATTRIBUTE, context.string(&v.name))]);
        let (types, names): (Vec<_>, Vec<_>) = parameters.map(|v| (ty(v), name(v))).unzip();
        let top = rewriter
            .at_end(root.body())
            .at(context.location(program.place));
        let (function, body) = top.function(&program.name, &types);
        rewriter.set_attribute(*function, "arg_attrs", context.list(&names));
        rewriter.set_attribute(
            *function,
            DOMAIN_ATTRIBUTE,
            context.integers(&program.domain),
        );

        let mut values = Values::new(&program, rewriter, body);
        let mut pending = placed.as_slice();
        while let Some(first) = pending.first() {
            if first.order == Order::Parallel {
                for (nest, _) in &first.nests {
                    apply::translate(&mut values, nest, &displaced)?;
                }
                pending = &pending[1..];
            } else {
                let (run, rest) = pending.split_at(sweep::joinable(&program, pending));
                sweep::translate(&mut values, run)?;
                pending = rest;
            }
        }
        values.store_fields();
        Ok(())
    })?;
    Ok(module)
}
