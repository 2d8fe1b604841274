//! Seeded random inputs.

use halocline_core::{
    array::Array,
    diagnostic::Result,
    element::Scalar,
    signature::{Parameter, Signature},
};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rayon::prelude::*;

use super::{
    number::Number,
    window::{self, PIECE, Packed, Window},
};

/// The number of consecutive elements drawn from one random generator. Each chunk has its own seed,
/// so the values do not depend on the number of threads.
const CHUNK: usize = 1 << 16;

/// The magnitudes of random floats: away from 0, as they may be divisors, and below 1, so that
/// products do not grow.
const MAGNITUDES: std::ops::Range<f64> = 0.25..1.0;
const INTEGERS: std::ops::Range<i128> = 0..4;

/// Generates random values for one window of each parameter. If `signed`, float fields take both
/// signs; scalars are never negative.
pub fn arrays(signature: &Signature, windows: &[Window], signed: bool) -> Result<Vec<Array>> {
    let parameters = itertools::izip!(0.., &signature.parameters, windows);
    let draw = |(seed, parameter, window): (u64, &Parameter, &Window)| {
        array(parameter, window, seed, signed && parameter.field.is_some())
    };
    parameters.map(draw).collect()
}

fn array(parameter: &Parameter, window: &Window, seed: u64, signed: bool) -> Result<Array> {
    let (element, whole) = (parameter.element, window::whole(&parameter.shape()));
    let mut array = Array::zeros(element, &window::sizes(window))?;
    if *window == whole {
        draw(array.bytes_mut(), 0, element, seed, signed);
        return Ok(array);
    }
    let (width, order) = (element.bytes(), window::fortran_order(whole.len()));
    let (all, mut drawn) = (Packed::fortran(&whole), Vec::new());
    for piece in window::pieces(&whole, &order, PIECE) {
        let Some(part) = window::overlap(&piece, window) else {
            continue;
        };
        // The generator cannot skip values, so start at the beginning of a chunk, which may lie
        // before this piece.
        let (start, needed) = (all.span(&piece).start, all.span(&part));
        let (origin, chunk) = (start / CHUNK * CHUNK, needed.start / CHUNK);
        drawn.resize((needed.end - origin) * width, 0);
        draw(
            &mut drawn[(chunk * CHUNK - origin) * width..],
            chunk,
            element,
            seed,
            signed,
        );
        let source = (&drawn[(start - origin) * width..], &Packed::fortran(&piece));
        window::copy(
            source,
            (array.bytes_mut(), &Packed::fortran(window)),
            &part,
            width,
        );
    }
    Ok(array)
}

/// Fills `bytes` with random elements, starting at the beginning of the chunk with index `first`.
fn draw(bytes: &mut [u8], first: usize, element: Scalar, seed: u64, signed: bool) {
    let chunks = bytes.par_chunks_mut(CHUNK * element.bytes());
    chunks.enumerate().for_each(|(chunk, bytes)| {
        let mut generator = Pcg64Mcg::seed_from_u64(seed << 40 | (first + chunk) as u64);
        for bytes in bytes.chunks_exact_mut(element.bytes()) {
            let number = if element.is_float() {
                let sign = if signed && generator.random() {
                    -1.0
                } else {
                    1.0
                };
                Number::Float(sign * generator.random_range(MAGNITUDES))
            } else {
                Number::Integer(generator.random_range(INTEGERS))
            };
            number.store(element, bytes);
        }
    });
}
