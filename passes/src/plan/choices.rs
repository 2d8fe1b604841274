//! The tilings that are worth weighing for a kernel.

use halocline_dialects::geometry::Point;
use itertools::{Itertools, iproduct};

use super::{model::Sketch, schedule::VECTOR_BYTES, tiling::Tiling};
use crate::pipeline::Machine;

/// How many tilings to weigh.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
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

/// The tilings for a kernel, the simplest first.
pub(crate) fn tilings(machine: Machine, sketch: &Sketch, breadth: Breadth) -> Vec<Tiling> {
    let size = sketch.bounds.size();
    let shares = |&axis: &usize| breadth == Breadth::Many || sketch.reaches_along(axis);
    let axes = [1, 2].into_iter().filter(shares).collect_vec();
    let all = match machine {
        Machine::Cpu => for_cpu(size, &axes),
        Machine::Cuda => for_gpu(sketch, &axes, breadth),
    };
    let has_room = |tiling: &Tiling| {
        let needed = |axis: usize| (4 * tiling.tile[axis]).max(tiling.span()[axis]);
        (0..3).all(|axis| tiling.span()[axis] == 1 || size[axis] >= needed(axis))
    };
    all.into_iter().filter(has_room).unique().collect()
}

/// LLVM vectorises along i, and only a loop without a branch for remainders.
fn for_cpu(size: Point, axes: &[usize]) -> Vec<Tiling> {
    let rows = iproduct!([2, 3, 4], axes).filter(|&(rows, &axis)| size[axis] % rows == 0);
    let tiles = rows.map(|(rows, &axis)| Tiling::of_tile(along(axis, rows)));
    [Tiling::POINT].into_iter().chain(tiles).collect()
}

fn for_gpu(sketch: &Sketch, axes: &[usize], breadth: Breadth) -> Vec<Tiling> {
    let vector = (VECTOR_BYTES / sketch.element_bytes()) as i64;
    let vector = if sketch.bounds.size()[0] < 4 * vector {
        1
    } else {
        vector
    };
    let (widths, rows, lengths, prefetches): (Vec<i64>, &[i64], &[i64], &[i64]) = match breadth {
        Breadth::Few => (vec![vector], &[2], &[16], &[0]),
        Breadth::Some => (vec![1, vector], &[2, 4], &[8, 16, 32], &[0, 1]),
        Breadth::Many => (
            vec![1, 2, vector, 2 * vector],
            &[2, 3, 4],
            &[4, 8, 16, 32],
            &[0, 1],
        ),
    };
    let mut all = vec![Tiling::POINT];
    for width in widths {
        let tile = |axis, rows| [width, along(axis, rows)[1], along(axis, rows)[2]];
        all.push(Tiling::of_tile(along(0, width)));
        all.extend(iproduct!(axes, rows).map(|(&axis, &rows)| Tiling::of_tile(tile(axis, rows))));
        let strides = 1..=1 + i64::from(breadth > Breadth::Few);
        for (&axis, stride, &length, &prefetch) in iproduct!(axes, strides, lengths, prefetches) {
            all.push(Tiling {
                tile: tile(axis, stride),
                march: along(axis, length / stride),
                prefetch,
            });
        }
        if breadth == Breadth::Many {
            all.push(Tiling::of_tile([width, 2, 2]));
            for (axis, &length) in iproduct!([1, 2], lengths) {
                all.push(Tiling {
                    tile: tile(3 - axis, 2),
                    march: along(axis, length),
                    prefetch: 0,
                });
            }
        }
    }
    all
}
