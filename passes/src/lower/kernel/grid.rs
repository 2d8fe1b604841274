//! The shape of a GPU launch, and CUDA's limits on it.

use halocline_dialects::{
    diagnostic::Result,
    ir::{Builder, Op, Value},
};
use itertools::Itertools;

use super::parallel::{Dimension, ceil_div, digits};
use crate::plan::schedule::{self, BLOCK};

const MAX_BLOCKS: [i64; 3] = [i32::MAX as i64, 65_535, 65_535];
const MAX_THREADS: [i64; 3] = [1024, 1024, 64];
const MAX_BLOCK_SIZE: i64 = 1024;

/// The threads of a block where a user's pass has dropped the schedule, and the most of them along x.
const DEFAULT_BLOCK_SIZE: i64 = 256;
const DEFAULT_WIDTH: i64 = 128;

/// How the iterations of a parallel loop are dealt out to blocks and threads.
pub(super) struct Grid {
    /// The threads of a block along the first three dimensions of the loop.
    pub threads: [i64; 3],
    /// The dimensions of the loop, from the one that varies fastest among blocks.
    order: Vec<usize>,
    /// The number of blocks along each of those.
    counts: Vec<i64>,
}

impl Grid {
    /// The grid that a loop's `stencil.block` and `stencil.order` ask for.
    pub fn of(parallel: Op, dimensions: &[Dimension]) -> Result<Self> {
        let rank = dimensions.len();
        let stated = schedule::sizes(parallel, BLOCK)?;
        let mut threads = stated.unwrap_or_else(|| default_block(dimensions));
        threads[rank.min(3)..].fill(1);
        check_launch(parallel, [1; 3], threads)?;

        let stated = schedule::order(parallel)?.into_iter().flatten();
        let order = stated.map(|dimension| dimension as usize);
        let order = order
            .filter(|&d| d < rank)
            .chain(0..rank)
            .unique()
            .collect_vec();
        let count = |&d: &usize| ceil_div(dimensions[d].count, *threads.get(d).unwrap_or(&1));
        let grid = Self {
            threads,
            counts: order.iter().map(count).collect(),
            order,
        };
        check_launch(parallel, grid.blocks(), threads)?;
        Ok(grid)
    }

    /// The blocks of the launch along x, y and z.
    pub fn blocks(&self) -> [i64; 3] {
        match self.is_folded() {
            true => [self.counts.iter().product(), 1, 1],
            false => [0, 1, 2].map(|axis| *self.counts.get(axis).unwrap_or(&1)),
        }
    }

    /// The number of a block along each dimension of the loop, from its place in the launch.
    pub fn block_numbers<'a>(&self, at: Builder<'a>, place: &[Value<'a>]) -> Vec<Value<'a>> {
        let numbers = match self.is_folded() {
            true => digits(at, place[0], &self.counts),
            false => place.to_vec(),
        };
        let by_dimension = self.order.iter().zip(numbers).sorted_by_key(|pair| pair.0);
        by_dimension.map(|(_, number)| number).collect()
    }

    /// Whether all blocks are laid along x, as y and z are too short.
    fn is_folded(&self) -> bool {
        let mut pairs = self.counts.iter().zip(MAX_BLOCKS);
        self.counts.len() > 3 || pairs.any(|(&count, most)| count > most)
    }
}

fn default_block(dimensions: &[Dimension]) -> [i64; 3] {
    let (mut threads, mut left) = ([1; 3], DEFAULT_BLOCK_SIZE);
    for (axis, dimension) in dimensions.iter().take(3).enumerate() {
        let most = left.min(DEFAULT_WIDTH).min(MAX_THREADS[axis]);
        threads[axis] = (dimension.count.min(most) as u64).next_power_of_two() as i64;
        left /= threads[axis];
    }
    threads
}

/// Refuses a launch that no NVIDIA GPU takes.
pub fn check_launch(op: Op, blocks: [i64; 3], threads: [i64; 3]) -> Result<()> {
    let within =
        |sizes: [i64; 3], most: [i64; 3]| (0..3).all(|n| (1..=most[n]).contains(&sizes[n]));
    if !within(threads, MAX_THREADS) || threads.iter().product::<i64>() > MAX_BLOCK_SIZE {
        let limits = format!("at most {MAX_THREADS:?}, and {MAX_BLOCK_SIZE} in all");
        let message = format!("a block cannot have {threads:?} threads");
        return Err(op.error(message).note(format!("CUDA allows {limits}")));
    }
    if !within(blocks, MAX_BLOCKS) {
        let message = format!("a grid cannot have {blocks:?} blocks");
        return Err(op
            .error(message)
            .note(format!("CUDA allows at most {MAX_BLOCKS:?}")));
    }
    Ok(())
}
