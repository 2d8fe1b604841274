//! Prefetches the partly written sectors at the ends of a row, before the row is stored.
//!
//! An NVIDIA GPU writes DRAM in whole 32-byte sectors. If L2 holds only part of one, it must read
//! the rest during write-back, which stalls other traffic. Short rows between halos, such as
//! columns in C order, each have two such sectors.
//!
//! The fetch becomes an atomic that changes no bit, because `prefetch.L2`, a plain load and a bulk
//! prefetch all recover less of the bandwidth.

use halocline_core::{
    element::Scalar,
    geometry::{Bounds, Point},
};
use halocline_dialects::{
    ir::{
        Builder, Comparison, Value,
        ops::{arith, memref},
    },
    stencil::Reference,
};
use itertools::{Itertools, iproduct};

use super::{
    layout::KernelLayouts,
    nest::{Intent, Nest, prefetch},
};
use crate::autoschedule::lowering::SECTOR_BYTES;

/// Makes the threads with the first and last tile of each row of `bounds` prefetch that end of the
/// row in `fields`. The fields must contain `bounds`, as the destinations of an apply do.
pub fn fetch_row_ends<'a>(
    builder: Builder<'a>,
    mut nest: Nest<'_, 'a>,
    fields: impl Iterator<Item = Value<'a>>,
    bounds: Bounds,
    lanes: Point,
) {
    let (layouts, row) = (nest.layouts, bounds.range(0));
    let rows = Bounds::new([0; 3], [1, lanes[1], lanes[2]]);
    let fetches = iproduct!(fields, rows.points().collect_vec()).collect_vec();
    if fetches.is_empty() {
        return;
    }
    let is_at = |i| builder.compare(Comparison::Eq, nest.point[0], builder.index(i));
    let (is_first, is_last) = (is_at(row.start), is_at(row.end - lanes[0]));
    let builder = builder.when(builder.compute(arith::ORI, &[is_first, is_last]));
    let either = |first, last| builder.select(is_first, builder.index(first), builder.index(last));
    nest.point[0] = either(row.start, row.end - 1);

    for (field, offset) in fetches {
        let address = nest.address(builder, &Reference::at(field, offset), None);
        // Test at run time whether the row's end falls inside a sector: a needless fetch is
        // expensive, and the address of a caller's array is not known until the launch.
        let bytes = layouts.memref(field).element.bytes() as i64;
        let element = byte_address(builder, layouts, field, &address);
        let edge = builder.compute(arith::ADDI, &[element, either(0, bytes)]);
        let rest = builder.compute(arith::ANDI, &[edge, builder.index(SECTOR_BYTES - 1)]);
        let is_within = builder.compare(Comparison::Ne, rest, builder.index(0));
        prefetch(builder.when(is_within), &address, Intent::Write);
    }
}

/// The byte address of the element that `address`, a result of [`Nest::address`], refers to.
fn byte_address<'a>(
    builder: Builder<'a>,
    layouts: &KernelLayouts<'a>,
    field: Value<'a>,
    address: &[Value<'a>],
) -> Value<'a> {
    let memref = layouts.memref(field);
    let in_bytes = |elements: i64| builder.index(elements * memref.element.bytes() as i64);
    let pointer = builder.op(memref::EXTRACT_ALIGNED_POINTER_AS_INDEX);
    let pointer = pointer
        .operands(&address[..1])
        .value(builder.ty(Scalar::Index));
    let steps = address[1..].iter().zip(&memref.strides);
    let steps =
        steps.map(|(&index, &stride)| builder.compute(arith::MULI, &[index, in_bytes(stride)]));
    let terms = steps.chain([in_bytes(memref.offset)]);
    terms.fold(pointer, |sum, term| {
        builder.compute(arith::ADDI, &[sum, term])
    })
}
