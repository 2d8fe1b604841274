//! The interpreter's storage for fields, temps and the states of sweeps.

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

/// The dense memory layout of a grid: i varies fastest, then j, k and the data dimensions.
#[derive(Clone, Debug)]
pub struct GridLayout {
    pub element: Scalar,
    pub axes: Axes,
    pub bounds: Bounds,
    pub data: Vec<i64>,
    /// The offset of the first element in the array. It is nonzero only for a `stencil.component`
    /// view of a field.
    pub start: usize,
}

impl GridLayout {
    /// The layout of a field or temp of type `grid`, or `None` if its bounds are unknown or its
    /// elements are not scalars.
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

    /// The number of values at each point: the product of the data dimensions.
    fn components(&self) -> usize {
        self.data.iter().product::<i64>() as usize
    }

    /// Flattens data indices to a component number, clamping each index to its dimension.
    pub fn component(&self, indices: impl DoubleEndedIterator<Item = i64>) -> usize {
        let outermost_first = indices.rev().zip(self.data.iter().rev());
        outermost_first.fold(0, |n, (index, size)| n * size + index.clamp(0, size - 1)) as usize
    }

    /// The array index of `component` at `point`, which must lie inside the bounds.
    #[inline]
    pub fn position(&self, point: Point, component: usize) -> usize {
        let Bounds { lo, hi } = self.bounds;
        let within =
            |outer: i64, axis: usize| outer * (hi[axis] - lo[axis]) + point[axis] - lo[axis];
        self.start + within(within(within(component as i64, 2), 1), 0) as usize
    }
}

/// An immutable grid of values: a temp, or the contents of a field at one moment. Clones share
/// their memory.
#[derive(Clone)]
pub struct Snapshot {
    pub layout: GridLayout,
    /// The part of the layout's bounds that may be read.
    pub readable: Bounds,
    pub values: Arc<Array>,
    /// A mask, in the same layout, of the points that have a value; `None` if all do. A point is
    /// empty, and holds 0, if an apply returned no result there or a combine lacks that side.
    pub present: Option<Arc<Array>>,
}

impl Snapshot {
    pub fn new(layout: GridLayout, values: Arc<Array>) -> Self {
        Self {
            readable: layout.bounds,
            layout,
            values,
            present: None,
        }
    }

    /// Copies the non-empty points of `range` into `target`, whose `layout` must cover `range`.
    pub fn copy_to(&self, target: &mut Array, layout: &GridLayout, range: Bounds) {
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

    /// Sets the mask `target` to 1 at the points of `range` that have a value, and to 0 at the
    /// empty ones.
    pub fn mark_present(&self, target: &mut Array, layout: &GridLayout, range: Bounds) {
        for (from, to, count) in self.rows(layout, range) {
            let target = &mut target.bytes_mut()[to..][..count];
            match &self.present {
                Some(present) => target.copy_from_slice(&present.bytes()[from..][..count]),
                None => target.fill(1),
            }
        }
    }

    /// For each row of `range` along i: its start in this snapshot, its start in the `other`
    /// layout, and its length, all in elements.
    fn rows(
        &self,
        other: &GridLayout,
        range: Bounds,
    ) -> impl Iterator<Item = (usize, usize, usize)> {
        let rows = itertools::iproduct!(0..other.components(), range.range(2), range.range(1));
        rows.map(move |(component, k, j)| {
            let [from, to] =
                [&self.layout, other].map(|l| l.position([range.lo[0], j, k], component));
            (from, to, range.size()[0] as usize)
        })
    }
}

/// A mutable state of a sweep, with one 64-bit lane value per element. Each thread writes only its
/// own columns, so relaxed atomics are sufficient.
pub struct State {
    pub layout: GridLayout,
    pub cells: Vec<AtomicU64>,
}

impl State {
    /// Creates a state that holds the values of `init` where it has any, and zeros elsewhere.
    pub fn new(layout: GridLayout, init: Option<&Snapshot>) -> Result<Self> {
        let layout = GridLayout { start: 0, ..layout };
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
