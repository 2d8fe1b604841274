//! The operations inside a stage, which run at each point: reads, writes, indices and maths.

use std::array;

use halocline_core::{
    element::Scalar,
    geometry::{Axes, Bounds, Point, add},
};
use itertools::Itertools;

use super::{Stage, view};
use crate::{
    ir::{Builder, Op, Value, ops::stencil},
    math,
};

/// A read or a write: `access`, `dyn_access`, `write` or `dyn_write`.
#[derive(Clone, Debug)]
pub struct Reference<'a> {
    /// The field or temp.
    pub grid: Value<'a>,
    /// The position that is accessed.
    pub position: Position<'a>,
    /// An index for each data dimension, clamped to that dimension's size.
    pub data: Vec<Value<'a>>,
    /// The value to write; a read has none.
    pub written: Option<Value<'a>>,
}

/// The position that a [`Reference`] accesses in its field or temp.
#[derive(Clone, Debug)]
pub enum Position<'a> {
    /// At a fixed offset from the point.
    Fixed {
        /// The offset from the point. It is 0 on axes that are not in `along`.
        offset: Point,
        /// The stage's axes that index the grid's dimensions, in order. They differ from the grid's
        /// own axes only in programs from xDSL.
        along: Axes,
    },
    /// At absolute indices, clamped to a range.
    Computed {
        /// One index for each axis of the grid.
        indices: Vec<Value<'a>>,
        /// The half-open range to which the indices are clamped, as offsets from the point.
        reach: Bounds,
        /// The axes along which the range holds coordinates, not offsets.
        absolute: Axes,
    },
}

impl<'a> Reference<'a> {
    /// A read of `grid` at `offset`. Offsets along axes that the grid lacks are ignored.
    pub fn at(grid: Value<'a>, offset: Point) -> Self {
        let along = grid.grid().axes;
        let offset = along.spread(&along.pick(offset), 0);
        Self {
            grid,
            position: Position::Fixed { offset, along },
            data: Vec::new(),
            written: None,
        }
    }

    /// The reference that `op` makes, if it is a read or a write.
    pub fn of(op: Op<'a>) -> Option<Self> {
        let (writes, computed) = match op.name() {
            stencil::ACCESS => (false, false),
            stencil::DYN_ACCESS => (false, true),
            stencil::WRITE => (true, false),
            stencil::DYN_WRITE => (true, true),
            _ => return None,
        };
        let mut operands = op.operands().into_iter();
        let written = if writes { operands.next() } else { None };
        let grid = operands.next()?;
        let axes = grid.grid().axes;
        let listed = |list: Vec<i64>| list.into_iter().map(|axis| axis as usize).collect();
        let position = if computed {
            let past = op
                .coordinates("ub")?
                .iter()
                .map(|last| last + 1)
                .collect_vec();
            let absolute = op.attribute("absolute").and_then(|list| list.as_integers());
            Position::Computed {
                indices: operands.by_ref().take(axes.rank()).collect(),
                reach: Bounds::on(axes, &op.coordinates("lb")?, &past),
                absolute: listed(absolute.unwrap_or_default()),
            }
        } else {
            let mapping = op.coordinates("offset_mapping");
            let along = mapping.map_or(Axes::leading(axes.rank()), listed);
            let offset = along.spread(&op.coordinates("offset")?, 0);
            Position::Fixed { offset, along }
        };
        Some(Self {
            grid,
            position,
            data: operands.collect(),
            written,
        })
    }

    /// The reference's offset, if that is fixed and along the grid's own axes.
    pub fn offset(&self) -> Option<Point> {
        match self.position {
            Position::Fixed { offset, along } if along == self.grid.grid().axes => Some(offset),
            _ => None,
        }
    }

    /// Whether the position is computed at run time, and not a fixed offset.
    pub fn is_computed(&self) -> bool {
        matches!(self.position, Position::Computed { .. })
    }

    /// The access footprint: the region of the grid that the reference may touch when its stage
    /// runs at `points`.
    pub fn footprint(&self, points: Bounds) -> Bounds {
        let axes = self.grid.grid().axes;
        match self.position {
            Position::Fixed { offset, along } => points.shifted(offset).projected(along, axes),
            Position::Computed {
                reach, absolute, ..
            } => {
                let swept = Bounds::new(
                    add(points.lo, reach.lo),
                    add(points.hi, reach.hi.map(|n| n - 1)),
                );
                let pinned = |bounds: Bounds, axis| bounds.with_range(axis, reach.range(axis));
                absolute.iter().fold(swept, pinned).projected(axes, axes)
            }
        }
    }

    /// Whether the position along `axis` is relative to the point, and not absolute.
    pub fn is_relative(&self, axis: usize) -> bool {
        match self.position {
            Position::Fixed { along, .. } => along.contains(axis),
            Position::Computed { absolute, .. } => {
                self.grid.grid().axes.contains(axis) && !absolute.contains(axis)
            }
        }
    }

    /// Whether the reference stays in the point's own column, the line through it along `axis`.
    pub fn stays_in_column(&self, axis: usize) -> bool {
        let mut across = (0..3).filter(|&other| other != axis);
        match self.position {
            Position::Fixed { offset, .. } => across.all(|other| offset[other] == 0),
            Position::Computed {
                reach, absolute, ..
            } => across.all(|other| reach.range(other) == (0..1) && !absolute.contains(other)),
        }
    }

    /// This reference with its offset, or its clamping range, shifted by `by`. Computed indices are
    /// unchanged.
    #[must_use]
    pub fn shifted(mut self, by: Point) -> Self {
        let axes = self.grid.grid().axes;
        match &mut self.position {
            Position::Fixed { offset, along } => {
                *offset = along.spread(&along.pick(add(*offset, by)), 0)
            }
            Position::Computed {
                reach, absolute, ..
            } => {
                let moves = |axis| axes.contains(axis) && !absolute.contains(axis);
                *reach = reach.shifted(array::from_fn(
                    |axis| if moves(axis) { by[axis] } else { 0 },
                ));
            }
        }
        self
    }

    /// This reference with each operand `v` replaced by `image(v)`.
    #[must_use]
    pub fn map(mut self, mut image: impl FnMut(Value<'a>) -> Value<'a>) -> Self {
        let indices = match &mut self.position {
            Position::Fixed { .. } => [].iter_mut(),
            Position::Computed { indices, .. } => indices.iter_mut(),
        };
        let others = self.data.iter_mut().chain(&mut self.written);
        for value in [&mut self.grid].into_iter().chain(indices).chain(others) {
            *value = image(*value);
        }
        self
    }
}

view! {
    /// A `stencil.index`.
    Index: Op = stencil::INDEX
}

impl Index<'_> {
    /// The axis whose coordinate the operation returns.
    pub fn axis(self) -> usize {
        self.integer("dim").unwrap_or(0) as usize
    }

    /// The offset that is added to the point before its coordinate is taken.
    pub fn offset(self) -> Point {
        let axes = Stage::around(*self).map_or(Axes::ALL, Stage::axes);
        axes.spread(&self.coordinates("offset").unwrap_or_default(), 0)
    }
}

view! {
    /// A `stencil.math`.
    Routine: Op = stencil::MATH
}

impl Routine<'_> {
    /// The maths function that the operation computes.
    pub fn function(self) -> math::Function {
        let name = self.attribute("function").and_then(|name| name.as_string());
        name.and_then(math::Function::from_name)
            .expect("the verifier knows the function")
    }
}

impl<'a> Builder<'a> {
    /// The `access`, `dyn_access`, `write` or `dyn_write` that makes this reference.
    pub fn reference(self, reference: &Reference<'a>) -> Op<'a> {
        let (context, grid) = (self.context(), reference.grid.grid());
        let start = |read, write| match reference.written {
            None => self
                .op(read)
                .results(&[grid.element])
                .operands(&[reference.grid]),
            Some(value) => self.op(write).operands(&[value, reference.grid]),
        };
        let listed = |axes: Axes| axes.iter().map(|axis| axis as i64).collect_vec();
        let op = match &reference.position {
            &Position::Fixed { offset, along } => {
                let skips_axes = along != Axes::leading(along.rank());
                start(stencil::ACCESS, stencil::WRITE)
                    .attribute("offset", context.offset(&along.pick(offset)))
                    .attribute(
                        "offset_mapping",
                        skips_axes.then(|| context.offset(&listed(along))),
                    )
            }
            Position::Computed {
                indices,
                reach,
                absolute,
            } => {
                let absolute = (absolute.rank() > 0).then(|| context.integers(&listed(*absolute)));
                start(stencil::DYN_ACCESS, stencil::DYN_WRITE)
                    .operands(indices)
                    .attribute("lb", context.offset(&grid.axes.pick(reach.lo)))
                    .attribute(
                        "ub",
                        context.offset(&grid.axes.pick(reach.hi.map(|n| n - 1))),
                    )
                    .attribute("absolute", absolute)
            }
        };
        op.operands(&reference.data).build()
    }

    /// A `stencil.access` of `grid` at `offset`.
    pub fn access(self, grid: Value<'a>, offset: Point) -> Value<'a> {
        self.reference(&Reference::at(grid, offset)).result(0)
    }

    /// A `stencil.index`: the coordinate along `axis` of the point at `offset`.
    pub fn coordinate(self, axis: usize, offset: Point) -> Value<'a> {
        let axes = Stage::at(self.block().parent()).map_or(Axes::ALL, Stage::axes);
        self.op(stencil::INDEX)
            .attribute("dim", self.context().integer(axis as i64, Scalar::Index))
            .attribute("offset", self.context().offset(&axes.pick(offset)))
            .value(self.ty(Scalar::Index))
    }

    /// A `stencil.math`.
    pub fn routine(self, function: math::Function, arguments: &[Value<'a>]) -> Value<'a> {
        self.op(stencil::MATH)
            .attribute("function", self.context().string(function.name()))
            .operands(arguments)
            .value(arguments[0].ty())
    }
}
