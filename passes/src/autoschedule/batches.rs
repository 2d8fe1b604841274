//! The batches of a sweep on a GPU: how many levels each of its runs loads at once.
//!
//! The runs of one sweep differ widely. A back substitution has five operations, and waits for
//! memory unless it loads many levels ahead. The run beside it may be too large to unroll at all.

use halocline_core::geometry::Point;
use halocline_dialects::{
    ir::Value,
    stencil::{Levels, Reference, Sweep},
};
use indexmap::IndexMap;

use crate::analysis::flow::{BlockFrequencies, Work, element_bytes};

/// The most levels, operations and loaded bytes of a batch that is chosen for each run by itself. They
/// are low since only a large sweep needs that, and its other values take most of the registers.
const MAX_LEVELS: i64 = 4;
const MAX_CODE: i64 = 320;
const MAX_BYTES: f64 = 64.0;

/// The batches of a sweep, as its keys `prefetch` and `batch_ops` state them.
#[derive(Clone, Copy)]
pub struct Batches {
    /// The levels in a batch. 0 stands for a plain loop.
    pub levels: i64,
    /// The most operations in a batch, if large runs are to take fewer levels.
    pub most_ops: Option<i64>,
}

/// What decides the batch of one run of levels.
#[derive(Clone, Copy)]
pub struct RunFeatures {
    pub levels: f64,
    /// The operations of one level.
    pub code: f64,
    /// The bytes that one level of one column loads.
    pub loaded: f64,
}

impl Batches {
    pub fn uniform(levels: i64) -> Self {
        Self {
            levels,
            most_ops: None,
        }
    }

    /// The batches with which each of `runs` loads as far ahead as its own size allows.
    pub fn per_run<'r>(runs: impl Iterator<Item = &'r RunFeatures>) -> Self {
        let most = Self {
            levels: MAX_LEVELS,
            most_ops: Some(MAX_CODE),
        };
        let levels = runs.map(|run| most.of(run)).max().unwrap_or(0);
        Self { levels, ..most }
    }

    /// The levels in a batch of `run`.
    pub fn of(self, run: &RunFeatures) -> i64 {
        self.most_ops.map_or(self.levels, |most_ops| {
            let by_loads = (MAX_BYTES / run.loaded.max(1.0)).max(1.0);
            let by_code = most_ops as f64 / run.code.max(1.0);
            self.levels.min(by_loads.min(by_code) as i64)
        })
    }
}

impl RunFeatures {
    /// The features of each run of a sweep that has levels.
    pub fn all_of<'a>(sweep: Sweep<'a>, frequencies: &BlockFrequencies<'a>) -> Vec<Self> {
        let runs = sweep.levels().into_iter();
        let runs = runs.filter(|run| !run.range().is_empty());
        runs.map(|run| Self::of(sweep, run, frequencies)).collect()
    }

    pub fn of<'a>(sweep: Sweep<'a>, run: Levels<'a>, frequencies: &BlockFrequencies<'a>) -> Self {
        let usual = BlockFrequencies::MOST * frequencies.of_block(run.phases()[0]);
        let ops = run.descendants();
        // For each column of a grid, its leading access, and whether that is a read. A column whose
        // leading access is a write is read only from registers.
        let mut heads = IndexMap::<(Value, Point), (i64, bool)>::new();
        let references = ops.iter().filter(|&&op| frequencies.of_op(op) >= usual);
        for reference in references.filter_map(|&op| Reference::of(op)) {
            let mut offset = reference.offset().unwrap_or_default();
            let level = std::mem::take(&mut offset[sweep.axis()]) * run.direction();
            let own = (level, reference.written.is_none());
            let head = heads.entry((reference.grid, offset)).or_insert(own);
            *head = if level > head.0 { own } else { *head };
        }
        heads.retain(|(grid, _), (_, is_read)| *is_read && grid.grid().axes.rank() == 3);
        Self {
            levels: run.range().count() as f64,
            code: ops.into_iter().map(|op| Work::of_op(op).code).sum(),
            loaded: heads.keys().map(|key| element_bytes(key.0) as f64).sum(),
        }
    }
}
