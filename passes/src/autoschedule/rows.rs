//! The alignment of rows, and GPU block shapes for short rows. Arrays in C order have short rows,
//! as their contiguous axis is the vertical one.

use halocline_core::{geometry::Point, target::Limits};
use halocline_dialects::ir::{Function, Op};
use itertools::Itertools;

use crate::analysis::{VECTOR_WORDS, array_layouts};

/// The numbers of rows to try for a large block, in which most neighbouring rows hit the L1 cache.
/// Such a block has at most [`LARGE_THREADS`] threads.
const LARGE_ROWS: [i64; 2] = [4, 2];
const LARGE_THREADS: i64 = 320;

/// The registers per thread that a large block allows.
pub const LARGE_REGISTERS: f64 = 168.0;

/// The median alignment of rows among the arrays of the function around `op`, in elements, and at
/// most [`VECTOR_WORDS`].
pub fn alignment(op: Op) -> i64 {
    let alignments = Function::around(op).map(alignments).unwrap_or_default();
    let median = alignments.get(alignments.len() / 2);
    median.copied().unwrap_or(VECTOR_WORDS)
}

/// The row alignment, in elements, of each of the caller's arrays of the highest rank, in
/// descending order.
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

/// Block shapes made of whole rows of `width` threads, the best first. There are none unless
/// padding each row to whole warps would idle over an eighth of the threads. A block that is not
/// large has about `threads` threads.
///
/// Blocks two layers deep are not offered: some kernels gain from them, but the cost model cannot
/// tell those from the kernels that lose as much.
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
