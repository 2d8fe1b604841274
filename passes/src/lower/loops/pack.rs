//! Packs accesses to neighbouring elements along i into aligned vector loads and stores.

use std::collections::HashMap;

use halocline_core::{
    element::Scalar,
    geometry::{Bounds, Point, add, step},
    layout::VECTOR_BYTES,
};
use halocline_dialects::{
    ir::{Builder, OpBuilder, Type, Value, ops::vector},
    stencil::Reference,
};
use itertools::Itertools;

use super::nest::{Nest, clamp};
use crate::transform::splice::{Destination, Presence, Produced};

/// A set of tiles of one shape, which share the same code.
#[derive(Clone, Copy)]
pub struct Tiles {
    /// The bounding box of the tiles' origins.
    pub origins: Bounds,
    /// The distance between adjacent tiles along i, in points.
    pub pitch: i64,
    /// Whether tiles at the ends of a row may extend beyond it, as a warp tile's ghosts do.
    pub overrun: bool,
}

/// Consecutive elements along i that one vector access covers. It is aligned in every tile whose
/// origin is in `origins`.
#[derive(Clone, Copy)]
pub struct Pack<'a> {
    field: Value<'a>,
    first: Point,
    width: i64,
    origins: Bounds,
}

impl<'a> Pack<'a> {
    /// The pack that contains `offset`, if the tiles are wide enough and it lies within the field's
    /// rows. If tiles overrun, it may also lie wholly outside a row, but never straddle its end.
    pub fn around(
        nest: &Nest<'_, 'a>,
        tiles: Tiles,
        field: Value<'a>,
        offset: Point,
    ) -> Option<Self> {
        let (layout, grid, origins) = (nest.layouts.get(field), field.grid(), tiles.origins);
        let width = (VECTOR_BYTES / layout.element.bytes()) as i64;
        let width = width
            .min(layout.alignment)
            .min(1 << tiles.pitch.trailing_zeros());
        let lane = (origins.lo[0] + offset[0] - layout.aligned).rem_euclid(width);
        let first = add(offset, step(0, -lane));
        let row = origins.lo[0] + first[0]..origins.hi[0] + first[0] + width - 1;
        let is_clean = |end: i64| tiles.overrun && (end - layout.aligned) % width == 0;
        let (start, end) = (layout.bounds.lo[0], layout.bounds.hi[0]);
        let packs = width > 1
            && layout.element.bits() >= 32
            && layout.element != Scalar::Index
            && grid.axes.contains(0)
            && grid.data.is_empty()
            && (start <= row.start || is_clean(start))
            && (row.end <= end || is_clean(end))
            && width <= end - start;
        packs.then_some(Self {
            field,
            first,
            width,
            origins,
        })
    }

    pub fn offsets(self) -> impl Iterator<Item = Point> {
        (0..self.width).map(move |lane| add(self.first, step(0, lane)))
    }

    /// Loads the pack, and returns the value at each of its offsets.
    pub fn load(self, builder: Builder<'a>, nest: &Nest<'_, 'a>) -> Vec<(Point, Value<'a>)> {
        let vector = self.access(builder, nest, vector::LOAD, &[]);
        let (vector, element) = (vector.value(self.ty(nest)), self.field.grid().element);
        let extract = |(lane, offset)| {
            let position = builder.context().integers(&[lane]);
            let op = builder.op(vector::EXTRACT).operands(&[vector]);
            (
                offset,
                op.attribute("static_position", position).value(element),
            )
        };
        (0..).zip(self.offsets()).map(extract).collect()
    }

    fn store(self, builder: Builder<'a>, nest: &Nest<'_, 'a>, values: &[Value<'a>]) {
        let vector = builder.op(vector::FROM_ELEMENTS).operands(values);
        let vector = vector.value(self.ty(nest));
        self.access(builder, nest, vector::STORE, &[vector]).build();
    }

    /// Starts the pack's `vector.load` or `vector.store`. `operands` come before the address.
    fn access(
        self,
        builder: Builder<'a>,
        nest: &Nest<'_, 'a>,
        name: &str,
        operands: &[Value<'a>],
    ) -> OpBuilder<'a> {
        let layout = nest.layouts.get(self.field);
        let bytes = self.width * layout.element.bytes() as i64;
        // Clamp a tile that overruns the row, so that it accesses the pack at the row's end.
        let (mut inside, mut origins) = (Nest::new(nest.layouts, nest.point), self.origins);
        let row = layout.bounds.shifted(self.first.map(|n| -n)).range(0);
        let (least, most) = (row.start, row.end - self.width);
        if origins.lo[0] < least || origins.hi[0] > most + 1 {
            let [first, last] = [least, most].map(|end| builder.index(end));
            inside.point[0] = clamp(builder, nest.point[0], first, last);
            origins = origins.with_range(0, least..most + 1);
        }
        let first = Reference::at(self.field, self.first);
        builder
            .op(name)
            .operands(operands)
            .operands(&inside.address(builder, &first, Some(origins)))
            .attribute("alignment", builder.context().integer(bytes, Scalar::I64))
    }

    fn ty(self, nest: &Nest<'_, 'a>) -> Type<'a> {
        let element = nest.layouts.get(self.field).element;
        let context = self.field.ty().context();
        context.vector(self.width as usize, element)
    }
}

/// Stores the lanes of a tile. It uses a vector store for each pack whose lanes are all stored
/// unconditionally.
pub fn store<'a>(
    builder: Builder<'a>,
    nest: &mut Nest<'_, 'a>,
    tiles: Tiles,
    field: Value<'a>,
    lanes: &[(Point, Produced<'a>)],
) {
    let mut pending: HashMap<Point, Produced> = lanes.iter().copied().collect();
    for &(lane, Produced { value, presence }) in lanes {
        let certain = |offset| {
            let produced = pending.get(&offset)?;
            (produced.presence == Presence::Always).then_some(produced.value)
        };
        let pack = Pack::around(nest, tiles, field, lane);
        let values = pack.and_then(|pack| pack.offsets().map(certain).collect::<Option<Vec<_>>>());
        if let Some((pack, values)) = pack.zip(values) {
            pack.store(builder, nest, &values);
            pending.retain(|offset, _| !pack.offsets().contains(offset));
        } else if pending.contains_key(&lane) {
            let place = match presence {
                Presence::Always => builder,
                Presence::When(flag) => builder.when(flag),
                Presence::Never => continue,
            };
            let write = Reference {
                written: Some(value),
                ..Reference::at(field, lane)
            };
            nest.reference(place, write);
        }
    }
}
