//! Finds aliases: fields of the same type whose points coincide in memory, at least one of them
//! written. In GT4Py each sees the others' assignments, so the backend merges them into one field.

use halocline::{
    Diagnostic,
    embed::{self, Argument, Fault, FieldParameter, Parameter, Stencil, View},
    geometry::{Bounds, Point},
};

/// A field whose argument is an array of the right type, with a stated origin.
struct Placed<'a> {
    number: usize,
    parameter: &'a Parameter,
    field: &'a FieldParameter,
    view: &'a View,
    origin: Point,
    /// The address of the domain's first point.
    address: usize,
}

/// Returns `(alias, field)` pairs of parameter numbers, where the array of `field` serves for both.
/// Returns none if some array does not fit its own field, so that the call itself reports why.
pub fn find(
    stencil: &Stencil,
    domain: Option<Point>,
    arguments: &[Argument],
) -> embed::Result<Vec<(usize, usize)>> {
    let pairs = stencil.signature().parameters.iter().zip(arguments);
    let fields = Vec::from_iter(pairs.enumerate().filter_map(Placed::new));
    let has_alias = |a: &Placed| fields.iter().any(|b| a.number != b.number && a.is_like(b));
    if !fields.iter().any(|a| a.field.written && has_alias(a)) {
        return Ok(Vec::new());
    }
    let touched = stencil.outline(domain)?.touched;
    let mut groups: Vec<Vec<(&Placed, Bounds)>> = Vec::new();
    for field in &fields {
        let Some(bounds) = touched[field.number] else {
            continue;
        };
        if !field.holds(bounds) || field.field.written && !field.view.is_writable {
            return Ok(Vec::new());
        }
        let is_own =
            |group: &Vec<(&Placed, _)>| group.iter().all(|(alias, _)| alias.is_like(field));
        match groups.iter().position(is_own) {
            Some(own) => groups[own].push((field, bounds)),
            None => groups.push(vec![(field, bounds)]),
        }
    }
    groups.retain(|group| group.iter().any(|(alias, _)| alias.field.written));
    let mut aliases = Vec::new();
    for group in groups {
        let members = || group.iter().map(|&(alias, _)| alias);
        let holds_all = |alias: &Placed| group.iter().all(|&(_, bounds)| alias.holds(bounds));
        let Some(widest) = members().find(|alias| alias.view.is_writable && holds_all(alias))
        else {
            let names =
                Vec::from_iter(members().map(|alias| format!("`{}`", alias.parameter.name)));
            let diagnostic = Diagnostic::new(format!(
                "{} are one field, but no writable one of their arrays holds all that they touch",
                names.join(" and ")
            ));
            let fault = Fault::Arguments;
            return Err(embed::Error { fault, diagnostic });
        };
        let others = members().filter(|alias| alias.number != widest.number);
        aliases.extend(others.map(|alias| (alias.number, widest.number)));
    }
    Ok(aliases)
}

impl<'a> Placed<'a> {
    fn new((number, pair): (usize, (&'a Parameter, &'a Argument))) -> Option<Self> {
        let (parameter, Argument::Array(view)) = pair else {
            return None;
        };
        let (field, origin) = (parameter.field.as_ref()?, view.origin?);
        let data = view.shape.get(field.axes.rank()..view.rank)?;
        let steps = field.axes.iter().zip(view.strides);
        let steps = steps.map(|(axis, stride)| origin[axis].wrapping_mul(stride) as usize);
        let offset = (steps.fold(0, usize::wrapping_add)).wrapping_mul(view.element.bytes());
        (view.element == parameter.element && data == field.data).then_some(Self {
            number,
            parameter,
            field,
            view,
            origin,
            address: view.address.wrapping_add(offset),
        })
    }

    fn is_like(&self, other: &Self) -> bool {
        let kind = |of: &Self| (of.view.element, of.field.axes, of.field.data.as_slice());
        let agree = |n| (self.stride(n).zip(other.stride(n))).is_none_or(|(a, b)| a == b);
        self.address == other.address && kind(self) == kind(other) && (0..self.view.rank).all(agree)
    }

    /// The stride of a dimension, or `None` if it has size 1 and the origin is at index 0. Such a
    /// stride is never used, and libraries report different values for it.
    fn stride(&self, dimension: usize) -> Option<i64> {
        let axis = self.field.axes.iter().nth(dimension);
        let counts = self.view.shape[dimension] > 1 || axis.is_some_and(|a| self.origin[a] != 0);
        counts.then_some(self.view.strides[dimension])
    }

    fn holds(&self, Bounds { lo, hi }: Bounds) -> bool {
        let mut sizes = self.field.axes.iter().zip(self.view.shape);
        sizes.all(|(a, size)| self.origin[a] + lo[a] >= 0 && self.origin[a] + hi[a] <= size)
    }
}
