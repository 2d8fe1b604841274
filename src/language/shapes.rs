//! The domain, and the halo of each field.

use std::array;

use halocline_dialects::{
    diagnostic::{Diagnostic, Result},
    geometry::{AXIS_NAMES, Axes, Bounds, Point},
    ir::{Module, Value},
};
use halocline_passes::analysis::Demand;
use itertools::Itertools;

use super::{
    program::{Role, VERTICAL},
    syntax::{Declaration, Stencil},
    translate,
};
use crate::{case::inputs::Extent, read::resize_fields};

/// Tells of the array that is given for a field, if one is, by the field's name, its axes and the
/// number of its data dimensions.
pub type Shapes<'s> = &'s dyn Fn(&str, Axes, usize) -> Result<Option<Extent>>;

const DEFAULT_DOMAIN: Point = [64, 64, 32];

/// Halos can depend on the domain, as that of `u[k = 40]` does, so the search may take turns.
pub const MAX_GUESSES: usize = 4;

/// An array that is given for a field.
struct Given<'s> {
    /// The field's position among the parameters.
    parameter: usize,
    field: &'s Declaration<'s>,
    /// Its size along the field's axes.
    size: Point,
    extent: Extent,
}

/// Builds the stencil for its domain, and gives each field its halo. Also tells whether some of
/// the domain is the default.
pub fn fit(
    stencil: &Stencil,
    stated: Option<Point>,
    shapes: Shapes,
    build: impl Fn(Point) -> Result<Module>,
) -> Result<(Module, bool)> {
    let given = given(stencil, shapes)?;
    let along = |axis| {
        given
            .iter()
            .filter(move |each| each.field.axes().contains(axis))
    };
    let mut domain = stated.unwrap_or(array::from_fn(|axis| {
        let used = stencil.axes().contains(axis);
        let smallest = along(axis).map(|each| each.size[axis]).min();
        smallest.unwrap_or(if used { DEFAULT_DOMAIN[axis] } else { 1 })
    }));
    let mut module = build(domain)?;
    let mut bounds = aligned(inferred(&module), &given);
    for _ in 0..MAX_GUESSES {
        let fitting = array::from_fn(|axis| {
            let spare = |each: &Given| each.size[axis] - bounds[each.parameter].size()[axis];
            (domain[axis] + along(axis).map(spare).min().unwrap_or(0)).max(1)
        });
        if stated.is_some() || fitting == domain {
            break;
        }
        domain = fitting;
        module = build(domain)?;
        bounds = aligned(inferred(&module), &given);
    }
    // An undefined read is a truer cause than the shape that it makes an array miss.
    translate::finish(&mut module).map_err(|error| advise_on_output(error, stencil))?;
    let is_far = |n: &i64| i32::try_from(*n).is_err();
    for ((role, field), Bounds { lo, hi }) in stencil.parameters.iter().zip(&bounds) {
        if role.is_field() && lo.iter().chain(hi).any(is_far) {
            let message = format!(
                "the halo of `{}` reaches beyond 32-bit coordinates",
                field.name.text
            );
            return Err(Diagnostic::at(field.name.place, message));
        }
    }
    for each in &given {
        let needed = bounds[each.parameter];
        bounds[each.parameter] = each.bounds(needed, domain, stated.is_some())?;
    }
    resize_fields(&mut module, &bounds)?;
    let unknown = |axis| along(axis).next().is_none();
    let is_default = stated.is_none() && stencil.axes().iter().any(unknown);
    Ok((module, is_default))
}

/// Says what to do if the undefined point that an error names is one of an `out` field.
fn advise_on_output(mut error: Diagnostic, stencil: &Stencil) -> Diagnostic {
    let is_named =
        |field: &Declaration| error.message.starts_with(&format!("`{}`", field.name.text));
    let mut parameters = stencil.parameters.iter();
    let Some((_, field)) = parameters.find(|(role, field)| *role == Role::Out && is_named(field))
    else {
        return error;
    };
    error.notes.clear();
    let rule =
        "an `out` field holds only what earlier statements assigned; `inout` reads its input too";
    let error = error.note_at(field.name.place, rule);
    match field.axes().contains(VERTICAL) {
        true => error.note(
            "to build on the level before, assign the first level, then the others in `forward` or `backward`",
        ),
        false => error,
    }
}

fn given<'s>(stencil: &'s Stencil, shapes: Shapes) -> Result<Vec<Given<'s>>> {
    let mut given = Vec::new();
    let parameters = stencil.parameters.iter().enumerate();
    for (parameter, (_, field)) in parameters.filter(|(_, (role, _))| role.is_field()) {
        let (name, axes) = (field.name, field.axes());
        let data_rank = field.shape.as_ref().map_or(0, |shape| shape.1.len());
        let Some(extent) = shapes(name.text, axes, data_rank)? else {
            continue;
        };
        let (shape, rank) = (&extent.shape, axes.rank() + data_rank);
        if shape.len() != rank || shape.iter().any(|&size| !(1..=1 << 30).contains(&size)) {
            let message = format!(
                "`{}` has {rank} dimensions, but its array has the shape {shape:?}",
                name.text
            );
            let error = Diagnostic::at(name.place, message);
            return Err(match shape.is_empty() {
                true => error.note("a scalar is declared without `in`"),
                false => error,
            });
        }
        let size = axes.spread(&shape.iter().map(|&size| size as i64).collect_vec(), 1);
        given.push(Given {
            parameter,
            field,
            size,
            extent,
        });
    }
    let mut pairs = given.iter().tuple_combinations();
    pairs.try_for_each(|(a, b)| a.agrees_with(b))?;
    Ok(given)
}

/// Fields on the same dimension of a file lie on the same points, so each gets the halo of all.
fn aligned(needed: Vec<Bounds>, given: &[Given]) -> Vec<Bounds> {
    let mut bounds = needed.clone();
    for (own, other, axis) in itertools::iproduct!(given, given, 0..3) {
        let dimension = &own.extent.dimensions[axis];
        if dimension.is_some() && *dimension == other.extent.dimensions[axis] {
            let own = &mut bounds[own.parameter];
            *own = own.with_range(axis, own.hull(needed[other.parameter]).range(axis));
        }
    }
    bounds
}

/// For each parameter, the box around the domain and all that is read or written.
fn inferred(module: &Module) -> Vec<Bounds> {
    let function = module.functions()[0];
    let demand = Demand::of(function);
    let bounds = |argument: Value| {
        let domain = argument.ty().as_grid()?.bounds?;
        Some(
            demand
                .field_extent(argument)
                .map_or(domain, |used| used.hull(domain)),
        )
    };
    let arguments = function.body().arguments().into_iter();
    arguments
        .map(|each| bounds(each).unwrap_or(Bounds::EVERYWHERE))
        .collect()
}

impl Given<'_> {
    /// Refuses a dimension that is another axis in each, as one of them is then transposed.
    fn agrees_with(&self, other: &Self) -> Result<()> {
        let are_planes = self.field.axes().rank().min(other.field.axes().rank()) > 1;
        for (own, theirs) in itertools::iproduct!(0..3, 0..3).filter(|(a, b)| are_planes && a != b)
        {
            if let Some(name) = &self.extent.dimensions[own]
                && other.extent.dimensions[theirs].as_ref() == Some(name)
            {
                let message = format!(
                    "by its position, the dimension `{name}` is {} in `{}`, but {} in `{}`",
                    AXIS_NAMES[own],
                    self.field.name.text,
                    AXIS_NAMES[theirs],
                    other.field.name.text,
                );
                let advice = "give its coordinate variable the attribute `axis`: X, Y or Z";
                return Err(Diagnostic::at(other.field.name.place, message).note(advice));
            }
        }
        Ok(())
    }

    /// Where the array lies: on just what is needed or, if it `may_be_wider`, around the domain.
    fn bounds(&self, needed: Bounds, domain: Point, may_be_wider: bool) -> Result<Bounds> {
        if let Some(stated) = self.extent.bounds.filter(|stated| stated.includes(needed)) {
            return Ok(stated);
        }
        self.field.axes().iter().try_fold(needed, |bounds, axis| {
            let (size, extra) = (self.size[axis], self.size[axis] - domain[axis]);
            let centred = bounds.with_range(axis, -extra / 2..domain[axis] + extra / 2);
            if size == needed.size()[axis] {
                return Ok(bounds);
            }
            if may_be_wider && extra % 2 == 0 && centred.includes(bounds) {
                return Ok(centred);
            }
            let message = format!(
                "the array of `{}` has {size} points along {}, but needs {}: {} for the domain, \
                 with a halo of {} below and {} above",
                self.field.name.text,
                AXIS_NAMES[axis],
                needed.size()[axis],
                domain[axis],
                -needed.lo[axis],
                needed.hi[axis] - domain[axis],
            );
            Err(Diagnostic::at(self.field.name.place, message).note(match may_be_wider {
                true => "a wider halo must be equal on both sides",
                false => "with `--domain`, an array may have any wider halo that is equal on both sides",
            }))
        })
    }
}
