//! Builds loop nests, and lowers a stage's reads and writes to loads and stores inside them.

use std::collections::HashMap;

use halocline_core::{
    element::Scalar,
    geometry::{Axes, Bounds, Point},
};
use halocline_dialects::{
    ir::{
        Builder, Comparison, Op, Value,
        ops::{arith, memref, scf},
    },
    schedule::{
        BLOCK, BLOCK_ROWS, DIVISIONS, Encoding, LAUNCH, ORDER, REGISTERS, RESIDENT, SELECT,
        Schedule, Typed, VECTOR,
    },
    stencil::{Position, Reference, State},
};
use itertools::Itertools;

use super::{
    NONTEMPORAL,
    layout::{FieldView, KernelLayouts},
};
use crate::{
    analysis::stored_as, autoschedule::cpu::CACHE_LINE_BYTES, transform::splice::Destination,
};

/// The splice destination that turns reads and writes into loads and stores relative to `point`.
#[derive(Clone)]
pub struct Nest<'l, 'a> {
    pub layouts: &'l KernelLayouts<'a>,
    /// The coordinates of the current point, or of the origin of its tile.
    pub point: [Value<'a>; 3],
    /// The elements that are already in registers, by field and offset. Reads reuse them.
    pub loaded: HashMap<(Value<'a>, Point), Value<'a>>,
    /// The range of the tile's origin, if tiles overrun a row or the bounds cut through an unrolled
    /// body. Reads for unused lanes may then leave their field, and so are clamped.
    pub clamped_origins: Option<Bounds>,
}

/// Builds an `scf.parallel` over the tiles of `bounds` along `axes`, with the schedule of `stage`,
/// if any. Sets those coordinates of `point` to the tile's origin, and returns a builder for the
/// body.
pub fn parallel<'a>(
    builder: Builder<'a>,
    axes: Axes,
    bounds: Bounds,
    tile: Point,
    stage: Option<Op<'a>>,
    point: &mut [Value<'a>; 3],
) -> Builder<'a> {
    let count = |axis: usize| (bounds.size()[axis] + tile[axis] - 1) / tile[axis];
    // Omit dimensions of one iteration. MLIR's canonicaliser would remove them by rebuilding the
    // loop, which loses its schedule.
    let mut dimensions: Axes = axes.iter().filter(|&axis| count(axis) > 1).collect();
    if dimensions.rank() == 0 {
        dimensions = axes.iter().chain([0]).take(1).collect();
    }
    let limits = |limit: &dyn Fn(usize) -> i64| {
        dimensions
            .iter()
            .map(|axis| builder.index(limit(axis)))
            .collect_vec()
    };
    let schedule = stage.map(Op::schedule);
    let (block, order) = (stated(schedule, BLOCK), stated(schedule, ORDER));
    let block = block.map(|block| Axes::ALL.spread(&dimensions.pick(block), 1));
    let number = |axis: i64| {
        dimensions
            .iter()
            .position(|own| own as i64 == axis)
            .map(|n| n as i64)
    };
    let order = order.map(|order| {
        order
            .into_iter()
            .filter_map(number)
            .chain(dimensions.rank() as i64..3)
            .collect_array()
            .expect("it lists each dimension once")
    });
    // Cache blocking needs j and k as the loop's last two dimensions.
    let has_blocks = dimensions.contains(1) && dimensions.contains(2);
    let block_rows = stated(schedule, BLOCK_ROWS).filter(|_| has_blocks);
    let block_rows = block_rows.map(|rows| (rows + tile[1] - 1) / tile[1]);
    let op = builder
        .op(scf::PARALLEL)
        .segments(&[&limits(&|_| 0), &limits(&count), &limits(&|_| 1), &[]])
        .scheduled(BLOCK, block)
        .scheduled(ORDER, order)
        .scheduled(BLOCK_ROWS, block_rows)
        .scheduled(REGISTERS, stated(schedule, REGISTERS))
        .scheduled(LAUNCH, stated(schedule, LAUNCH))
        .scheduled(VECTOR, stated(schedule, VECTOR))
        .scheduled(SELECT, stated(schedule, SELECT))
        .scheduled(DIVISIONS, stated(schedule, DIVISIONS))
        .regions(1)
        .build();
    let body = builder.add_block(op, 0, &vec![builder.ty(Scalar::Index); dimensions.rank()]);
    let body = body.before(body.op(scf::REDUCE).build());
    for axis in axes.iter() {
        point[axis] = body.index(bounds.lo[axis]);
    }
    for (axis, counter) in dimensions.iter().zip(op.body().arguments()) {
        let scaled = if tile[axis] == 1 {
            counter
        } else {
            body.compute(arith::MULI, &[counter, body.index(tile[axis])])
        };
        point[axis] = plus(body, scaled, bounds.lo[axis]);
    }
    body
}

fn stated<T: Encoding>(schedule: Option<Schedule<'_>>, key: Typed<T>) -> Option<T::Value<'_>> {
    schedule?.get(key)
}

/// Allocates a thread-private buffer. With `has_rows`, it is aligned to a cache line.
pub fn private_buffer<'a>(
    builder: Builder<'a>,
    sizes: &[i64],
    element: Scalar,
    has_rows: bool,
) -> Value<'a> {
    let (context, op) = (
        builder.context(),
        builder.op(memref::ALLOCA).segments(&[&[], &[]]),
    );
    op.attribute(
        "alignment",
        has_rows.then(|| context.integer(CACHE_LINE_BYTES, Scalar::I64)),
    )
    .marked(RESIDENT)
    .value(context.parse_type(&format!("memref<{}x{element}>", sizes.iter().join("x"))))
}

/// Whether a prefetch is for a later read or a later write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    Read,
    /// On CUDA this becomes an atomic that rewrites the element's own bits. So the element must be
    /// in an output, and at least 32 bits wide.
    Write,
}

/// Prefetches the element at a [`Nest::address`] into L2.
pub fn prefetch<'a>(builder: Builder<'a>, address: &[Value<'a>], intent: Intent) {
    let (context, is_write) = (builder.context(), intent == Intent::Write);
    builder
        .op(memref::PREFETCH)
        .operands(address)
        .attribute("isWrite", context.integer(is_write.into(), Scalar::Bool))
        .attribute("localityHint", context.integer(2, Scalar::I32))
        .attribute("isDataCache", context.integer(1, Scalar::Bool))
        .build();
}

/// An index plus a constant.
pub fn plus<'a>(builder: Builder<'a>, value: Value<'a>, constant: i64) -> Value<'a> {
    match constant {
        0 => value,
        _ => builder.compute(arith::ADDI, &[value, builder.index(constant)]),
    }
}

/// Clamps `value` to the inclusive range from `first` to `last`.
pub fn clamp<'a>(
    builder: Builder<'a>,
    value: Value<'a>,
    first: Value<'a>,
    last: Value<'a>,
) -> Value<'a> {
    builder.compute(
        arith::MINSI,
        &[builder.compute(arith::MAXSI, &[value, first]), last],
    )
}

impl<'l, 'a> Nest<'l, 'a> {
    pub fn new(layouts: &'l KernelLayouts<'a>, point: [Value<'a>; 3]) -> Self {
        Self {
            layouts,
            point,
            loaded: HashMap::new(),
            clamped_origins: None,
        }
    }

    /// The memref of a reference, followed by its indices. `clamp_for` is the range of points at
    /// which the access may run speculatively: each index that could then leave the field is
    /// clamped.
    pub fn address(
        &self,
        builder: Builder<'a>,
        reference: &Reference<'a>,
        clamp_for: Option<Bounds>,
    ) -> Vec<Value<'a>> {
        let (layout, grid) = (self.layouts.get(reference.grid), reference.grid.grid());
        let mut indices = Vec::new();
        for (dimension, axis) in grid.axes.iter().enumerate() {
            let first = layout.bounds.lo[axis];
            indices.push(match &reference.position {
                Position::Fixed { offset, along } => {
                    let along = along.iter().nth(dimension).unwrap_or(axis);
                    plus(builder, self.point[along], offset[along] - first)
                }
                Position::Computed {
                    indices,
                    reach,
                    absolute,
                } => {
                    let origin = if absolute.contains(axis) {
                        builder.index(0)
                    } else {
                        self.point[axis]
                    };
                    let limit = |offset| plus(builder, origin, offset);
                    match reach.size()[axis] {
                        1 => limit(reach.lo[axis] - first),
                        _ => plus(
                            builder,
                            clamp(
                                builder,
                                indices[dimension],
                                limit(reach.lo[axis]),
                                limit(reach.hi[axis] - 1),
                            ),
                            -first,
                        ),
                    }
                }
            });
        }
        if let Some(touched) = clamp_for.map(|points| reference.footprint(points)) {
            for (index, axis) in indices.iter_mut().zip(grid.axes.iter()) {
                if touched.lo[axis] < layout.bounds.lo[axis] {
                    *index = builder.compute(arith::MAXSI, &[*index, builder.index(0)]);
                }
                if touched.hi[axis] > layout.bounds.hi[axis] {
                    let last = builder.index(layout.bounds.size()[axis] - 1);
                    *index = builder.compute(arith::MINSI, &[*index, last]);
                }
            }
        }
        if let Some(rows) = layout.sliding_rows {
            if rows < layout.bounds.size()[1] {
                indices[1] = builder.compute(arith::ANDI, &[indices[1], builder.index(rows - 1)]);
            }
            indices[2] = builder.index(0);
        }
        indices.extend(layout.component.iter().map(|&index| builder.index(index)));
        let data = reference.data.iter().zip(grid.data);
        indices.extend(data.map(|(&index, size)| {
            clamp(builder, index, builder.index(0), builder.index(size - 1))
        }));
        indices.push(layout.base);
        indices.reverse();
        indices
    }

    /// Loads one element, clamped as by [`Self::address`].
    pub fn load(
        &self,
        builder: Builder<'a>,
        reference: &Reference<'a>,
        clamp_for: Option<Bounds>,
    ) -> Value<'a> {
        let element = self.layouts.get(reference.grid).element;
        let value = builder
            .op(memref::LOAD)
            .operands(&self.address(builder, reference, clamp_for))
            .value(builder.ty(stored_as(element)));
        match element {
            Scalar::Bool => builder.compare(
                Comparison::Ne,
                value,
                builder.integer(0, stored_as(element)),
            ),
            _ => value,
        }
    }
}

impl<'a> Destination<'a> for Nest<'_, 'a> {
    fn scalar(&mut self, input: Value<'a>) -> Value<'a> {
        input
    }

    fn state(&self, state: State<'a>) -> Value<'a> {
        state.output
    }

    fn reference(&mut self, builder: Builder<'a>, reference: Reference<'a>) -> Option<Value<'a>> {
        let FieldView {
            element,
            is_streamed,
            ..
        } = self.layouts.get(reference.grid);
        let offset = reference.offset().filter(|_| reference.data.is_empty());
        let key = offset.map(|offset| (reference.grid, offset));
        if let Some(mut value) = reference.written {
            if element == Scalar::Bool {
                value = builder.convert(arith::EXTUI, value, stored_as(element));
            }
            let address = self.address(builder, &reference, None);
            builder
                .op(memref::STORE)
                .operands(&[value])
                .operands(&address)
                .attribute(
                    NONTEMPORAL,
                    is_streamed.then(|| builder.context().integer(1, Scalar::Bool)),
                )
                .build();
            return None;
        }
        let loaded = key.and_then(|key| self.loaded.get(&key).copied());
        Some(loaded.unwrap_or_else(|| self.load(builder, &reference, self.clamped_origins)))
    }

    fn coordinate(&mut self, builder: Builder<'a>, axis: usize, offset: Point) -> Value<'a> {
        plus(builder, self.point[axis], offset[axis])
    }
}
