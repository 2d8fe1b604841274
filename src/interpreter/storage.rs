//! Where the values of fields, temps and a sweep's states are kept.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use halocline_core::{
    array::Array,
    diagnostic::{Diagnostic, Result},
    element::Scalar,
    geometry::{Axes, Bounds, Point},
    os::host::require_host_memory,
};
use halocline_dialects::stencil::Grid;
use itertools::Itertools;
use rayon::prelude::*;

use super::lanes::{RUN, gather, scatter};

/// How a box of points lies in an array: i runs fastest, and the data dimensions come last.
#[derive(Clone, Debug)]
pub struct Layout {
    pub element: Scalar,
    pub axes: Axes,
    pub bounds: Bounds,
    pub data: Vec<i64>,
    /// The position of the first element. Only a component does not start at 0.
    pub start: usize,
}

impl Layout {
    /// That of a field or a temp of known bounds.
    pub fn of(grid: Grid) -> Option<Self> {
        Some(Self {
            element: grid.element.as_scalar()?,
            axes: grid.axes,
            bounds: grid.bounds?,
            data: grid.data,
            start: 0,
        })
    }

    pub fn shape(&self) -> Vec<usize> {
        let sizes = [self.axes.pick(self.bounds.size()), self.data.clone()].concat();
        sizes.into_iter().map(|size| size as usize).collect()
    }

    /// The number of values at each point.
    fn components(&self) -> usize {
        self.data.iter().product::<i64>() as usize
    }

    /// The number of the component at these data indices, each clamped to its dimension.
    pub fn component(&self, indices: impl DoubleEndedIterator<Item = i64>) -> usize {
        let outermost_first = indices.rev().zip(self.data.iter().rev());
        outermost_first.fold(0, |n, (index, size)| n * size + index.clamp(0, size - 1)) as usize
    }

    /// The position in the array of one component of a point inside the bounds.
    #[inline]
    pub fn position(&self, point: Point, component: usize) -> usize {
        let Bounds { lo, hi } = self.bounds;
        let within =
            |outer: i64, axis: usize| outer * (hi[axis] - lo[axis]) + point[axis] - lo[axis];
        self.start + within(within(within(component as i64, 2), 1), 0) as usize
    }
}

/// The value of a temp, or what a field holds at one time. Clones share their memory.
#[derive(Clone)]
pub struct Snapshot {
    pub layout: Layout,
    /// The part of the layout's bounds that may be read.
    pub readable: Bounds,
    pub values: Arc<Array>,
    /// Which points are not empty, in the same layout; `None` if all. Empty points hold 0.
    pub present: Option<Arc<Array>>,
}

impl Snapshot {
    pub fn new(layout: Layout, values: Arc<Array>) -> Self {
        Self {
            readable: layout.bounds,
            layout,
            values,
            present: None,
        }
    }

    /// Copies the points of `range` that are not empty. `target` must hold that range.
    pub fn copy_to(&self, target: &mut Array, layout: &Layout, range: Bounds) {
        let width = layout.element.bytes();
        let (source, target) = (self.values.bytes(), target.bytes_mut());
        for (from, to, count) in self.rows(layout, range) {
            let source = &source[from * width..][..count * width];
            let target = &mut target[to * width..][..count * width];
            let Some(present) = &self.present else {
                target.copy_from_slice(source);
                continue;
            };
            for n in (0..count).filter(|n| present.bytes()[from + n] != 0) {
                target[n * width..][..width].copy_from_slice(&source[n * width..][..width]);
            }
        }
    }

    /// Notes in `target` which points of `range` are not empty.
    pub fn mark_present(&self, target: &mut Array, layout: &Layout, range: Bounds) {
        for (from, to, count) in self.rows(layout, range) {
            let target = &mut target.bytes_mut()[to..][..count];
            match &self.present {
                Some(present) => target.copy_from_slice(&present.bytes()[from..][..count]),
                None => target.fill(1),
            }
        }
    }

    /// Each row of `range`: where it starts here and in the other layout, and its length.
    fn rows(&self, other: &Layout, range: Bounds) -> impl Iterator<Item = (usize, usize, usize)> {
        let rows = itertools::iproduct!(0..other.components(), range.range(2), range.range(1));
        rows.map(move |(component, k, j)| {
            let [from, to] =
                [&self.layout, other].map(|l| l.position([range.lo[0], j, k], component));
            (from, to, range.size()[0] as usize)
        })
    }
}

/// A sweep's state, as lanes. Threads work on columns of their own, so relaxed order will do.
pub struct State {
    pub layout: Layout,
    pub cells: Vec<AtomicU64>,
}

impl State {
    /// A state that starts as `init`, where that has values, and as zeros elsewhere.
    pub fn new(layout: Layout, init: Option<&Snapshot>) -> Result<Self> {
        let layout = Layout { start: 0, ..layout };
        require_host_memory(Array::size(Scalar::I64, &layout.shape()))?;
        let count = layout.shape().into_iter().product();
        let mut cells = Vec::new();
        cells.try_reserve_exact(count).map_err(|_| {
            Diagnostic::new(format!("a state of {count} points does not fit in memory"))
        })?;
        cells.resize_with(count, AtomicU64::default);
        let known = init.and_then(|init| Some((init, init.readable.intersection(layout.bounds)?)));
        if let Some((init, range)) = known {
            let mut lanes = vec![0; range.size()[0] as usize];
            for (from, to, _) in init.rows(&layout, range) {
                gather(&init.values, from, 1, &mut lanes);
                let row = cells[to..].iter_mut().zip(&lanes);
                row.for_each(|(cell, &lane)| *cell.get_mut() = lane);
            }
        }
        Ok(Self { layout, cells })
    }

    pub fn finish(self) -> Result<Snapshot> {
        let element = self.layout.element;
        let mut values = Array::zeros(element, &self.layout.shape())?;
        let parts = values.bytes_mut().par_chunks_mut(RUN * element.bytes());
        parts
            .zip(self.cells.par_chunks(RUN))
            .for_each(|(bytes, cells)| {
                let lanes = cells.iter().map(|cell| cell.load(Relaxed)).collect_vec();
                scatter(element, bytes, 0, 1, &lanes);
            });
        Ok(Snapshot::new(self.layout, Arc::new(values)))
    }
}
