//! Rows that are short, such as columns in C order, and how a GPU's threads are laid onto them.

use halocline_core::{geometry::Point, target::Limits};
use halocline_dialects::ir::{Function, Op};
use itertools::Itertools;

use crate::analysis::{VECTOR_WORDS, array_layouts};

/// The rows of a large block, which finds most of their neighbours in the L1 cache, and the most
/// threads that it takes for them.
const LARGE_ROWS: [i64; 2] = [4, 2];
const LARGE_THREADS: i64 = 320;

/// The registers that a large block leaves each thread.
pub const LARGE_REGISTERS: f64 = 168.0;

/// The elements, up to a vector's, to which rows are aligned in most fields of the function around `op`.
pub fn alignment(op: Op) -> i64 {
    let alignments = Function::around(op).map(alignments).unwrap_or_default();
    let median = alignments.get(alignments.len() / 2);
    median.copied().unwrap_or(VECTOR_WORDS)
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
            let bits = others.iter().fold(VECTOR_WORDS, |all, stride| all | stride);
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
