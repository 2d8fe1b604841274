//! Calls: of casts, of the built-in functions, and of the file's own, which are inlined.

use std::mem;

use halocline_core::{
    diagnostic::{Diagnostic, Result, suggest},
    element::Scalar,
};
use halocline_dialects::{ir::Comparison, math};
use itertools::{Itertools, chain};

use super::{
    Binding, Checker, Scope,
    types::{BOOL, ELEMENTS, Type, Typed},
};
use crate::frontend::{
    language::{
        MAX_CALLS_SHOWN, syntax,
        syntax::{Expr, Function, Name},
    },
    program,
    program::{Access, ExprKind, Number, Operation, Role, Statement},
};

/// The built-in functions that map to exact operations rather than to maths routines, each with its
/// number of arguments.
const EXACT: [(&str, Operation, usize); 15] = [
    ("min", Operation::Min, 2),
    ("max", Operation::Max, 2),
    ("mod", Operation::Modulo, 2),
    ("abs", Operation::Abs, 1),
    ("sqrt", Operation::Sqrt, 1),
    ("floor", Operation::Floor, 1),
    ("ceil", Operation::Ceil, 1),
    ("trunc", Operation::Trunc, 1),
    ("round", Operation::Round, 1),
    ("round_away", Operation::RoundAway, 1),
    ("copysign", Operation::CopySign, 2),
    ("fma", Operation::Fma, 3),
    ("isnan", Operation::IsNan, 1),
    ("isinf", Operation::IsInf, 1),
    ("isfinite", Operation::IsFinite, 1),
];

fn built_ins() -> impl Iterator<Item = (&'static str, Operation, usize)> {
    let routine = |f: math::Function| (f.name(), Operation::Routine(f), f.arity());
    chain(EXACT, math::Function::ALL.map(routine))
}

fn takes(name: Name, expected: usize, arguments: &[Expr]) -> Result<()> {
    let (found, plural) = (arguments.len(), if expected == 1 { "" } else { "s" });
    let message = || {
        format!(
            "`{}` takes {expected} argument{plural}, not {found}",
            name.text
        )
    };
    match expected == found {
        true => Ok(()),
        false => Err(Diagnostic::at(name.place, message())),
    }
}

impl<'f> Checker<'f> {
    pub(super) fn call(&mut self, name: Name<'f>, arguments: &'f [Expr]) -> Result<Typed> {
        let functions = &self.file.functions;
        if let Some(function) = functions.iter().find(|f| f.name.text == name.text) {
            takes(name, function.parameters.len(), arguments)?;
            return self.inline_function(function, name, arguments);
        }
        if ELEMENTS.contains(&name.text) {
            takes(name, 1, arguments)?;
            let value = self.expression(&arguments[0])?;
            return self.cast(value, name);
        }
        let Some((_, operation, arity)) = built_ins().find(|known| known.0 == name.text) else {
            return Err(self.unknown_function(name));
        };
        if !(matches!(operation, Operation::Min | Operation::Max) && arguments.len() > arity) {
            takes(name, arity, arguments)?;
        }
        let (first, rest) = arguments.split_at(arity);
        let first = first.iter().map(|each| self.expression(each));
        let first = first.try_collect()?;
        let first = self.operation(operation, first, name.place)?;
        self.nested(rest.len(), name.place, |checker| {
            rest.iter().try_fold(first, |value, next| {
                let operands = vec![value, checker.expression(next)?];
                checker.operation(operation, operands, name.place)
            })
        })
    }

    fn unknown_function(&self, name: Name) -> Diagnostic {
        let text = name.text;
        let error = Diagnostic::at(name.place, format!("there is no function `{text}`"));
        if self.file.stencil(text).is_some() {
            return error.note(format!(
                "`{text}` is a stencil, whose call is a statement of its own"
            ));
        }
        if self.lookup(text).is_some() {
            return error.note(format!("a neighbour is written `{text}[i+1]`"));
        }
        let own = self.file.functions.iter().map(|f| f.name.text);
        let known = chain!(own, built_ins().map(|f| f.0).collect_vec(), ELEMENTS);
        suggest(error, text, known)
    }

    fn cast(&self, value: Typed, to: Name) -> Result<Typed> {
        let (element, place) = (self.element_named(to)?, to.place);
        let ty = Type::Known(element);
        if ty == BOOL && value.ty != BOOL {
            let operands = vec![value, Typed::literal(Number::Whole(0), place)];
            return self.operation(Operation::Compare(Comparison::Ne), operands, place);
        }
        let expr = match value.as_literal() {
            Some(number) if !element.is_float() => {
                program::Expr::whole(narrow(number, element), element)
            }
            _ if element.is_float() => value.converted(ty)?,
            _ => {
                let own = Type::Known(self.exact(value.ty));
                let expr = value.converted(own)?;
                Typed {
                    ty: own,
                    expr,
                    place,
                }
                .converted(ty)?
            }
        };
        Ok(Typed { ty, expr, place })
    }

    fn inline_function(
        &mut self,
        function: &'f Function,
        call: Name<'f>,
        arguments: &'f [Expr],
    ) -> Result<Typed> {
        self.called.insert(call.text, function);
        let mut statements = Vec::new();
        let pairs = function.parameters.iter().zip(arguments);
        let bindings: Vec<_> = pairs
            .map(|(&parameter, argument)| self.argument(parameter, argument, &mut statements))
            .try_collect()?;
        let result = self.in_own_scope(function.name, |checker| {
            for (&parameter, binding) in function.parameters.iter().zip(bindings) {
                checker.bind(parameter, binding, 0)?;
            }
            statements.extend(checker.statements(&function.body)?);
            checker.expression(&function.result)
        });
        let (place, remark) = (call.place, || format!("in this call of `{}`", call.text));
        let result = result.map_err(|error| match error.notes.len() {
            0..MAX_CALLS_SHOWN => error.note_at(place, remark()),
            _ => error,
        })?;
        Ok(match statements.is_empty() {
            true => Typed { place, ..result },
            false => Typed::new(result.ty, ExprKind::Block(statements, result.expr), place),
        })
    }

    /// Runs `inner` in a fresh scope, to check the file-level function or constant `name` without
    /// access to the caller's names. Refuses recursion.
    pub(super) fn in_own_scope(
        &mut self,
        name: Name<'f>,
        inner: impl FnOnce(&mut Self) -> Result<Typed>,
    ) -> Result<Typed> {
        if self.calls.iter().any(|call| call.place == name.place) {
            let message = format!("`{}` is defined in terms of itself", name.text);
            return Err(Diagnostic::at(name.place, message));
        }
        self.calls.push(name);
        let scopes = mem::replace(&mut self.scopes, vec![Scope::default()]);
        let expired = mem::take(&mut self.expired);
        let result = self.nested(8, name.place, inner);
        (self.scopes, self.expired) = (scopes, expired);
        self.calls.pop();
        result
    }

    /// Binds one argument of a function call. A variable is passed by reference, so that the
    /// function may read its neighbours. Any other non-constant value is evaluated once, by an
    /// assignment appended to `statements`.
    fn argument(
        &mut self,
        parameter: Name,
        argument: &'f Expr,
        statements: &mut Vec<Statement>,
    ) -> Result<Binding> {
        let mut on_grid = false;
        if let syntax::ExprKind::Reference(reference) = &*argument.kind
            && let Some((access, movable)) = self.variable(reference.name)
        {
            on_grid = movable;
            if reference.subscripts.is_empty() {
                return Ok(Binding::Argument { access, on_grid });
            }
        }
        let value = self.expression(argument)?;
        if let Some(access) = value.expr.as_read().filter(|read| read.is_fixed()).cloned() {
            return Ok(Binding::Argument { access, on_grid });
        }
        if let ExprKind::Number(_) | ExprKind::Coordinate(_) = *value.expr.kind {
            return Ok(Binding::Constant(value));
        }
        let element = value.ty.or(self.real);
        let variable = self.add_variable(parameter, Role::Scratch, element);
        let access = Access::here(variable, argument.place);
        statements.push(Statement::Assign(
            access.clone(),
            value.assigned_to(element)?,
        ));
        let on_grid = false;
        Ok(Binding::Argument { access, on_grid })
    }
}

/// Converts a constant to the integer type `element`: a float saturates, and an integer wraps.
fn narrow(number: Number, element: Scalar) -> i64 {
    let unused = 64 - element.bits();
    match number {
        Number::Whole(value) if element == Scalar::Bool => value,
        Number::Whole(value) => value << unused >> unused,
        Number::Real(value) => (value as i64).clamp(i64::MIN >> unused, i64::MAX >> unused),
    }
}
