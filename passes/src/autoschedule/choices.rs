//! Enumerates the candidate tilings of a kernel, for the cost model to choose among.

use halocline_core::{geometry::Point, target::Machine};
use itertools::{Itertools, chain, iproduct};

use super::features::KernelFeatures;
use crate::analysis::tiling::Tiling;

/// The most points in one thread's tile. No larger tile has been the fastest on a GPU.
const MAX_TILE: i64 = 16;

/// How wide a set of candidate tilings to enumerate.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Breadth {
    /// One tiling of each kind, which is enough to decide whether a fusion pays.
    Few,
    /// The tilings that the cost model can rank reliably. The default schedule is one of these.
    Some,
    /// Every tiling that might prove fastest when the tuner times it.
    Many,
}

/// A size of `size` along `axis`, and of 1 along the other two axes.
fn along(axis: usize, size: i64) -> Point {
    [0, 1, 2].map(|other| if other == axis { size } else { 1 })
}

/// The candidate tilings of a kernel, starting with those that are usually the fastest.
pub(crate) fn tilings(features: &KernelFeatures, breadth: Breadth) -> Vec<Tiling> {
    let size = features.bounds.size();
    let may_have_reuse = |&axis: &usize| {
        breadth == Breadth::Many || features.reaches_along(axis) || features.reduces_along(axis)
    };
    let axes = [1, 2].into_iter().filter(may_have_reuse).collect_vec();
    let all = match features.machine {
        // A reduction that keeps i pays for atomics once in each tile, so it gains from rows.
        Machine::Cpu
            if breadth == Breadth::Many
                || features.reduced.iter().any(|axes| !axes.contains(0)) =>
        {
            for_cpu(&axes)
        }
        Machine::Cpu => vec![Tiling::POINT],
        Machine::Cuda => for_gpu(features, &axes, breadth),
        // CDNA has no prefetch instruction, but a marching warp tile loads ahead into registers.
        Machine::Rocm(_) => {
            let mut all = for_gpu(features, &axes, breadth);
            let flat = all.iter_mut().filter(|tiling| tiling.steps() == 1);
            flat.for_each(|tiling| tiling.prefetch = 0);
            all
        }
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

/// The candidate tilings on a CPU: one point, or a few rows along one of `axes`. Each row of a tile
/// adds memory streams for the hardware prefetcher to follow, so several rows seldom pay.
fn for_cpu(axes: &[usize]) -> Vec<Tiling> {
    let rows = iproduct!([2, 3, 4, 8], axes);
    let tiles = rows.map(|(rows, &axis)| Tiling::of_tile(along(axis, rows)));
    [Tiling::POINT].into_iter().chain(tiles).collect()
}

/// The candidate tilings on a GPU: tiles and marches along one of `axes`, and warp tiles.
///
/// No tile extends along both j and k: some kernels with short rows gain from that, but the cost
/// model cannot tell them from the kernels that lose as much.
fn for_gpu(features: &KernelFeatures, axes: &[usize], breadth: Breadth) -> Vec<Tiling> {
    let is_ragged = features.has_ragged_rows();
    let vector = match features.vector() {
        vector if features.bounds.size()[0] < 4 * vector => 1,
        // In a tile wider than the rows' alignment, each load or store of a warp would be strided,
        // and would use only a part of every sector that it touches.
        vector if is_ragged => vector.min(features.alignment),
        vector => vector,
    };
    let (widths, rows, strides, steps): (Vec<i64>, &[i64], &[i64], &[i64]) = match breadth {
        Breadth::Few => (vec![vector], &[2, 4], &[2], &[4]),
        // Ragged rows also get half a vector: scalar accesses are expensive in them, while whole
        // vectors or tiles of 8 rows may need too many registers.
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

/// The candidate warp tiles, in which the threads of a warp exchange values by shuffles. They gain
/// most when they march through many fused stages, and the marches are long to amortise the
/// pipeline prologue.
///
/// Shuffles without marching gain only where a kernel cannot march and its values are expensive.
/// Elsewhere only the tuner tries them. No candidate marches along k, because warps that shuffle and
/// march that way are slower than plain tiles.
fn for_warp_tiles(features: &KernelFeatures, vector: i64, breadth: Breadth) -> Vec<Tiling> {
    let (rows, spans): (&[i64], &[i64]) = match breadth {
        Breadth::Few => (&[4], &[64]),
        Breadth::Some => (&[2, 4], &[32, 64, 128]),
        Breadth::Many => (&[1, 2, 4], &[32, 64, 128]),
    };
    let mut all = Vec::new();
    if !features.reaches_along(1) && features.has_fences() {
        all.push(Tiling {
            is_shared: true,
            ..Tiling::of_tile([vector, 1, 1])
        });
    }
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
