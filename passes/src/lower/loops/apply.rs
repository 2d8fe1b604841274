//! An apply becomes one parallel loop over its tiles, or over rows of tiles along which to march.

use std::array;

use halocline_dialects::{
    diagnostic::Result,
    geometry::{Axes, Bounds, Point, step},
    ir::{Builder, Comparison, Rewriter, Scalar, Value},
    stencil::Apply,
};
use itertools::{Itertools, chain};

use super::{
    layout::Layouts,
    nest::{Nest, parallel, plus},
    pack::Tiles,
    step::{Copies, Step},
};
use crate::{
    analysis::{TilePart, tile_parts},
    flow::{BodyFlow, Instance, March, Window},
    plan::{
        schedule::{self, BLOCK},
        tiling::{Lanes, Tiling},
    },
};

pub fn lower<'a>(rewriter: &Rewriter<'a>, apply: Apply<'a>, layouts: &Layouts<'a>) -> Result<()> {
    let builder = rewriter.before(**apply);
    let bounds = apply.bounds().expect("the `outs` form has bounds");
    let tiling = Tiling::of(apply)?;
    let (mut point, span) = ([builder.index(0); 3], tiling.span());
    let body = parallel(builder, Axes::ALL, bounds, span, Some(**apply), &mut point)?;
    let thread = Thread {
        apply,
        layouts,
        tiling,
        march: tiling.marching(bounds),
        ahead: layers_ahead(apply, tiling, bounds)?,
        point,
    };
    thread.choose_part(body, &tile_parts(bounds, tiling.tile))
}

/// The way to the tile whose inputs a thread asks the cache for. Blocks run
/// layer by layer, along the last axis of their order.
fn layers_ahead(apply: Apply, tiling: Tiling, bounds: Bounds) -> Result<Option<Point>> {
    let block = schedule::sizes(**apply, BLOCK)?.unwrap_or([1; 3]);
    let layer = |axis: usize| block[axis] * tiling.span()[axis];
    let order = schedule::order(**apply)?.unwrap_or([0, 1, 2]);
    let axis = (order.into_iter().rev().map(|axis| axis as usize))
        .find(|&axis| bounds.size()[axis] > layer(axis));
    let axis = axis.filter(|_| tiling.prefetch > 0);
    Ok(axis.map(|axis| step(axis, tiling.prefetch * layer(axis))))
}

/// What one iteration of the parallel loop does.
#[derive(Clone, Copy)]
struct Thread<'l, 'a> {
    apply: Apply<'a>,
    layouts: &'l Layouts<'a>,
    tiling: Tiling,
    march: Option<March>,
    ahead: Option<Point>,
    /// The first point of its first tile.
    point: [Value<'a>; 3],
}

impl<'l, 'a> Thread<'l, 'a> {
    /// Branches on its position until one part is left, as a remainder has fewer lanes.
    fn choose_part(self, builder: Builder<'a>, parts: &[TilePart]) -> Result<()> {
        let differ = |&axis: &usize| !parts.iter().map(|part| part.lanes[axis]).all_equal();
        let Some(axis) = (0..3).find(differ) else {
            return self.compute(builder, parts[0]);
        };
        let (whole, rest): (Vec<TilePart>, Vec<_>) =
            (parts.iter()).partition(|part| part.lanes[axis] == self.tiling.tile[axis]);
        let edge = builder.index(rest[0].origins.lo[axis]);
        let is_whole = builder.compare(Comparison::Lt, self.point[axis], edge);
        if self.march.is_none_or(|march| march.axis != axis) {
            let (_, branches) = builder.scf_if(is_whole, &[]);
            let [then, otherwise] = branches.map(|branch| branch.before(branch.scf_yield(&[])));
            self.choose_part(then, &whole)?;
            return self.choose_part(otherwise, &rest);
        }
        // The march that gets to the edge ends with the remainder.
        self.choose_part(builder.when(is_whole), &whole)?;
        let end = plus(builder, self.point[axis], self.tiling.span()[axis]);
        let last = Self {
            march: None,
            ..self.at(axis, edge)
        };
        last.choose_part(
            builder.when(builder.compare(Comparison::Lt, edge, end)),
            &rest,
        )
    }

    fn at(mut self, axis: usize, coordinate: Value<'a>) -> Self {
        self.point[axis] = coordinate;
        self
    }

    fn compute(self, builder: Builder<'a>, part: TilePart) -> Result<()> {
        let lanes = Lanes::of(self.apply, part.lanes);
        let body = BodyFlow::of(self.apply, part.origins, &lanes.values());
        let roots = lanes.instances(&body);
        let mut first = self.step(builder, &body, part);
        let Some(march) = self
            .march
            .filter(|march| part.origins.size()[march.axis] > 1)
        else {
            return self.finish(&mut first, part, &roots, &lanes);
        };
        let Window { carried, fixed, .. } = Window::of(&body.flow, &roots, Some(march));
        first.compute(&[&carried[..], &fixed].concat())?;

        let (axis, starts) = (march.axis, values(&first, &carried));
        let end = plus(builder, self.point[axis], self.tiling.span()[axis]);
        let end = builder.compute("arith.minsi", &[end, builder.index(part.origins.hi[axis])]);
        let types = starts.iter().map(|start| start.ty()).collect_vec();
        let op = builder
            .op("scf.for")
            .operands(&[self.point[axis], end, builder.index(march.stride)])
            .operands(&starts)
            .results(&types)
            .regions(1)
            .build();
        let inside = builder.add_block(
            op,
            0,
            &chain([builder.ty(Scalar::Index)], types).collect_vec(),
        );

        let mut arguments = op.body().arguments().into_iter();
        let position = arguments.next().expect("the counter comes first");
        let mut each = self.at(axis, position).step(inside, &body, part);
        for &instance in &fixed {
            each.give(instance, first.get(instance).clone());
        }
        for &instance in &carried {
            let from_before = |copy: &Option<_>| copy.and_then(|_| Some(arguments.next()?.into()));
            let copies: Copies = first.get(instance).iter().map(from_before).collect();
            each.give(instance, copies);
        }
        let further = |&instance: &Instance| body.flow.shifted(instance, march.step());
        let next = carried.iter().map(further).collect_vec();
        self.finish(&mut each, part, &[&next[..], &roots].concat(), &lanes)?;
        inside.scf_yield(&values(&each, &next));
        Ok(())
    }

    fn step(self, builder: Builder<'a>, body: &'l BodyFlow<'a>, part: TilePart) -> Step<'l, 'a> {
        let mut nest = Nest::new(self.layouts, self.point);
        let unit = self.apply.tile();
        let rest: Point = array::from_fn(|axis| part.lanes[axis] % unit[axis]);
        nest.cut = (rest != [0; 3]).then_some(part.origins);
        let tiles = Tiles {
            origins: part.origins,
            pitch: self.tiling.tile[0],
        };
        Step::new(builder, self.apply, body, tiles, nest)
    }

    /// All loads come before all stores, which is what makes an update in place safe.
    fn finish(
        self,
        step: &mut Step<'_, 'a>,
        part: TilePart,
        needed: &[Instance],
        lanes: &Lanes<'a>,
    ) -> Result<()> {
        if let Some(ahead) = self.ahead {
            step.prefetch(part.lanes, ahead);
        }
        step.compute(needed)?;
        for (field, lanes) in self.apply.destinations().into_iter().zip(&lanes.0) {
            step.store(field, lanes);
        }
        Ok(())
    }
}

/// The copies of `instances` in one list.
fn values<'a>(step: &Step<'_, 'a>, instances: &[Instance]) -> Vec<Value<'a>> {
    let copies = instances.iter().flat_map(|&instance| step.get(instance));
    copies.flatten().map(|copy| copy.value).collect()
}
