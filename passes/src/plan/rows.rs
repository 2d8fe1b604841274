//! Rows that are short, such as columns in C order, and how a GPU's threads are laid onto them.

use halocline_dialects::{
    geometry::{Axes, Bounds, Point},
    ir::{Function, Op},
};
use itertools::Itertools;

use super::schedule::VECTOR_BYTES;
use crate::{analysis::ArrayLayout, device::Limits, flow::Team};

/// In a row of so many points, the warps at its ends hardly count.
const LONG_ROW: i64 = 256;

/// The rows of a block that find most of their neighbours in the near cache.
const SHARING_ROWS: i64 = 4;

/// The most threads that a block takes to have those, and the registers that this leaves each.
const MAX_THREADS: i64 = 320;
const REGISTERS_LEFT: i64 = 168;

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

/// The alignment of the rows in each of a caller's arrays of three axes, the best first.
fn alignments(function: Function) -> Vec<i64> {
    // The lowering reports layouts that are malformed.
    let layouts = ArrayLayout::all_of(function).unwrap_or_default();
    let arrays = function.body().arguments().into_iter().zip(layouts);
    let alignments = arrays.filter_map(|(field, layout)| {
        field.ty().as_grid().filter(|grid| grid.axes == Axes::ALL)?;
        let ArrayLayout { strides, phase } = layout?;
        Some(match (strides.split_first(), phase) {
            (Some((1, others)), Some(_)) => {
                let bits = others.iter().fold(MAX_WIDTH, |all, stride| all | stride);
                1 << bits.trailing_zeros()
            }
            _ => 1,
        })
    });
    alignments.sorted().rev().collect()
}

/// A block of about `threads` in whole rows of `length`, if warps of one row each would be much idle.
/// `registers` is the cap on those of a thread, or 0.
pub fn whole_rows(
    length: i64,
    most_rows: i64,
    threads: i64,
    registers: i64,
    limits: Limits,
) -> Option<Point> {
    let padded = (length as u64).next_multiple_of(limits.row() as u64);
    let padded = padded.min((length as u64).next_power_of_two()) as i64;
    let least = (threads as u64).div_ceil(length as u64).next_power_of_two() as i64;
    let has_room = |&rows: &i64| rows * length <= MAX_THREADS && registers <= REGISTERS_LEFT;
    let more = [SHARING_ROWS, SHARING_ROWS / 2].into_iter();
    let more = more.filter(|&rows| rows > least).filter(has_room);
    let choices = more.chain((length < threads).then_some(least));
    let mut blocks = choices.map(|rows| [length, rows, 1]);
    let fits = |&block: &Point| block[1] <= most_rows && limits.allow_block(block);
    blocks.find(fits).filter(|_| 8 * length < 7 * padded)
}
