//! The values that programs run on.

use halocline_core::{array::Array, diagnostic::Result, element::Scalar, signature::Parameter};
use serde::{Deserialize, Serialize};

use super::{CRC, generate::Dice, print::NEVER};
use crate::io::case::number::Number;

/// All that decides the inputs of a program.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Inputs {
    pub seed: u64,
    /// Whether they include zeros of both signs, subnormals, infinities and extreme integers.
    pub special: bool,
}

impl Inputs {
    /// The values of a parameter depend on its name, so they stay when others are taken away.
    pub fn array(self, parameter: &Parameter) -> Result<Array> {
        let element = parameter.element;
        let mut array = Array::zeros(element, &parameter.shape())?;
        if parameter.name != NEVER {
            let mut dice = Dice::new(self.seed ^ CRC.checksum(parameter.name.as_bytes()));
            for bytes in array.bytes_mut().chunks_exact_mut(element.bytes()) {
                let is_special = self.special && dice.chance(0.15);
                let draw = if is_special { special } else { ordinary };
                draw(&mut dice, element).store(element, bytes);
            }
        }
        Ok(array)
    }
}

fn ordinary(dice: &mut Dice, element: Scalar) -> Number {
    match (element.is_float(), dice.chance(0.7)) {
        (true, _) => Number::Float(dice.pick(&[-1.0, 1.0]) * dice.within(0.25..=3.0)),
        (false, true) => Number::Integer(dice.within(-4..=4)),
        (false, false) => Number::Integer(dice.within(-1000..=1000)),
    }
}

fn special(dice: &mut Dice, element: Scalar) -> Number {
    let (least_normal, most) = match element {
        Scalar::F32 => (f32::MIN_POSITIVE.into(), f32::MAX.into()),
        Scalar::F64 => (f64::MIN_POSITIVE, f64::MAX),
        _ => {
            let least = -1 << (element.bits() - 1);
            return Number::Integer(dice.pick(&[0, -1, least, !least]));
        }
    };
    let size = dice.pick(&[
        0.0,
        0.0,
        0.0,
        least_normal / 8.0,
        0.5,
        2.5,
        most,
        f64::INFINITY,
    ]);
    Number::Float(dice.pick(&[-size, size]))
}
