//! Compares the results of a replayed call with the interpreter's.

use halocline_core::{
    array::Array,
    diagnostic::Result,
    geometry::{Bounds, Point},
    signature::{FieldParameter, Parameter, Signature},
};
use itertools::{Itertools, izip};
use rayon::prelude::*;

use super::variant::Inputs;
use crate::{
    Program, interpreter,
    interpreter::accuracy::Reference,
    io::case::{window, window::Packed},
};

/// A domain of more points is checked only at its two ends, since the interpreter is slow. Its
/// inputs repeat, so the rest holds no new values.
const MAX_WHOLE_POINTS: i64 = 1 << 20;

/// The points of each of those ends.
const END_POINTS: i64 = 1 << 15;

/// Refuses the results of `program` unless the interpreter agrees. `fetch` gives the values of an
/// output, whose bounds are those in `planned`.
pub fn check(
    program: Program,
    aliases: &[(usize, usize)],
    inputs: Inputs,
    (planned, fast_math): (&Signature, bool),
    fetch: impl Fn(usize) -> Result<Array> + Sync,
) -> Result<()> {
    let cut = |part| Some((program.restricted_to(part).ok()?, part));
    let ends = ends(program.domain()).and_then(|ends| ends.into_iter().map(cut).collect());
    let parts: Vec<_> = ends.unwrap_or_else(|| vec![(program, Bounds::EVERYWHERE)]);
    let trimmed = |(program, part): (Program, _)| Ok((program.trimmed(aliases)?, part));
    let parts: Vec<_> = parts.into_iter().map(trimmed).collect::<Result<_>>()?;
    let boxes = parts
        .iter()
        .map(|(program, part)| stored(program.signature(), *part));
    let boxes = boxes.collect_vec();
    // An output may be large, so each is fetched once, and only its boxes are kept.
    let pieces_of = |(number, parameter): (usize, &Parameter)| {
        let own = boxes.iter().map(|all| all[number]);
        let Some(field) = (parameter.field.as_ref()).filter(|_| own.clone().any(|it| it.is_some()))
        else {
            return Ok(Vec::new());
        };
        let whole = fetch(number)?;
        let cut = |bounds| window::cut(&whole, &window_of(field, bounds));
        own.map(|bounds| bounds.map(cut).transpose()).collect()
    };
    let pieces = planned.parameters.par_iter().enumerate().map(pieces_of);
    let pieces: Vec<Vec<Option<Array>>> = pieces.collect::<Result<_>>()?;
    for (side, (program, _)) in parts.iter().enumerate() {
        let signature = program.signature();
        let arrays = || {
            let parameters = signature.parameters.iter().enumerate();
            parameters
                .map(|(n, each)| inputs.array(n, each))
                .collect::<Result<Vec<_>>>()
        };
        let mut found = arrays()?;
        for (array, parameter, bounds, pieces) in
            izip!(&mut found, &signature.parameters, &boxes[side], &pieces)
        {
            if let (Some(field), Some(bounds), Some(Some(piece))) =
                (&parameter.field, bounds, pieces.get(side))
            {
                let (part, whole) = (
                    window_of(field, *bounds),
                    Packed::fortran(&window::whole(array.shape())),
                );
                let source = (piece.bytes(), &Packed::fortran(&part));
                window::copy(
                    source,
                    (array.bytes_mut(), &whole),
                    &part,
                    parameter.element.bytes(),
                );
            }
        }
        let reference = Reference {
            signature,
            module: program.module(),
            run: &|module, arrays| interpreter::run(module, arrays),
        };
        reference.compare(arrays()?, &found, fast_math)?;
    }
    Ok(())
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

/// For each output, the box of it that lies within `part`.
fn stored(signature: &Signature, part: Bounds) -> Vec<Option<Bounds>> {
    let within = |parameter: &Parameter| {
        let field = parameter.field.as_ref().filter(|field| field.written)?;
        let shared = |bounds: Bounds, axis: usize| {
            let (lo, hi) = (
                bounds.lo[axis].max(part.lo[axis]),
                bounds.hi[axis].min(part.hi[axis]),
            );
            bounds.with_range(axis, lo..hi)
        };
        Some(field.axes.iter().fold(field.bounds, shared)).filter(|bounds| !bounds.is_empty())
    };
    signature.parameters.iter().map(within).collect()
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
