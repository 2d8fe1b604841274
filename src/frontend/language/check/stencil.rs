//! Calls of other stencils, which are inlined.
//!
//! Fields are passed by reference: a callee assigns the caller's own variables. So a local passed
//! as an output is computed wherever it is needed, halo included, like any other local.

use std::mem;

use halocline_core::{
    diagnostic::{Diagnostic, Result, suggest},
    geometry::{AXIS_NAMES, Bounds},
};
use itertools::Itertools;

use super::{
    Binding, Checker, Scope,
    statement::narrowed,
    types::{Type, Typed},
};
use crate::frontend::{
    language::{
        MAX_CALLS_SHOWN, syntax,
        syntax::{Call, Declaration, Expr, Name, Stencil},
    },
    program,
    program::{Access, Boundary, ExprKind, Order, Pin, Role, Statement, Variable},
};

impl<'f> Checker<'f> {
    /// Adds the loop nests of the callee, and pins those that assign its arguments.
    pub(super) fn call_stencil(&mut self, call: &'f Call, pins: &[Pin]) -> Result<()> {
        let callee = self.callee(call.name)?;
        let arguments = arguments(call, callee)?;
        let in_call = |error: Diagnostic| match error.notes.len() < MAX_CALLS_SHOWN {
            true => error.note_at(
                call.name.place,
                format!("in this call of `{}`", call.name.text),
            ),
            false => error,
        };
        let parameters = self.within(callee, |checker| checker.parameters(callee));
        let parameters = parameters.map_err(in_call)?;

        let (region, start) = (
            mem::replace(&mut self.region, Bounds::EVERYWHERE),
            self.mark(),
        );
        let (bindings, outputs) = self.bind_arguments(&parameters, &arguments)?;
        self.within(callee, |checker| {
            for ((_, declaration), binding) in callee.parameters.iter().zip(bindings) {
                checker.bind(declaration.name, binding, 0)?;
            }
            checker.nested(8, call.name.place, |checker| checker.body(callee))
        })
        .map_err(in_call)?;
        self.region = region;

        // An enclosing `at` restricts only the assignments to the caller's variables. The callee's
        // own locals are computed wherever those need them.
        let outputs = outputs.iter().map(|output| output.variable).collect_vec();
        for nest in self
            .nests_since(start)
            .filter(|nest| nest.assigns_any(&outputs))
        {
            nest.region = (0..3).fold(nest.region, |own, axis| {
                narrowed(own, axis, region.range(axis))
            });
        }
        self.pin(pins, start, |nest| nest.assigns_any(&outputs));
        Ok(())
    }

    fn callee(&self, Name { text, place }: Name) -> Result<&'f Stencil<'f>> {
        let refuse = |message: &str| Diagnostic::at(place, message);
        let Some(callee) = self.file.stencil(text) else {
            let error = refuse(&format!("there is no stencil `{text}`"));
            if self.file.functions.iter().any(|f| f.name.text == text) {
                return Err(error.note(format!("a function gives a value: `x = {text}(...)`")));
            }
            return Err(suggest(
                error,
                text,
                self.file.stencils.iter().map(|s| s.name.text),
            ));
        };
        if self.is_pointwise() || self.order != Order::Parallel {
            let rule =
                "a stencil cannot be called in a run-time `if`, a `while`, a sweep or a function";
            return Err(refuse(rule).note("a `fn` can, since it works at one point"));
        }
        if let Some(rule) = callee.boundaries.first() {
            return Err(refuse("a stencil that has boundaries cannot be called")
                .note_at(rule.place, "move this to the stencil that calls it"));
        }
        if text == self.program.name || self.callees.contains(&text) {
            return Err(refuse(&format!(
                "`{text}` cannot call itself, even through others"
            )));
        }
        Ok(callee)
    }

    /// Runs `inner` in the scope of a callee, which sees none of the caller's names.
    fn within<T>(&mut self, callee: &'f Stencil, inner: impl FnOnce(&mut Self) -> T) -> T {
        self.callees.push(callee.name.text);
        let scopes = mem::replace(&mut self.scopes, vec![Scope::default()]);
        let axes = mem::replace(&mut self.axes, callee.axes());
        let expired = mem::take(&mut self.expired);
        let result = inner(self);
        (self.scopes, self.axes, self.expired) = (scopes, axes, expired);
        self.callees.pop();
        result
    }

    /// Checks a callee's parameter declarations, and returns them as variables without adding them
    /// to the program.
    fn parameters(&mut self, callee: &'f Stencil) -> Result<Vec<Variable>> {
        let parameter = |(role, declaration): &'f (Role, Declaration)| {
            self.count_operations(1, declaration.name.place)?;
            let index = self.declare(declaration, *role, self.real)?;
            Ok(self.program.variables[index].clone())
        };
        let parameters = callee.parameters.iter().map(parameter);
        let parameters: Vec<Variable> = parameters.collect::<Result<_>>()?;
        let others = self.program.variables.len() - parameters.len();
        self.program.variables.truncate(others);
        Ok(parameters)
    }

    /// Binds the arguments. Returns each parameter's binding, and the variables that the callee
    /// assigns.
    fn bind_arguments(
        &mut self,
        parameters: &[Variable],
        arguments: &[&'f Expr],
    ) -> Result<(Vec<Binding>, Vec<Access>)> {
        let mut bindings = vec![None; parameters.len()];
        let mut outputs = Vec::<Access>::new();
        let pairs = parameters.iter().zip(arguments).enumerate();
        // Bind the outputs first, so that an input that aliases one of them can be copied.
        for (position, (parameter, argument)) in
            pairs.sorted_by_key(|(_, (p, _))| !p.role.is_assigned())
        {
            let role = parameter.role;
            bindings[position] = Some(match role {
                Role::Scalar => Binding::Constant(self.scalar(parameter, argument)?),
                Role::In => {
                    let access = self.input(parameter, argument, &outputs)?;
                    Binding::Field { access, role }
                }
                _ => {
                    let access = self.output(parameter, argument)?;
                    if let Some(other) = outputs.iter().find(|other| other.overlaps(&access)) {
                        let message = "one call cannot assign this through two parameters";
                        return Err(Diagnostic::at(argument.place, message)
                            .note_at(other.place, "the other is here"));
                    }
                    outputs.push(access.clone());
                    Binding::Field { access, role }
                }
            });
        }
        Ok((bindings.into_iter().flatten().collect(), outputs))
    }

    fn scalar(&mut self, parameter: &Variable, argument: &'f Expr) -> Result<Typed> {
        let expr = self.expression(argument)?.assigned_to(parameter.element)?;
        let varies = |part: &&program::Expr| {
            (0..3).any(|axis| self.program.varies_along(part, axis).is_some())
        };
        if expr.parts().iter().any(varies) {
            let error = Diagnostic::at(
                argument.place,
                "expected a scalar, but this comes from the grid",
            );
            return Err(error.note_at(
                parameter.place,
                "a field begins with `in`, `out` or `inout`",
            ));
        }
        let (ty, place) = (Type::Known(parameter.element), argument.place);
        Ok(Typed { ty, expr, place })
    }

    /// The variable, or constant component of one, that `argument` names. `None` for any other
    /// expression.
    fn named(&mut self, argument: &'f Expr) -> Result<Option<Access>> {
        let syntax::ExprKind::Reference(reference) = &*argument.kind else {
            return Ok(None);
        };
        let access = match reference.subscripts.is_empty() {
            true => self.variable(reference.name).map(|(access, _)| access),
            false => self.access(reference)?,
        };
        Ok(access.filter(Access::is_fixed))
    }

    /// The variable of an access, with only the data dimensions that the access does not index.
    pub(super) fn shape(&self, access: &Access) -> Variable {
        let mut variable = self.program.variables[access.variable].clone();
        variable.data.drain(..access.data.len());
        variable
    }

    pub(super) fn local_like(&mut self, parameter: &Variable) -> usize {
        let role = Role::Local;
        self.program.variables.push(Variable {
            role,
            boundaries: [Boundary::Fixed; 3],
            ..parameter.clone()
        });
        self.program.variables.len() - 1
    }

    /// Binds an `in` field. A variable of the right type is passed by reference. Any other value,
    /// or a variable that the same call assigns, is first copied to a local.
    fn input(
        &mut self,
        parameter: &Variable,
        argument: &'f Expr,
        outputs: &[Access],
    ) -> Result<Access> {
        let (named, place) = (self.named(argument)?, argument.place);
        let whole = named.filter(|access| {
            let shape = self.shape(access);
            shape.role != Role::Scalar && is_like(&shape, parameter)
        });
        let values = match whole {
            Some(access) if !outputs.iter().any(|output| output.overlaps(&access)) => {
                return Ok(access);
            }
            Some(access) => {
                let read = |component| {
                    let mut read = access.clone();
                    read.data
                        .extend(Access::component(0, &parameter.indices(component), place).data);
                    program::Expr::new(parameter.element, ExprKind::Read(read))
                };
                (0..parameter.data.iter().product()).map(read).collect()
            }
            None if parameter.data.is_empty() => {
                vec![self.expression(argument)?.assigned_to(parameter.element)?]
            }
            None => {
                let message = format!("expected a variable of the form `{}`", form(parameter));
                return Err(
                    Diagnostic::at(place, message).note_at(parameter.place, "as declared here")
                );
            }
        };
        self.count_operations(values.len(), place)?;
        let copy = self.local_like(parameter);
        for (component, value) in (0..).zip(values) {
            let target = Access::component(copy, &parameter.indices(component), place);
            self.add_nest(Statement::Assign(target, value), place);
        }
        Ok(Access::here(copy, place))
    }

    fn output(&mut self, parameter: &Variable, argument: &'f Expr) -> Result<Access> {
        let refuse = |message: String| {
            Diagnostic::at(argument.place, message)
                .note_at(parameter.place, "the parameter is declared here")
        };
        let no_variable =
            || refuse("the call assigns this, so it is a variable or one component of one".into());
        let syntax::ExprKind::Reference(reference) = &*argument.kind else {
            return Err(no_variable());
        };
        let name = reference.name;
        if !self.check_assignable(name)? {
            if parameter.role != Role::Out || !reference.subscripts.is_empty() {
                return Err(self.unknown(name));
            }
            let local = self.local_like(parameter);
            if name.text != syntax::UNUSED {
                let path = self.path(name);
                let variable = &mut self.program.variables[local];
                (variable.name, variable.place) = (path, name.place);
                self.bind(name, Binding::Variable(local), 0)?;
            }
            return Ok(Access::here(local, name.place));
        }
        let access = self.named(argument)?.ok_or_else(no_variable)?;
        let shape = self.shape(&access);
        match is_like(&shape, parameter) {
            true => Ok(access),
            false => Err(refuse(format!(
                "`{}` has the form `{}`, but the call assigns `{}`",
                name.text,
                form(&shape),
                form(parameter)
            ))),
        }
    }
}

pub(super) fn is_like(one: &Variable, other: &Variable) -> bool {
    (one.element, one.axes, &one.data) == (other.element, other.axes, &other.data)
}

/// A variable's type as messages show it: `[i, j, 5]: f64`.
pub(super) fn form(variable: &Variable) -> String {
    let axes = variable
        .axes
        .iter()
        .map(|axis| AXIS_NAMES[axis].to_string());
    let sizes = variable.data.iter().map(i64::to_string);
    format!(
        "[{}]: {}",
        axes.chain(sizes).format(", "),
        variable.element.plain_name()
    )
}

/// Matches positional and named arguments to the callee's parameters, and returns them in parameter
/// order.
fn arguments<'f>(call: &'f Call, callee: &Stencil) -> Result<Vec<&'f Expr<'f>>> {
    let names = || callee.parameters.iter().map(|(_, each)| each.name.text);
    let refuse = |place, message: String| {
        Diagnostic::at(place, message).note_at(callee.name.place, "the stencil is defined here")
    };
    let (mut given, stencil) = (vec![None; callee.parameters.len()], callee.name.text);
    for (position, (label, value)) in call.arguments.iter().enumerate() {
        let place = label.map_or(value.place, |label| label.place);
        let Some(position) = callee.parameter(*label, position) else {
            let Some(Name { text, .. }) = label else {
                let (most, found) = (given.len(), call.arguments.len());
                return Err(refuse(
                    place,
                    format!("`{stencil}` has {most} parameters, not {found}"),
                ));
            };
            let error = refuse(place, format!("`{stencil}` has no parameter `{text}`"));
            return Err(suggest(error, text, names()));
        };
        if given[position].replace(value).is_some() {
            let name = callee.parameters[position].1.name.text;
            return Err(refuse(place, format!("`{name}` is given twice")));
        }
    }
    let present = |(value, name): (Option<_>, &str)| {
        value.ok_or_else(|| {
            refuse(
                call.name.place,
                format!("this call gives nothing for `{name}`"),
            )
        })
    };
    given.into_iter().zip(names()).map(present).collect()
}
