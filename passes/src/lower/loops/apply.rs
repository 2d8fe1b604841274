//! An apply becomes one parallel loop over its tiles.

use std::collections::HashMap;

use halocline_dialects::{
    diagnostic::Result,
    geometry::{Axes, Bounds, Point, add, step},
    ir::{Builder, Comparison, OpBuilder, Rewriter, Scalar, Type, Value},
    stencil::{Apply, Reference},
};
use itertools::Itertools;

use super::{
    layout::Layouts,
    nest::{Nest, parallel},
};
use crate::{
    analysis::{Slice, TilePart, tile_parts},
    plan::schedule::VECTOR_BYTES,
    splice::{Destination, Presence, Produced, Splicer},
};

pub fn lower<'a>(rewriter: &Rewriter<'a>, apply: Apply<'a>, layouts: &Layouts<'a>) -> Result<()> {
    let (builder, bounds) = (
        rewriter.before(**apply),
        apply.bounds().expect("the `outs` form has bounds"),
    );
    let mut point = [builder.index(0); 3];
    let body = parallel(
        builder,
        Axes::ALL,
        bounds,
        apply.tile(),
        Some(**apply),
        &mut point,
    )?;
    choose_part(
        body,
        apply,
        &tile_parts(bounds, apply.tile()),
        layouts,
        point,
    )
}

/// Branches on the tile's position until one part is left, as a remainder has fewer lanes.
fn choose_part<'a>(
    builder: Builder<'a>,
    apply: Apply<'a>,
    parts: &[TilePart],
    layouts: &Layouts<'a>,
    point: [Value<'a>; 3],
) -> Result<()> {
    let Some(axis) = (0..3).find(|&axis| !parts.iter().map(|part| part.lanes[axis]).all_equal())
    else {
        return compute(builder, apply, parts[0], Nest::new(layouts, point));
    };
    let (whole, rest): (Vec<TilePart>, _) = parts
        .iter()
        .partition(|part| part.lanes[axis] == apply.tile()[axis]);
    let is_whole = builder.compare(
        Comparison::Lt,
        point[axis],
        builder.index(rest[0].origins.lo[axis]),
    );
    let (_, branches) = builder.scf_if(is_whole, &[]);
    for (branch, parts) in branches.into_iter().zip([whole, rest]) {
        choose_part(
            branch.before(branch.scf_yield(&[])),
            apply,
            &parts,
            layouts,
            point,
        )?;
    }
    Ok(())
}

/// All loads come before all stores, which is what makes an update in place safe.
fn compute<'a>(
    builder: Builder<'a>,
    apply: Apply<'a>,
    part: TilePart,
    mut nest: Nest<'_, 'a>,
) -> Result<()> {
    nest.cut = (part.lanes != apply.tile()).then_some(part.origins);
    let returned = part.returned(apply);
    let roots = returned
        .iter()
        .flatten()
        .map(|&(_, value)| value)
        .collect_vec();
    load_vectors(builder, apply, part, &Slice::of(&roots), &mut nest);
    let mut splicer = Splicer::new(builder, nest);
    let mut produced = splicer.evaluate(apply, &roots, [0; 3])?.into_iter();
    for (field, lanes) in apply.destinations().into_iter().zip(returned) {
        let values = lanes
            .into_iter()
            .map(|(lane, _)| lane)
            .zip(produced.by_ref())
            .collect_vec();
        store(
            builder,
            apply,
            part,
            field,
            &values,
            &mut splicer.destination,
        );
    }
    Ok(())
}

/// Neighbours along i that one aligned access covers, in every tile of a part.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Pack<'a> {
    field: Value<'a>,
    first: Point,
    width: i64,
}

impl<'a> Pack<'a> {
    /// The pack that holds `offset`, if the tile is wide enough and the field holds all of it.
    fn around(
        apply: Apply,
        part: TilePart,
        nest: &Nest<'_, 'a>,
        field: Value<'a>,
        offset: Point,
    ) -> Option<Self> {
        let (layout, grid) = (nest.layouts.get(field), field.grid());
        let width = ((VECTOR_BYTES / layout.element.bytes()) as i64)
            .min(1 << apply.tile()[0].trailing_zeros());
        let first = add(
            offset,
            step(0, -(part.origins.lo[0] + offset[0]).rem_euclid(width)),
        );
        let covered =
            Bounds::new(part.origins.lo, add(part.origins.hi, step(0, width - 1))).shifted(first);
        let packs = width > 1
            && layout.element.bits() >= 32
            && layout.element != Scalar::Index
            && grid.axes.contains(0)
            && grid.data.is_empty();
        (packs
            && layout
                .bounds
                .includes(covered.projected(grid.axes, grid.axes)))
        .then_some(Self {
            field,
            first,
            width,
        })
    }

    fn offsets(self) -> impl Iterator<Item = Point> {
        (0..self.width).map(move |lane| add(self.first, step(0, lane)))
    }

    /// Starts the `vector.load` or `vector.store`, whose other operands come first.
    fn access(
        self,
        builder: Builder<'a>,
        nest: &Nest<'_, 'a>,
        name: &str,
        operands: &[Value<'a>],
    ) -> OpBuilder<'a> {
        let bytes = self.width * nest.layouts.get(self.field).element.bytes() as i64;
        let address = nest.address(builder, &Reference::at(self.field, self.first));
        let alignment = builder.context().integer(bytes, Scalar::I64);
        builder
            .op(name)
            .operands(operands)
            .operands(&address)
            .attribute("alignment", alignment)
    }

    fn ty(self, nest: &Nest<'_, 'a>) -> Type<'a> {
        let element = nest.layouts.get(self.field).element;
        self.field
            .ty()
            .context()
            .vector(self.width as usize, element)
    }
}

/// Reads at once each pack of which the body reads several points, outside any branch.
fn load_vectors<'a>(
    builder: Builder<'a>,
    apply: Apply<'a>,
    part: TilePart,
    slice: &Slice<'a>,
    nest: &mut Nest<'_, 'a>,
) {
    let inputs = apply.inputs();
    let reads = apply
        .body()
        .ops()
        .into_iter()
        .filter(|&op| slice.needs(op))
        .filter_map(Reference::of);
    let points = reads
        .filter_map(|read| Some((inputs[read.grid.position()], read.offset()?)))
        .unique();
    let packs = points.filter_map(|(field, offset)| Pack::around(apply, part, nest, field, offset));
    for pack in packs.duplicates().collect_vec() {
        let vector = pack
            .access(builder, nest, "vector.load", &[])
            .value(pack.ty(nest));
        for (lane, offset) in (0..).zip(pack.offsets()) {
            let extract = builder.op("vector.extract").operands(&[vector]);
            let value = extract
                .attribute("static_position", builder.context().integers(&[lane]))
                .value(pack.field.grid().element);
            nest.loaded.insert((pack.field, offset), value);
        }
    }
}

fn store<'a>(
    builder: Builder<'a>,
    apply: Apply<'a>,
    part: TilePart,
    field: Value<'a>,
    lanes: &[(Point, Produced<'a>)],
    nest: &mut Nest<'_, 'a>,
) {
    let mut pending: HashMap<Point, Produced> = lanes.iter().copied().collect();
    for &(lane, Produced { value, presence }) in lanes {
        let certain = |offset| {
            pending
                .get(&offset)
                .filter(|each| each.presence == Presence::Always)
                .map(|each| each.value)
        };
        let pack = Pack::around(apply, part, nest, field, lane);
        if let Some((pack, values)) = pack.and_then(|pack| {
            Some((
                pack,
                pack.offsets().map(certain).collect::<Option<Vec<_>>>()?,
            ))
        }) {
            let vector = builder
                .op("vector.from_elements")
                .operands(&values)
                .value(pack.ty(nest));
            pack.access(builder, nest, "vector.store", &[vector])
                .build();
            pending.retain(|offset, _| !pack.offsets().contains(offset));
        } else if pending.contains_key(&lane) {
            let place = match presence {
                Presence::Always => builder,
                Presence::When(flag) => builder.when(flag),
                Presence::Never => continue,
            };
            nest.reference(
                place,
                Reference {
                    written: Some(value),
                    ..Reference::at(field, lane)
                },
            );
        }
    }
}
