//! The tilings that are worth estimating for a kernel.

use halocline_core::{geometry::Point, target::Machine};
use itertools::{Itertools, chain, iproduct};

use super::features::KernelFeatures;
use crate::analysis::tiling::Tiling;

/// No larger tile has won on a GPU.
const MAX_TILE: i64 = 16;

/// How many tilings to estimate.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Breadth {
    /// One of each kind, to tell whether a fusion pays.
    Few,
    /// Those among which the model can tell the best.
    Some,
    /// All that might win when they are timed.
    Many,
}

/// 1 along all axes but one.
fn along(axis: usize, size: i64) -> Point {
    [0, 1, 2].map(|other| if other == axis { size } else { 1 })
}

/// The tilings for a kernel, the usual ones first.
pub(crate) fn tilings(features: &KernelFeatures, breadth: Breadth) -> Vec<Tiling> {
    let size = features.bounds.size();
    let shares = |&axis: &usize| breadth == Breadth::Many || features.reaches_along(axis);
    let axes = [1, 2].into_iter().filter(shares).collect_vec();
    let all = match features.machine {
        Machine::Cpu if breadth == Breadth::Many => for_cpu(&axes),
        Machine::Cpu => vec![Tiling::POINT],
        Machine::Cuda => for_gpu(features, &axes, breadth),
        // Vulkan has no prefetch, and does not promise which threads share a subgroup.
        Machine::Vulkan(_) => {
            let all = for_gpu(features, &axes, breadth).into_iter();
            let all = all.filter(|tiling| !tiling.is_shared);
            all.map(|tiling| Tiling {
                prefetch: 0,
                ..tiling
            })
            .collect()
        }
    };
    let has_room = |tiling: &Tiling| {
        let needed = |axis: usize| (4 * tiling.tile[axis]).max(tiling.span()[axis]);
        (0..3).all(|axis| tiling.span()[axis] == 1 || size[axis] >= needed(axis))
    };
    all.into_iter().filter(has_room).unique().collect()
}

/// A tile of several rows multiplies the streams that a core must prefetch, which seldom pays.
fn for_cpu(axes: &[usize]) -> Vec<Tiling> {
    let rows = iproduct!([2, 3, 4, 8], axes);
    let tiles = rows.map(|(rows, &axis)| Tiling::of_tile(along(axis, rows)));
    [Tiling::POINT].into_iter().chain(tiles).collect()
}

fn for_gpu(features: &KernelFeatures, axes: &[usize], breadth: Breadth) -> Vec<Tiling> {
    let is_ragged = features.has_ragged_rows();
    let vector = match features.vector() {
        vector if features.bounds.size()[0] < 4 * vector => 1,
        // In a wider tile, each load and store would take a part of every sector of a warp.
        vector if is_ragged => vector.min(features.alignment),
        vector => vector,
    };
    let (widths, rows, strides, steps): (Vec<i64>, &[i64], &[i64], &[i64]) = match breadth {
        Breadth::Few => (vec![vector], &[2, 4], &[2], &[4]),
        // Single elements are expensive there, and whole vectors or 8 rows may take too many registers.
        Breadth::Some if is_ragged => {
            (vec![vector, (vector + 1) / 2, 1], &[2, 4], &[1, 2], &[4, 8])
        }
        Breadth::Some => (vec![vector, 1, 2 * vector], &[2, 4, 8], &[1, 2], &[4, 8]),
        Breadth::Many => (
            vec![vector, 1, 2, 2 * vector],
            &[2, 3, 4, 8],
            &[1, 2],
            &[2, 4, 8],
        ),
    };
    let mut all = Vec::new();
    for width in widths {
        let tile = |axis, rows| [width, along(axis, rows)[1], along(axis, rows)[2]];
        let tiles = iproduct!(rows, axes).map(|(&rows, &axis)| tile(axis, rows));
        let tiles = tiles.filter(|tile| tile.iter().product::<i64>() <= MAX_TILE);
        for flat in chain([along(0, width)], tiles).map(Tiling::of_tile) {
            let usual = features.prefetch(flat);
            let prefetches = match breadth {
                Breadth::Few => vec![usual],
                Breadth::Some => vec![0, usual],
                Breadth::Many => vec![0, usual.max(1), usual + 1],
            };
            all.extend(
                prefetches
                    .into_iter()
                    .map(|prefetch| Tiling { prefetch, ..flat }),
            );
        }
        for (&axis, &stride, &steps) in iproduct!(axes, strides, steps) {
            all.push(Tiling {
                march: along(axis, steps),
                ..Tiling::of_tile(tile(axis, stride))
            });
        }
    }
    if features.reaches_along(0) {
        all.extend(for_warp_tiles(features, vector, breadth));
    }
    all.push(Tiling::POINT);
    all
}

/// Warp tiles win by much only where they march, through many stages. Those have a long pipeline prologue.
fn for_warp_tiles(features: &KernelFeatures, vector: i64, breadth: Breadth) -> Vec<Tiling> {
    let (rows, spans): (&[i64], &[i64]) = match breadth {
        Breadth::Few => (&[4], &[64]),
        Breadth::Some => (&[2, 4], &[32, 64, 128]),
        Breadth::Many => (&[1, 2, 4], &[32, 64, 128]),
    };
    let mut all = Vec::new();
    for &rows in rows {
        let flat = Tiling {
            is_shared: true,
            ..Tiling::of_tile([vector, rows, 1])
        };
        let prefetch = features.prefetch(flat);
        all.extend((breadth == Breadth::Many).then_some(Tiling { prefetch, ..flat }));
        let spans = spans.iter().filter(|_| features.reaches_along(1));
        all.extend(spans.map(|span| Tiling {
            march: along(1, span / rows),
            prefetch: 1,
            ..flat
        }));
    }
    all
}
