//! Random subdomains, to test running a program on only part of its domain, as the C API can.

use std::array;

use halocline_core::geometry::{Bounds, Point};
use itertools::izip;

use super::generate::Random;
use crate::Case;

/// The fraction of seeds whose programs are also run on a subdomain.
const SEED_FRACTION: f64 = 0.2;

pub fn draw(seed: u64, domain: Point) -> Option<Bounds> {
    let mut random = Random::new(!seed);
    if !random.chance(SEED_FRACTION) || domain.iter().any(|&size| size < 1) {
        return None;
    }
    let mut subdomain = Bounds::new([0; 3], domain);
    for (axis, size) in domain.into_iter().enumerate() {
        if random.chance(0.6) {
            let first = random.within(0..=size - 1);
            subdomain = subdomain.with_range(axis, first..random.within(first + 1..=size));
        }
    }
    Some(subdomain)
}

/// Turns the `results` of a whole-domain run into those expected of a run on `subdomain`, by
/// restoring the input values outside it. A halo point belongs with the nearest point of the
/// domain.
pub fn keep_only(subdomain: Bounds, inputs: &Case, results: &mut Case) {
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
            if !(0..3).all(|axis| subdomain.range(axis).contains(&point[axis])) {
                new.copy_from_slice(old);
            }
        }
    }
}
