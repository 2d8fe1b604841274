//! Rows that are short, such as columns in C order, and how a GPU's threads are laid onto them.

use halocline_dialects::{
    geometry::{Bounds, Point},
    ir::{Function, Op},
};
use itertools::Itertools;

use super::schedule::VECTOR_BYTES;
use crate::{analysis::ArrayLayout, device::Limits, flow::Team};

/// In a row of so many points, the warps at its ends hardly count.
const LONG_ROW: i64 = 256;

/// The rows of a large block, which finds most of their neighbours in the near cache, and the most
/// threads that it takes for them.
const LARGE_ROWS: [i64; 2] = [4, 2];
const LARGE_THREADS: i64 = 320;

/// The registers that a large block leaves each thread.
pub const LARGE_REGISTERS: f64 = 168.0;

/// The widest vector, in elements of a word.
const MAX_WIDTH: i64 = VECTOR_BYTES as i64 / 4;

/// The rows along i of a kernel.
#[derive(Clone, Copy)]
pub struct Rows {
    length: i64,
    /// The elements to which they are aligned in most fields, up to a vector's.
    pub alignment: i64,
}

impl Rows {
    /// Those of a kernel on `bounds` that takes the place of `op`.
    pub fn of(op: Op, bounds: Bounds) -> Self {
        let alignments = Function::around(op).map(alignments).unwrap_or_default();
        let median = alignments.get(alignments.len() / 2);
        Self {
            length: bounds.size()[0],
            alignment: median.copied().unwrap_or(MAX_WIDTH),
        }
    }

    /// Whether they are short, and end within a warp or begin within a `vector` of elements.
    pub fn are_ragged(self, vector: i64) -> bool {
        self.length < LONG_ROW && (self.length % Team::THREADS != 0 || self.alignment < vector)
    }
}

/// The alignment of the rows in those of a caller's arrays that have the most axes, the best first.
fn alignments(function: Function) -> Vec<i64> {
    // The lowering reports layouts that are malformed.
    let layouts = ArrayLayout::all_of(function).unwrap_or_default();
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
