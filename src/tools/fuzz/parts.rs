//! Parts of the domain, such as the C API launches a program on.

use std::array;

use halocline_core::geometry::{Bounds, Point};
use itertools::izip;

use super::generate::Dice;
use crate::Case;

/// The share of seeds whose programs are tried on a part, too.
const SHARE: f64 = 0.2;

pub fn draw(seed: u64, domain: Point) -> Option<Bounds> {
    let mut dice = Dice::new(!seed);
    if !dice.chance(SHARE) || domain.iter().any(|&size| size < 1) {
        return None;
    }
    let mut part = Bounds::new([0; 3], domain);
    for (axis, size) in domain.into_iter().enumerate() {
        if dice.chance(0.6) {
            let first = dice.within(0..=size - 1);
            part = part.with_range(axis, first..dice.within(first + 1..=size));
        }
    }
    Some(part)
}

/// Undoes all `results` but those whose nearest point of the domain lies in `part`.
pub fn keep_only(part: Bounds, inputs: &Case, results: &mut Case) {
    let (domain, parameters) = (inputs.signature.domain, &inputs.signature.parameters);
    for (parameter, old, new) in izip!(parameters, &inputs.arrays, &mut results.arrays) {
        let Some(field) = &parameter.field else {
            continue;
        };
        let (sizes, bytes) = (field.bounds.size(), parameter.element.bytes());
        let olds = old.bytes().chunks_exact(bytes);
        for (position, old, new) in izip!(0.., olds, new.bytes_mut().chunks_exact_mut(bytes)) {
            let point: Point = array::from_fn(|axis| {
                let index = position / sizes[..axis].iter().product::<i64>() % sizes[axis];
                (field.bounds.lo[axis] + index).clamp(0, domain[axis] - 1)
            });
            if !(0..3).all(|axis| part.range(axis).contains(&point[axis])) {
                new.copy_from_slice(old);
            }
        }
    }
}
