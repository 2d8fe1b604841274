//! Fetches the sectors that the ends of a row fill only in part, before the row is stored.
//!
//! An NVIDIA GPU writes its memory in whole sectors. Where the cache holds only a part of one, it
//! reads the rest as it writes the line back, which holds up all other traffic. Short rows between
//! halos, such as columns in C order, end in two such sectors each.

use halocline_dialects::{
    geometry::{Bounds, Point},
    ir::{Builder, Comparison, Scalar, Value},
    stencil::Reference,
};
use itertools::Itertools;

use super::{
    layout::Layouts,
    nest::{Intent, Nest, prefetch},
};
use crate::plan::schedule::VECTOR_BYTES;

const SECTOR_BYTES: i64 = 32;

/// Lets the threads with the first and the last tile of a row of `bounds` fetch its ends in `fields`.
pub fn claim<'a>(
    builder: Builder<'a>,
    mut nest: Nest<'_, 'a>,
    fields: impl Iterator<Item = Value<'a>>,
    bounds: Bounds,
    lanes: Point,
) {
    let (layouts, row) = (nest.layouts, bounds.range(0));
    let fields = fields.filter(|&field| may_end_within(layouts, field, [row.start, row.end]));
    let fields = fields.collect_vec();
    if fields.is_empty() {
        return;
    }
    let is_at = |i| builder.compare(Comparison::Eq, nest.point[0], builder.index(i));
    let (is_first, is_last) = (is_at(row.start), is_at(row.end - lanes[0]));
    let builder = builder.when(builder.compute("arith.ori", &[is_first, is_last]));
    let either = |first, last| builder.select(is_first, builder.index(first), builder.index(last));
    nest.point[0] = either(row.start, row.end - 1);

    let rows = Bounds::new([0; 3], [1, lanes[1], lanes[2]]);
    for (field, row) in fields
        .into_iter()
        .cartesian_product(rows.points().collect_vec())
    {
        let address = nest.address(builder, &Reference::at(field, row), None);
        // Only a launch knows which half of a sector a caller's array starts in.
        let bytes = layouts.memref(field).element.bytes() as i64;
        let edge = [
            byte_address(builder, layouts, field, &address),
            either(0, bytes),
        ];
        let edge = builder.compute("arith.addi", &edge);
        let rest = builder.compute("arith.remui", &[edge, builder.index(SECTOR_BYTES)]);
        let is_within = builder.compare(Comparison::Ne, rest, builder.index(0));
        prefetch(builder.when(is_within), &address, Intent::Write);
    }
}

/// Whether rows of `field` are stretches of whole words, and one of `ends` seems to lie within a sector.
fn may_end_within<'a>(layouts: &Layouts<'a>, field: Value<'a>, ends: [i64; 2]) -> bool {
    let (layout, memref) = (layouts.get(field), layouts.memref(field));
    let mut strides = memref.strides.iter().rev();
    if !field.grid().axes.contains(0) || strides.next() != Some(&1) || memref.element.bits() < 32 {
        return false;
    }
    let elements = |bytes: i64| bytes / memref.element.bytes() as i64;
    let (sector, length) = (elements(SECTOR_BYTES), ends[1] - ends[0]);
    let known = layout.alignment.min(sector);
    // Of a caller's array only half as much is known. Most start a sector, and have even halos.
    let halos = strides.next().map_or(0, |stride| stride - length);
    let seems_flush = known >= elements(VECTOR_BYTES as i64) && halos % (2 * sector) == 0;
    let is_flush = (known == sector || seems_flush) && (ends[0] - layout.aligned) % known == 0;
    !is_flush || length % sector != 0
}

/// Where the element at the `address` of [`Nest::address`] begins in the machine's memory.
fn byte_address<'a>(
    builder: Builder<'a>,
    layouts: &Layouts<'a>,
    field: Value<'a>,
    address: &[Value<'a>],
) -> Value<'a> {
    let memref = layouts.memref(field);
    let in_bytes = |elements: i64| builder.index(elements * memref.element.bytes() as i64);
    let pointer = builder.op("memref.extract_aligned_pointer_as_index");
    let pointer = pointer
        .operands(&address[..1])
        .value(builder.ty(Scalar::Index));
    let steps = address[1..].iter().zip(&memref.strides);
    let steps =
        steps.map(|(&index, &stride)| builder.compute("arith.muli", &[index, in_bytes(stride)]));
    let terms = steps.chain([in_bytes(memref.offset)]);
    terms.fold(pointer, |sum, term| {
        builder.compute("arith.addi", &[sum, term])
    })
}
