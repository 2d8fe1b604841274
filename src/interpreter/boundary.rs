//! Gives a temp its values beyond the domain.

use std::sync::Arc;

use halocline_core::{array::Array, diagnostic::Result};
use halocline_dialects::stencil::{BoundaryConditions, BoundaryRule};
use itertools::{Itertools, iproduct};

use super::storage::{Layout, Snapshot};

/// The temp of this `layout` that `conditions` make of `source`, which must cover their footprint.
pub fn extend(
    source: &Snapshot,
    conditions: BoundaryConditions,
    layout: Layout,
) -> Result<Snapshot> {
    let mut values = Array::zeros(layout.element, &layout.shape())?;
    let [is, js, ks] = [0, 1, 2].map(|axis| {
        let image = |coordinate| image(conditions.rules[axis], conditions.size[axis], coordinate);
        layout.bounds.range(axis).map(image).collect_vec()
    });
    let (width, bytes) = (layout.element.bytes(), source.values.bytes());
    let targets = values.bytes_mut().chunks_exact_mut(width);
    for (target, (&k, &j, &i)) in targets.zip(iproduct!(&ks, &js, &is)) {
        target.copy_from_slice(&bytes[source.layout.position([i, j, k], 0) * width..][..width]);
    }
    Ok(Snapshot::new(layout, Arc::new(values)))
}

/// The coordinate from which `coordinate` gets its value, along an axis of `size` points.
fn image([lower, upper]: [BoundaryRule; 2], size: i64, mut coordinate: i64) -> i64 {
    // Two reflections are a shift by two domains, so far points need not take them one by one.
    if [lower, upper] == [BoundaryRule::ZeroGradient; 2] {
        coordinate %= 2 * size;
    }
    while !(0..size).contains(&coordinate) {
        let (rule, wall) = if coordinate < 0 {
            (lower, 0)
        } else {
            (upper, size)
        };
        coordinate = match rule {
            BoundaryRule::Fixed => break,
            BoundaryRule::Periodic => coordinate.rem_euclid(size),
            BoundaryRule::Nearest => coordinate.clamp(0, size - 1),
            BoundaryRule::ZeroGradient => 2 * wall - 1 - coordinate,
        };
    }
    coordinate
}
