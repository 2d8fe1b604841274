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

/// A domain with more points than this is checked only on a slab at each end, since the interpreter
/// is slow. The inputs are a tiled sample, so the middle holds no new values.
const MAX_WHOLE_POINTS: i64 = 1 << 20;

/// The approximate number of points in each of the two slabs checked on a large domain.
const END_POINTS: i64 = 1 << 15;

/// Fails unless the results of a replayed call agree with the interpreter's. `fetch(n)` downloads
/// output parameter `n`, whose bounds are given by `planned`, the signature of the executable plan.
pub fn check(
    program: Program,
    aliases: &[(usize, usize)],
    inputs: Inputs,
    (planned, fast_math): (&Signature, bool),
    fetch: impl Fn(usize) -> Result<Array> + Sync,
) -> Result<()> {
    let cut = |subdomain| Some((program.restricted_to(subdomain).ok()?, subdomain));
    let ends = ends(program.domain()).and_then(|ends| ends.into_iter().map(cut).collect());
    let subdomains: Vec<_> = ends.unwrap_or_else(|| vec![(program, Bounds::EVERYWHERE)]);
    let trimmed = |(program, subdomain): (Program, _)| Ok((program.trimmed(aliases)?, subdomain));
    let subdomains: Vec<_> = subdomains.into_iter().map(trimmed).collect::<Result<_>>()?;
    let boxes = subdomains
        .iter()
        .map(|(program, subdomain)| stored(program.signature(), *subdomain));
    let boxes = boxes.collect_vec();
    // An output may be large, so download each only once, and keep just the boxes to be checked.
    let excerpts_of = |(number, parameter): (usize, &Parameter)| {
        let own = boxes.iter().map(|all| all[number]);
        let Some(field) = (parameter.field.as_ref()).filter(|_| own.clone().any(|it| it.is_some()))
        else {
            return Ok(Vec::new());
        };
        let whole = fetch(number)?;
        let cut = |bounds| window::cut(&whole, &window_of(field, bounds));
        own.map(|bounds| bounds.map(cut).transpose()).collect()
    };
    let excerpts = planned.parameters.par_iter().enumerate().map(excerpts_of);
    let excerpts: Vec<Vec<Option<Array>>> = excerpts.collect::<Result<_>>()?;
    for (side, (program, _)) in subdomains.iter().enumerate() {
        let signature = program.signature();
        let arrays = || {
            let parameters = signature.parameters.iter().enumerate();
            parameters
                .map(|(n, each)| inputs.array(n, each))
                .collect::<Result<Vec<_>>>()
        };
        let mut found = arrays()?;
        for (array, parameter, bounds, excerpts) in
            izip!(&mut found, &signature.parameters, &boxes[side], &excerpts)
        {
            if let (Some(field), Some(bounds), Some(Some(excerpt))) =
                (&parameter.field, bounds, excerpts.get(side))
            {
                let (checked, whole) = (
                    window_of(field, *bounds),
                    Packed::fortran(&window::whole(array.shape())),
                );
                let source = (excerpt.bytes(), &Packed::fortran(&checked));
                window::copy(
                    source,
                    (array.bytes_mut(), &whole),
                    &checked,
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

/// The first and last slab of a large domain, along the longer of i and j. Returns `None` if the
/// domain is to be checked whole.
fn ends(domain: Point) -> Option<[Bounds; 2]> {
    let whole = Bounds::new([0; 3], domain);
    let axis = usize::from(domain[1] >= domain[0]);
    let (size, points) = (domain[axis], whole.volume());
    let width = (END_POINTS / (points / size)).max(1);
    let slabs = [0..width, size - width..size].map(|range| whole.with_range(axis, range));
    (points > MAX_WHOLE_POINTS && 2 * width < size).then_some(slabs)
}

/// For each parameter, the intersection of its bounds with `subdomain`; `None` if that is empty or
/// the parameter is not written.
fn stored(signature: &Signature, subdomain: Bounds) -> Vec<Option<Bounds>> {
    let within = |parameter: &Parameter| {
        let field = parameter.field.as_ref().filter(|field| field.written)?;
        let shared = |bounds: Bounds, axis: usize| {
            let (lo, hi) = (
                bounds.lo[axis].max(subdomain.lo[axis]),
                bounds.hi[axis].min(subdomain.hi[axis]),
            );
            bounds.with_range(axis, lo..hi)
        };
        Some(field.axes.iter().fold(field.bounds, shared)).filter(|bounds| !bounds.is_empty())
    };
    signature.parameters.iter().map(within).collect()
}

/// Converts `bounds`, in domain coordinates, to index ranges in the field's array.
fn window_of(field: &FieldParameter, bounds: Bounds) -> window::Window {
    let spatial = field.axes.iter().map(|axis| {
        let index = |at: i64| (at - field.bounds.lo[axis]) as usize;
        index(bounds.lo[axis])..index(bounds.hi[axis])
    });
    let data = field.data.iter().map(|&size| 0..size as usize);
    spatial.chain(data).collect()
}
