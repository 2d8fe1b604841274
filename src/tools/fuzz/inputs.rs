//! Random input values for fuzzed programs.

use halocline_core::{array::Array, diagnostic::Result, element::Scalar, signature::Parameter};
use serde::{Deserialize, Serialize};

use super::{CRC, generate::Random, print::NEVER};
use crate::io::case::number::Number;

/// The settings that fully determine a program's input values.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Inputs {
    pub seed: u64,
    /// Whether the values include zeros of both signs, subnormals, infinities and extreme integers.
    pub special: bool,
}

impl Inputs {
    /// Generates the values of one parameter. They are seeded by its name, so they do not change
    /// when the reducer removes other parameters.
    pub fn array(self, parameter: &Parameter) -> Result<Array> {
        let element = parameter.element;
        let mut array = Array::zeros(element, &parameter.shape())?;
        if parameter.name != NEVER {
            let mut random = Random::new(self.seed ^ CRC.checksum(parameter.name.as_bytes()));
            for bytes in array.bytes_mut().chunks_exact_mut(element.bytes()) {
                let is_special = self.special && random.chance(0.15);
                let draw = if is_special { special } else { ordinary };
                draw(&mut random, element).store(element, bytes);
            }
        }
        Ok(array)
    }
}

fn ordinary(random: &mut Random, element: Scalar) -> Number {
    match (element.is_float(), random.chance(0.7)) {
        (true, _) => Number::Float(random.pick(&[-1.0, 1.0]) * random.within(0.25..=3.0)),
        (false, true) => Number::Integer(random.within(-4..=4)),
        (false, false) => Number::Integer(random.within(-1000..=1000)),
    }
}

fn special(random: &mut Random, element: Scalar) -> Number {
    let (least_normal, most) = match element {
        Scalar::F32 => (f32::MIN_POSITIVE.into(), f32::MAX.into()),
        Scalar::F64 => (f64::MIN_POSITIVE, f64::MAX),
        _ => {
            let least = -1 << (element.bits() - 1);
            return Number::Integer(random.pick(&[0, -1, least, !least]));
        }
    };
    let size = random.pick(&[
        0.0,
        0.0,
        0.0,
        least_normal / 8.0,
        0.5,
        2.5,
        most,
        f64::INFINITY,
    ]);
    Number::Float(random.pick(&[-size, size]))
}
