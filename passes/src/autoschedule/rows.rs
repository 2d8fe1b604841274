//! Rows that are short, such as columns in C order, and how a GPU's threads are laid onto them.

use halocline_core::{
    geometry::{Bounds, Point},
    layout::VECTOR_BYTES,
    target::Limits,
};
use halocline_dialects::ir::{Function, Op};
use itertools::Itertools;

use crate::analysis::array_layouts;

/// The rows of a large block, which finds most of their neighbours in the L1 cache, and the most
/// threads that it takes for them.
const LARGE_ROWS: [i64; 2] = [4, 2];
const LARGE_THREADS: i64 = 320;

/// The registers that a large block leaves each thread.
pub const LARGE_REGISTERS: f64 = 168.0;

/// The widest vector, in elements of a word.
const MAX_WIDTH: i64 = VECTOR_BYTES as i64 / 4;

/// The elements, up to a vector's, to which rows are aligned in most fields of the function around `op`.
pub fn alignment(op: Op) -> i64 {
    let alignments = Function::around(op).map(alignments).unwrap_or_default();
    let median = alignments.get(alignments.len() / 2);
    median.copied().unwrap_or(MAX_WIDTH)
}

/// An interior whose rows begin and end at whole vectors, where they were cut from those of `hull`.
/// The strips at their ends take the rest. Short rows stay as they are.
pub fn aligned_within(op: Op, mut interior: Bounds, hull: Bounds) -> Bounds {
    if interior.size()[0] >= 16 * MAX_WIDTH {
        if interior.lo[0] > hull.lo[0] {
            let aligned = Function::around(op).map_or(0, aligned_coordinate);
            interior.lo[0] += (aligned - interior.lo[0]).rem_euclid(MAX_WIDTH);
        }
        if interior.hi[0] < hull.hi[0] {
            interior.hi[0] -= interior.size()[0] % MAX_WIDTH;
        }
    }
    interior
}

/// An i at which a vector begins in most of a caller's arrays. In our own fields that is 0.
fn aligned_coordinate(function: Function) -> i64 {
    let layouts = array_layouts(function).unwrap_or_default();
    let arguments = function.body().arguments().into_iter().zip(layouts);
    let coordinates = arguments.filter_map(|(field, layout)| {
        let grid = field.ty().as_grid().filter(|grid| grid.axes.rank() == 3)?;
        Some(-((layout?.phase? / grid.element.as_scalar()?.bytes()) as i64))
    });
    let commonest = coordinates.sorted().dedup_with_count().max();
    commonest.map_or(0, |(_, coordinate)| coordinate)
}

/// The alignment of the rows in those of a caller's arrays that have the most axes, the best first.
fn alignments(function: Function) -> Vec<i64> {
    // The lowering reports layouts that are malformed.
    let layouts = array_layouts(function).unwrap_or_default();
    let arguments = function.body().arguments().into_iter().zip(layouts);
    let arrays =
        arguments.filter_map(|(field, layout)| Some((field.ty().as_grid()?.axes, layout?)));
    let arrays = arrays.filter(|(axes, _)| axes.contains(0));
    let largest = arrays.max_set_by_key(|(axes, _)| axes.rank()).into_iter();
    let alignments = largest.map(|(_, layout)| match layout.strides.split_first() {
        Some((1, others)) if layout.phase.is_some() => {
            let bits = others.iter().fold(MAX_WIDTH, |all, stride| all | stride);
            1 << bits.trailing_zeros()
        }
        _ => 1,
    });
    alignments.sorted().rev().collect()
}

/// The blocks of whole rows of `width` threads, the best first. There are some only if warps of one
/// row each would be much idle. One that is not large has about `threads`.
pub fn whole_rows(width: i64, threads: i64, may_be_large: bool, limits: Limits) -> Vec<Point> {
    let padded = (width as u64).next_multiple_of(limits.row() as u64);
    let is_idle = 8 * width < 7 * padded.min((width as u64).next_power_of_two()) as i64;
    if !is_idle {
        return Vec::new();
    }
    let usual = (threads as u64).div_ceil(width as u64).next_power_of_two() as i64;
    let large = LARGE_ROWS.into_iter();
    let large = large.filter(|&rows| may_be_large && rows > usual && rows * width <= LARGE_THREADS);
    let rows = large.chain((width < threads).then_some(usual));
    rows.map(|rows| [width, rows, 1]).collect()
}
