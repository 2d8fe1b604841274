//! Interprets `stencil.boundary`, which fills a temp's halo according to boundary conditions.

use std::sync::Arc;

use halocline_core::{array::Array, diagnostic::Result};
use halocline_dialects::stencil::{BoundaryConditions, BoundaryRule};
use itertools::{Itertools, iproduct};

use super::storage::{GridLayout, Snapshot};

/// Builds a temp with the given `layout` by applying `conditions` to `source`. `source` must hold
/// every point that the conditions read.
pub fn extend(
    source: &Snapshot,
    conditions: BoundaryConditions,
    layout: GridLayout,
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

/// Maps `coordinate` to the coordinate whose value it takes under the boundary rules, on an axis of
/// `size` points. For example, -1 maps to `size - 1` if the axis is periodic.
fn image([lower, upper]: [BoundaryRule; 2], size: i64, mut coordinate: i64) -> i64 {
    // Mirroring at both ends repeats with period `2 * size`. Reducing by that period first saves
    // reflecting a distant point many times.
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
