//! Compares the results of a replayed call with the interpreter's.

use halocline_dialects::{
    diagnostic::Result,
    geometry::{Bounds, Point},
};
use halocline_passes::analysis::{FieldParameter, Parameter, Signature};
use itertools::Itertools;
use rayon::prelude::*;

use super::variant::Inputs;
use crate::{
    Program,
    array::Array,
    case::{compare, window},
    interpreter,
};

/// A domain of more points is checked only at its two ends, since the interpreter is slow. Its
/// inputs repeat, so the rest holds no new values.
const MAX_WHOLE_POINTS: i64 = 1 << 20;

/// The points of each of those ends.
const END_POINTS: i64 = 1 << 17;

/// What the interpreter stores in one output, within a box.
struct Expected {
    number: usize,
    bounds: Bounds,
    values: Array,
}

/// Refuses the results of `program` unless the interpreter agrees. `fetch` gives the values of an
/// output, whose bounds are those in `planned`.
pub fn check(
    program: Program,
    aliases: &[(usize, usize)],
    inputs: Inputs,
    (planned, fast_math): (&Signature, bool),
    fetch: impl Fn(usize) -> Result<Array> + Sync,
) -> Result<()> {
    let cut = |part| Some((program.cut_to(part).ok()?, part));
    let ends = ends(program.domain()).and_then(|ends| ends.into_iter().map(cut).collect());
    let parts: Vec<_> = ends.unwrap_or_else(|| vec![(program, Bounds::EVERYWHERE)]);
    let mut expected = Vec::new();
    for (program, part) in parts {
        expected.extend(interpret(&program.trimmed(aliases)?, part, inputs)?);
    }
    let outputs = expected.into_iter().into_group_map_by(|each| each.number);
    let outputs = outputs.into_iter().sorted_by_key(|&(number, _)| number);
    let verdict = |(number, parts): (usize, Vec<Expected>)| {
        let (parameter, whole) = (&planned.parameters[number], fetch(number)?);
        let field = parameter.field.as_ref().expect("an output is a field");
        parts
            .into_iter()
            .try_for_each(|Expected { bounds, values, .. }| {
                let found = window::cut(&whole, &window_of(field, bounds))?;
                compare::compare(parameter, &found, &values, fast_math)
            })
    };
    let verdicts: Vec<_> = outputs.collect_vec().into_par_iter().map(verdict).collect();
    verdicts.into_iter().collect()
}

/// The first and the last slab of a large domain, along the longer of i and j.
fn ends(domain: Point) -> Option<[Bounds; 2]> {
    let whole = Bounds::new([0; 3], domain);
    let axis = usize::from(domain[1] >= domain[0]);
    let (size, points) = (domain[axis], whole.volume());
    let width = (END_POINTS / (points / size)).max(1);
    let slabs = [0..width, size - width..size].map(|range| whole.with_range(axis, range));
    (points > MAX_WHOLE_POINTS && 2 * width < size).then_some(slabs)
}

/// Runs a program that stores only within `part`.
fn interpret(program: &Program, part: Bounds, inputs: Inputs) -> Result<Vec<Expected>> {
    let parameters = program.signature().parameters.iter().enumerate();
    let arrays = parameters.clone().map(|(n, each)| inputs.array(n, each));
    let mut arrays: Vec<_> = arrays.try_collect()?;
    interpreter::run(program.module(), &mut arrays)?;
    let stored = |((number, parameter), array): ((usize, &Parameter), Array)| {
        let field = parameter.field.as_ref().filter(|field| field.written)?;
        let shared = |bounds: Bounds, axis: usize| {
            let (lo, hi) = (
                bounds.lo[axis].max(part.lo[axis]),
                bounds.hi[axis].min(part.hi[axis]),
            );
            bounds.with_range(axis, lo..hi)
        };
        let bounds = field.axes.iter().fold(field.bounds, shared);
        let values =
            (!bounds.is_empty()).then(|| window::cut(&array, &window_of(field, bounds)))?;
        Some(values.map(|values| Expected {
            number,
            bounds,
            values,
        }))
    };
    parameters.zip(arrays).filter_map(stored).collect()
}

/// The indices of a box in the array of a field.
fn window_of(field: &FieldParameter, bounds: Bounds) -> window::Window {
    let spatial = field.axes.iter().map(|axis| {
        let index = |at: i64| (at - field.bounds.lo[axis]) as usize;
        index(bounds.lo[axis])..index(bounds.hi[axis])
    });
    let data = field.data.iter().map(|&size| 0..size as usize);
    spatial.chain(data).collect()
}
