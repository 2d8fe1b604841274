//! Seeded random inputs.

use halocline_dialects::{
    diagnostic::Result,
    ir::{Module, Op},
};
use halocline_passes::analysis::{Parameter, Signature};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rayon::prelude::*;

use super::number::Number;
use crate::array::Array;

/// The elements that one generator draws, so that the number of threads changes nothing.
const CHUNK: usize = 1 << 16;

/// Floats keep away from 0, which may divide, and below 1, so that products do not grow.
const MAGNITUDES: std::ops::Range<f64> = 0.25..1.0;
const INTEGERS: std::ops::Range<i128> = 0..4;

/// One array for each parameter. The floats of fields take both signs, so that upwind branches go
/// both ways, unless the program does something that negative numbers may make infinite or NaN.
pub fn arrays(module: &Module, signature: &Signature) -> Result<Vec<Array>> {
    let signed = !module
        .root()
        .descendants()
        .into_iter()
        .any(prefers_positives);
    let parameters = (0..).zip(&signature.parameters);
    let draw = |(seed, parameter): (u64, &Parameter)| {
        array(parameter, seed, signed && parameter.field.is_some())
    };
    parameters.map(draw).collect()
}

fn prefers_positives(op: Op) -> bool {
    match op.name() {
        "math.sqrt" | "stencil.math" | "scf.while" => true,
        "arith.divf" => op.operand(1).constant().is_none(),
        _ => false,
    }
}

fn array(parameter: &Parameter, seed: u64, signed: bool) -> Result<Array> {
    let element = parameter.element;
    let mut array = Array::zeros(element, &parameter.shape())?;
    let chunks = array.bytes_mut().par_chunks_mut(CHUNK * element.bytes());
    chunks.enumerate().for_each(|(chunk, bytes)| {
        let mut generator = Pcg64Mcg::seed_from_u64(seed << 40 | chunk as u64);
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
    Ok(array)
}
