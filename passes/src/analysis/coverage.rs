//! Checks that every read stays within its field's halo, and within the defined points of its temp.

use std::collections::HashMap;

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    geometry::{AXIS_NAMES, Bounds, Region},
};
use halocline_dialects::{
    ir::{Function, Value, ops::stencil},
    stencil::{Boundary, Buffer, Combine, Load, Position, Reference, Stage},
};
use itertools::Itertools;

use super::{InferredBounds, Memory, bounds_inference::RequiredRegion, signature::domain};

/// Looks through combines and buffers to find the temps that supply `temp` on `range`, each with
/// the box that it supplies. Points on the missing side of a combine are left out.
pub fn pieces(temp: Value<'_>, range: Bounds) -> Vec<(Value<'_>, Bounds)> {
    let (mut pending, mut found) = (vec![(temp, range)], Vec::new());
    while let Some((temp, range)) = pending.pop() {
        if let Some(buffer) = Buffer::defining(temp) {
            pending.push((buffer.temp(), range));
        } else if let Some(combine) = Combine::defining(temp) {
            let sides = combine.sides()[temp.position()]
                .into_iter()
                .zip(combine.halves());
            pending.extend(
                sides
                    .rev()
                    .filter_map(|(side, half)| side.zip(range.intersection(half))),
            );
        } else {
            found.push((temp, range));
        }
    }
    found
}

/// Reports an error if an access may fall outside its field, which means that the halo is too
/// small.
pub fn check_halos<'a>(function: Function<'a>, inferred: &InferredBounds<'a>) -> Result<()> {
    let fits = |required: &RequiredRegion| {
        let field = required.grid.ty().as_grid().filter(|grid| grid.is_field);
        field
            .and_then(|grid| grid.bounds)
            .is_none_or(|whole| whole.includes(required.bounds))
    };
    if inferred.required_regions().iter().all(fits) {
        return Ok(());
    }
    // Reads inside stages are checked before combines and loads, because their error message can
    // name the offending offset.
    let inner = |required: &&RequiredRegion| Reference::of(required.by).is_some();
    let (reads, others): (Vec<&RequiredRegion>, Vec<&RequiredRegion>) =
        inferred.required_regions().iter().partition(inner);
    for required in reads.into_iter().chain(others) {
        for (source, part) in pieces(required.grid, required.bounds) {
            let field = Load::defining(source).map_or(source, Load::field);
            let grid = field.ty().as_grid().filter(|grid| grid.is_field);
            if let Some(whole) = grid
                .and_then(|grid| grid.bounds)
                .filter(|whole| !whole.includes(part))
            {
                let needed = inferred.needed(source).map_or(part, |all| all.hull(part));
                return Err(small_halo(function, required, field, whole, part, needed));
            }
        }
    }
    Ok(())
}

fn small_halo(
    function: Function,
    required: &RequiredRegion,
    field: Value,
    whole: Bounds,
    part: Bounds,
    needed: Bounds,
) -> Diagnostic {
    let leaves = |&axis: &usize| part.lo[axis] < whole.lo[axis] || part.hi[axis] > whole.hi[axis];
    let axis = (0..3).find(leaves).unwrap_or(0);
    let size = domain(function)[axis];
    let (side, reached, halo, has) = match part.lo[axis] < whole.lo[axis] {
        true => ("below", part.lo[axis], -needed.lo[axis], -whole.lo[axis]),
        false => (
            "above",
            part.hi[axis] - 1,
            needed.hi[axis] - size,
            whole.hi[axis] - size,
        ),
    };
    let (name, along, axes) = (
        Memory::of(field).name(),
        AXIS_NAMES[axis],
        field.grid().axes,
    );
    let message = format!(
        "the halo of `{name}` is too small: {} reaches {along} = {reached}, \
         so it needs a halo of {halo} {side} in {along}, but has {has}",
        describe(required),
    );
    let extents = format!(
        "it holds {}, and {} is needed",
        whole.describe(axes),
        needed.describe(axes)
    );
    required
        .by
        .error(message)
        .note_at(field.location().place(), extents)
}

fn describe(required: &RequiredRegion) -> String {
    let verb = if required.writes { "write" } else { "read" };
    match Reference::of(required.by).map(|reference| reference.position) {
        Some(Position::Fixed { offset, along }) => {
            format!("the {verb} at offset {:?}", along.pick(offset))
        }
        Some(Position::Computed { .. }) => format!("the range of this {verb}"),
        None if Boundary::of(required.by).is_some() => "its boundary".to_owned(),
        None if required.by.is(stencil::SWEEP) => "this sweep".to_owned(),
        None => format!("this `{}`", required.by.name()),
    }
}

/// Reports an error if a temp is used outside the bounds in its type, or is read on the missing
/// side of a combine.
pub fn check_definitions(inferred: &InferredBounds) -> Result<()> {
    let gaps = gaps(inferred);
    for required in inferred
        .required_regions()
        .iter()
        .filter(|required| required.grid.ty().is_temp())
    {
        let grid = required.grid.grid();
        let mut undefined = Region::default();
        if let Some(stated) = grid.bounds {
            undefined = Region::from(required.bounds).without(&stated.into());
        }
        if let Some(gaps) = gaps
            .get(&required.grid)
            .filter(|_| Stage::at(required.by).is_some() || Boundary::of(required.by).is_some())
        {
            undefined = undefined.union(&gaps.intersection(&required.bounds.into()));
        }
        if let Some(part) = undefined.boxes().next() {
            let location = required.grid.location();
            let name = location
                .name()
                .map_or("this temp".to_owned(), |name| format!("`{name}`"));
            let message = format!(
                "{name} is not defined at {}, which {} needs",
                part.describe(grid.axes),
                describe(required)
            );
            return Err(required
                .by
                .error(message)
                .note_at(location.place(), "it is defined here"));
        }
    }
    Ok(())
}

/// For each result of a combine, or of a buffer of one, the points that are undefined because they
/// lie on a missing side.
fn gaps<'a>(inferred: &InferredBounds<'a>) -> HashMap<Value<'a>, Region> {
    let mut gaps: HashMap<Value, Region> = HashMap::new();
    // Required regions are in program order, so a combine is visited after its operands.
    let producers = inferred
        .required_regions()
        .iter()
        .flat_map(|required| required.grid.producer());
    for op in producers.unique() {
        let known = |temp| gaps.get(&temp).cloned().unwrap_or_default();
        let missing = |sides: [Option<Value<'a>>; 2], halves: [Bounds; 2]| {
            let parts = sides
                .into_iter()
                .zip(halves)
                .map(|(side, half)| match side {
                    Some(temp) => known(temp).intersection(&half.into()),
                    None => half.into(),
                });
            parts.fold(Region::default(), |all, part| all.union(&part))
        };
        let found = match (Combine::of(op), Buffer::of(op)) {
            (Some(combine), _) => combine
                .sides()
                .into_iter()
                .map(|sides| missing(sides, combine.halves()))
                .collect(),
            (_, buffer) => Vec::from_iter(buffer.map(|buffer| known(buffer.temp()))),
        };
        gaps.extend(op.results().into_iter().zip(found));
    }
    gaps
}
