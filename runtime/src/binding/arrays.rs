//! The arguments of a call, and whether they fit the program.

use std::array;

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    element::Scalar,
    geometry::{AXIS_NAMES, Bounds, MAX_EXTENT, Point},
    signature::{FieldParameter, Parameter, Signature},
};

/// The most dimensions of an array.
pub const MAX_RANK: usize = 8;

/// What a call passes for one parameter.
#[derive(Clone, Copy, Debug)]
pub enum Argument {
    /// The bits of a number of the parameter's type, at the low end.
    Scalar(u64),
    /// A field.
    Array(View),
    /// Nothing, for a field that the program does not touch.
    Absent,
}

/// A caller's array. Its dimensions are the field's axes, and then its data dimensions.
#[derive(Clone, Copy, Debug)]
pub struct View {
    /// The address of the element whose indices are all 0.
    pub address: usize,
    /// The type of its elements. `I64` serves for `Index` too.
    pub element: Scalar,
    /// The number of its dimensions.
    pub rank: usize,
    /// Its size along each.
    pub shape: [i64; MAX_RANK],
    /// The elements between neighbours along each.
    pub strides: [i64; MAX_RANK],
    /// The indices of the point (0, 0, 0), along i, j and k. Without them it lies as in a case folder.
    pub origin: Option<Point>,
    /// Whether the program may store to it.
    pub is_writable: bool,
}

/// Refuses arguments that fit the program on no domain.
pub fn check_kinds(signature: &Signature, arguments: &[Argument]) -> Result<()> {
    let (name, needed, given) = (&signature.name, signature.parameters.len(), arguments.len());
    if needed != given {
        let message = format!("`{name}` takes {needed} arguments, not {given}");
        return Err(Diagnostic::new(message));
    }
    let mut pairs = signature.parameters.iter().zip(arguments);
    pairs.try_for_each(|(parameter, argument)| {
        let complaint = match (&parameter.field, argument) {
            (None, Argument::Scalar(_)) | (Some(_), Argument::Absent) => return Ok(()),
            (None, _) => "is a scalar, and needs a number".to_owned(),
            (Some(_), Argument::Scalar(_)) => "is a field, and needs an array".to_owned(),
            (Some(field), Argument::Array(view)) => match view.misfit(parameter.element, field) {
                Some(complaint) => complaint,
                None => return Ok(()),
            },
        };
        Err(refuse(parameter, &complaint))
    })
}

/// The largest domain that the arrays hold, if halos are as they are on that of `signature`.
pub fn largest_domain(signature: &Signature, arguments: &[Argument]) -> Point {
    array::from_fn(|axis| {
        let spare = |(parameter, argument): (&Parameter, &Argument)| {
            let (Some(field), Argument::Array(view)) = (&parameter.field, argument) else {
                return None;
            };
            let size = view.shape[field.axes.iter().position(|own| own == axis)?];
            let origin = view.origin.map_or(-field.bounds.lo[axis], |at| at[axis]);
            Some(size.saturating_sub(origin.saturating_add(field.bounds.hi[axis])))
        };
        let pairs = signature.parameters.iter().zip(arguments);
        let spare = pairs.filter_map(spare).min().unwrap_or(0);
        (signature.domain[axis].saturating_add(spare)).clamp(1, MAX_EXTENT)
    })
}

pub(super) fn refuse(parameter: &Parameter, complaint: &str) -> Diagnostic {
    Diagnostic::new(format!("`{}` {complaint}", parameter.name))
}

impl View {
    /// What is wrong with it as a field of this kind, if anything is.
    fn misfit(&self, element: Scalar, field: &FieldParameter) -> Option<String> {
        let (axes, rank) = (field.axes.rank(), field.axes.rank() + field.data.len());
        let shape = &self.shape[..self.rank.min(MAX_RANK)];
        if self.element != element && (self.element, element) != (Scalar::I64, Scalar::Index) {
            let [needed, given] = [element, self.element].map(Scalar::plain_name);
            Some(format!("needs an array of {needed}, not of {given}"))
        } else if self.rank != rank || rank > MAX_RANK {
            let along = field.axes;
            Some(format!(
                "lies along {along} and needs {rank} dimensions, but its array has the shape {shape:?}"
            ))
        } else if shape[axes..] != field.data {
            let data = &field.data;
            Some(format!(
                "has the data dimensions {data:?}, but its array has the shape {shape:?}"
            ))
        } else {
            None
        }
    }

    /// The index of the point 0 along one dimension, such that the array holds all of `touched`.
    /// An array that has no origin must be of the field's size or, if it `may_be_wider`, centred.
    pub(super) fn origin_along(
        &self,
        (dimension, axis): (usize, usize),
        (field, touched): (Bounds, Bounds),
        domain: Point,
        may_be_wider: bool,
    ) -> std::result::Result<i64, String> {
        let (size, name) = (self.shape[dimension], AXIS_NAMES[axis]);
        let (extra, domain) = (size.saturating_sub(domain[axis]), domain[axis]);
        let needs = |bounds: Bounds| {
            let (lo, hi) = (bounds.lo[axis], bounds.hi[axis]);
            let (below, above) = (-lo, hi - domain);
            // What leaves out some of the domain has no halo to speak of.
            if below < 0 || above < 0 {
                return format!("the points {lo}..{hi}, where the domain is 0..{domain}");
            }
            format!("{domain} for the domain, with a halo of {below} below and {above} above")
        };
        let origin = match self.origin {
            Some(origin) => origin[axis],
            None if size == field.size()[axis] => -field.lo[axis],
            None if may_be_wider && extra >= 0 && extra % 2 == 0 => extra / 2,
            None => {
                let (total, needs) = (field.size()[axis], needs(field));
                return Err(format!(
                    "has {size} points along {name}, but without an origin it needs {total}: {needs}"
                ));
            }
        };
        let [first, end] = [touched.lo, touched.hi].map(|at| origin.saturating_add(at[axis]));
        if first >= 0 && end <= size {
            return Ok(origin);
        }
        Err(format!(
            "has {size} points along {name}, but with its origin at {origin} it needs the indices \
             {first}..{end}: {}",
            needs(touched)
        ))
    }
}
