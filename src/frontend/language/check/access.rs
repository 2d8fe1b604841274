//! Name resolution, and the checking of subscripts.

use std::f64::consts::PI;

use halocline_core::{
    diagnostic::{Diagnostic, Result, suggest},
    element::Scalar,
    geometry::AXIS_NAMES,
};
use itertools::chain;

use super::{
    Binding, Checker, SIZES,
    constant::coordinate,
    types::{Type, Typed},
};
use crate::frontend::{
    language::{
        syntax,
        syntax::{Expr, Name, Operator, Reference, axis_named},
    },
    program,
    program::{Access, ExprKind, Number, Role, Subscript, VERTICAL},
};

const PREDEFINED: [(&str, f64); 3] = [("pi", PI), ("inf", f64::INFINITY), ("nan", f64::NAN)];

impl<'f> Checker<'f> {
    /// Resolves `name` to a variable at the current point. The flag is whether it may take grid
    /// subscripts, which a function's own locals may not.
    pub(super) fn variable(&self, name: Name) -> Option<(Access, bool)> {
        let place = name.place;
        match &self.lookup(name.text)?.0 {
            &Binding::Variable(variable) => {
                Some((Access::here(variable, place), !self.in_function()))
            }
            Binding::Argument { access, on_grid } => Some((
                Access {
                    place,
                    ..access.clone()
                },
                *on_grid,
            )),
            Binding::Field { access, .. } => Some((
                Access {
                    place,
                    ..access.clone()
                },
                true,
            )),
            Binding::Constant(_) => None,
        }
    }

    pub(super) fn read(&mut self, reference: &'f Reference) -> Result<Typed> {
        let name = reference.name;
        if self.is_new_recurrence(reference) {
            self.define(name, self.real, 0)?;
        }
        if let Some(access) = self.access(reference)? {
            let ty = Type::Known(self.program.variables[access.variable].element);
            return Ok(Typed::new(ty, ExprKind::Read(access), name.place));
        }
        let value = self.named_value(name)?;
        if !reference.subscripts.is_empty() {
            let message = format!("`{}` is not a field, so it takes no subscripts", name.text);
            return Err(Diagnostic::at(name.place, message));
        }
        self.count_operations(value.expr.parts().len(), name.place)?;
        let place = name.place;
        Ok(Typed { place, ..value })
    }

    /// Whether this reference, inside a sweep, reads another level of a local whose first
    /// assignment comes later in the sweep's text. The read then defines the local.
    fn is_new_recurrence(&self, Reference { name, subscripts }: &Reference) -> bool {
        !self.in_function()
            && self.lookup(name.text).is_none()
            && self.recurrences.contains(&name.text)
            && subscripts.iter().any(|each| each.axis == Some(VERTICAL))
    }

    /// The value of a name that is not a variable: a constant, a coordinate, a domain size, or a
    /// predefined name such as `pi`.
    fn named_value(&mut self, name: Name) -> Result<Typed> {
        let Name { text, place } = name;
        if let Some((Binding::Constant(value), _)) = self.lookup(text) {
            return Ok(value.clone());
        }
        if let Some(axis) = axis_named(text) {
            let ty = Type::Known(Scalar::I64);
            return Ok(Typed::new(ty, ExprKind::Coordinate(axis), place));
        }
        if let Some(axis) = SIZES.iter().position(|&size| size == text) {
            let size = Number::Whole(self.program.domain[axis]);
            return Ok(Typed::literal(size, place));
        }
        if let Some((name, value)) = self.file.constants.iter().find(|c| c.0.text == text) {
            if !self.constants.contains_key(text) {
                let value = self.in_own_scope(*name, |checker| checker.constant(*name, value))?;
                self.constants.insert(name.text, value);
            }
            return Ok(self.constants[text].clone());
        }
        match PREDEFINED.iter().find(|known| known.0 == text) {
            Some(&(_, value)) => Ok(Typed::literal(Number::Real(value), place)),
            None => Err(self.unknown(name)),
        }
    }

    pub(super) fn unknown(&self, Name { text, place }: Name) -> Diagnostic {
        if let Some(&assigned) = self.expired.get(text) {
            return Diagnostic::at(place, format!("`{text}` is not defined on every path"))
                .note_at(assigned, "it is assigned here, but only under a condition")
                .note("give it a value before the `if` or `while`");
        }
        let known = chain!(
            self.scopes.iter().flat_map(|s| s.names.keys().copied()),
            self.file.constants.iter().map(|constant| constant.0.text),
            SIZES,
            PREDEFINED.map(|known| known.0),
        );
        let error = Diagnostic::at(place, format!("`{text}` is not defined"));
        suggest(error, text, known)
    }

    /// Checks a reference and its subscripts. Returns `None` if the name is not a variable.
    pub(super) fn access(&mut self, reference: &'f Reference) -> Result<Option<Access>> {
        let Some((mut access, on_grid)) = self.variable(reference.name) else {
            return Ok(None);
        };
        let name = reference.name.text;
        let variable = self.program.variables[access.variable].clone();
        let mut given = [false; 3];
        for subscript in &reference.subscripts {
            let refuse = |message: String| Diagnostic::at(subscript.place, message);
            let next_size = variable.data.get(access.data.len());
            let own = |&axis: &usize| on_grid && variable.axes.contains(axis);
            match (subscript.axis.filter(own), next_size) {
                (Some(axis), _) if given[axis] => {
                    let axis = AXIS_NAMES[axis];
                    return Err(refuse(format!("`{name}` has two subscripts along {axis}")));
                }
                (Some(axis), _) => {
                    given[axis] = true;
                    access.position[axis] = self.grid_subscript(subscript, axis)?;
                }
                (None, Some(&size)) if !subscript.absolute => {
                    access.data.push(self.data_index(subscript, size)?);
                }
                _ if variable.role == Role::Scalar => {
                    let error = refuse(format!("`{name}` is a scalar, so it takes no subscripts"));
                    let advice = "a field begins with `in`, `out` or `inout`";
                    return Err(error.note_at(variable.place, advice));
                }
                _ if !on_grid => {
                    let error = refuse(format!("`{name}` is a single value here"));
                    let rule = "a function reads neighbours only of variables passed to it by name";
                    return Err(error.note(rule));
                }
                _ => {
                    return Err(match subscript.axis {
                        Some(axis) => refuse(format!("`{name}` has no axis {}", AXIS_NAMES[axis])),
                        None => refuse(format!("`{name}` has no data dimension for this index"))
                            .note("a subscript on the grid begins with its axis: `i+1`, `k = 0`"),
                    });
                }
            }
        }
        if access.data.len() < variable.data.len() {
            let sizes = &variable.data;
            let message =
                format!("`{name}` needs an index for each of its data dimensions {sizes:?}");
            return Err(Diagnostic::at(access.place, message));
        }
        Ok(Some(access))
    }

    fn data_index(&mut self, subscript: &'f syntax::Subscript, size: i64) -> Result<program::Expr> {
        if let Some(reach) = &subscript.reach {
            let message = "a data index takes no `within`; it is clamped to its dimension";
            return Err(Diagnostic::at(reach.place, message));
        }
        let index = self.integer(&subscript.index)?;
        match index.as_whole().filter(|index| !(0..size).contains(index)) {
            Some(outside) => Err(Diagnostic::at(
                subscript.place,
                format!("the index {outside} lies outside its dimension, 0..{size}"),
            )),
            None => Ok(index),
        }
    }

    fn integer(&mut self, expr: &'f Expr) -> Result<program::Expr> {
        let value = self.expression(expr)?.number()?;
        match value.expr.as_whole().filter(|_| !value.ty.is_float()) {
            Some(constant) => Ok(program::Expr::whole(constant, Scalar::I64)),
            None => value.index(),
        }
    }

    fn grid_subscript(
        &mut self,
        subscript: &'f syntax::Subscript,
        axis: usize,
    ) -> Result<Subscript> {
        let (place, absolute) = (subscript.place, subscript.absolute);
        let index = match absolute {
            true => self.integer(&subscript.index)?,
            false => self.offset(&subscript.index, axis)?.index()?,
        };
        let constant = index.as_whole().map(|n| coordinate(n, place)).transpose()?;
        let reach = match (&subscript.reach, constant) {
            (Some(reach), _) => self.closed_range(reach)?,
            (None, Some(constant)) if absolute => self.level(&subscript.index, constant, axis)?,
            (None, Some(offset)) => return Ok(Subscript::Offset(offset)),
            (None, None) if absolute => 0..self.program.domain[axis],
            (None, None) => {
                let error = Diagnostic::at(place, "a computed offset needs a reach");
                let axis = AXIS_NAMES[axis];
                return Err(error.note(format!(
                    "write `{axis} + n within -2..=2`, or `{axis} = {axis} + n` to reach the whole \
                     domain"
                )));
            }
        };
        if reach.is_empty() {
            return Err(Diagnostic::at(
                place,
                format!("the reach {reach:?} is empty"),
            ));
        }
        Ok(Subscript::Computed {
            index,
            reach,
            absolute,
        })
    }

    /// The offset in a relative subscript: `a - b` for `k + a - b`.
    fn offset(&mut self, expr: &'f Expr, axis: usize) -> Result<Typed> {
        match &*expr.kind {
            syntax::ExprKind::Reference(first) if first.subscripts.is_empty() => {
                Ok(Typed::literal(Number::Whole(0), expr.place))
            }
            syntax::ExprKind::Binary(sign @ (Operator::Add | Operator::Subtract), left, right) => {
                let left = self.nested(1, expr.place, |checker| checker.offset(left, axis))?;
                self.binary(*sign, left, right, expr.place)
            }
            _ => {
                let axis = AXIS_NAMES[axis];
                let message = format!("expected an offset from {axis}, such as `{axis}+1`");
                let advice = format!("any other index is written `{axis} = ...`");
                Err(Diagnostic::at(expr.place, message).note(advice))
            }
        }
    }
}
