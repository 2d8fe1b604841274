//! The domain, and the halo of each field.

use std::array;

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    geometry::{AXIS_NAMES, Axes, Bounds, Point},
};
use halocline_dialects::ir::{Module, Value};
use halocline_passes::analysis::Demand;
use itertools::Itertools;

use super::{
    program::{Boundary, Role, VERTICAL},
    syntax::{Declaration, Stencil},
    translate,
};
use crate::{
    frontend::resize_fields,
    io::case::{
        alignment::{Alignment, Beyond, Span},
        inputs::Extent,
    },
};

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
    is_result: bool,
    field: &'s Declaration<'s>,
    /// Its size along the field's axes.
    size: Point,
    extent: Extent,
    beyond: [Beyond; 3],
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
    let mut used = used_points(&module);
    let alignment = |axis: usize, used: &[Option<Bounds>], domain: Point| {
        let spans = along(axis).map(|each| each.span(axis, used[each.parameter], domain));
        Alignment::new(
            axis,
            &spans.collect_vec(),
            stated.map(|stated| stated[axis]),
        )
    };
    for _ in 0..MAX_GUESSES {
        let fitting = array::from_fn(|axis| {
            alignment(axis, &used, domain)
                .domain()
                .unwrap_or(domain[axis])
        });
        if stated.is_some() || fitting == domain {
            break;
        }
        domain = fitting;
        module = build(domain)?;
        used = used_points(&module);
    }
    let mut bounds = with_domain(&module, &used);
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
    for axis in 0..3 {
        for (each, range) in along(axis).zip(alignment(axis, &used, domain).ranges()?) {
            bounds[each.parameter] = bounds[each.parameter].with_range(axis, range);
        }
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
    for (parameter, (role, field)) in parameters.filter(|(_, (role, _))| role.is_field()) {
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
            is_result: *role != Role::In,
            field,
            size,
            extent,
            beyond: array::from_fn(|axis| beyond(stencil, name.text, axis)),
        });
    }
    let mut pairs = given.iter().tuple_combinations();
    pairs.try_for_each(|(a, b)| a.agrees_with(b))?;
    Ok(given)
}

/// The last rule that applies wins, as it does when the program is checked.
fn beyond(stencil: &Stencil, field: &str, axis: usize) -> Beyond {
    let rule = stencil.boundaries.iter().rfind(|rule| {
        rule.axes.contains(&axis)
            && (rule.fields.is_empty() || rule.fields.iter().any(|name| name.text == field))
    });
    match rule.map(|rule| rule.boundary) {
        None | Some(Boundary::Fixed) => Beyond::Array,
        Some(Boundary::Periodic) => Beyond::Period,
        Some(Boundary::ZeroGradient | Boundary::Nearest) => Beyond::Wall,
    }
}

/// For each parameter, the box around all that is read or written.
fn used_points(module: &Module) -> Vec<Option<Bounds>> {
    let function = module.functions()[0];
    let (demand, arguments) = (Demand::of(function), function.body().arguments());
    arguments
        .into_iter()
        .map(|argument| demand.field_extent(argument))
        .collect()
}

/// For each parameter, the box around the domain and the points that are used.
fn with_domain(module: &Module, used: &[Option<Bounds>]) -> Vec<Bounds> {
    let hull = |(argument, used): (Value, &Option<Bounds>)| {
        let domain = argument.ty().as_grid().and_then(|grid| grid.bounds);
        domain.map_or(Bounds::EVERYWHERE, |domain| {
            used.unwrap_or(domain).hull(domain)
        })
    };
    let arguments = module.functions()[0].body().arguments();
    arguments.into_iter().zip(used).map(hull).collect()
}

impl Given<'_> {
    /// Refuses a dimension that is another axis in each, as one of them is then transposed.
    fn agrees_with(&self, other: &Self) -> Result<()> {
        let are_planes = self.field.axes().rank().min(other.field.axes().rank()) > 1;
        for (own, theirs) in itertools::iproduct!(0..3, 0..3).filter(|(a, b)| are_planes && a != b)
        {
            if let Some(name) = self.dimension(own)
                && other.dimension(theirs) == Some(name)
            {
                let message = format!(
                    "by its position, the dimension `{name}` is {} in `{}`, but {} in `{}`",
                    AXIS_NAMES[own],
                    self.field.name.text,
                    AXIS_NAMES[theirs],
                    other.field.name.text,
                );
                let advice = format!("`--axis {name}=i`, or j or k, says which it is");
                return Err(Diagnostic::at(other.field.name.place, message).note(advice));
            }
        }
        Ok(())
    }

    fn dimension(&self, axis: usize) -> Option<&str> {
        Some(&self.extent.dimensions[axis].as_ref()?.name)
    }

    /// The array along an axis, if these points of it are used.
    fn span(&self, axis: usize, used: Option<Bounds>, domain: Point) -> Span<'_> {
        let reach = used.map_or([0, 0], |used| {
            [-used.lo[axis], used.hi[axis] - domain[axis]]
        });
        let earlier = self
            .extent
            .bounds
            .filter(|own| used.is_none_or(|used| own.includes(used)));
        Span {
            field: self.field.name.text,
            place: self.field.name.place,
            size: self.size[axis],
            dimension: self.extent.dimensions[axis].as_ref(),
            // A result has a value at every point of the domain.
            reach: reach.map(|far| if self.is_result { far.max(0) } else { far }),
            origin: self.extent.origins[axis].or(earlier.map(|own| -own.lo[axis])),
            beyond: self.beyond[axis],
        }
    }
}
