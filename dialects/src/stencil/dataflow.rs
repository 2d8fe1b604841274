//! The operations that carry fields and temps between stages.

use halocline_core::{
    element::Scalar,
    geometry::{Bounds, FAR},
};
use itertools::{Itertools, chain};

use super::{Grid, view};
use crate::ir::{Builder, Op, Value, ops::stencil};

view! {
    /// A `stencil.load`.
    Load: Op = stencil::LOAD
}
view! {
    /// A `stencil.store`.
    Store: Op = stencil::STORE
}
view! {
    /// A `stencil.buffer`.
    Buffer: Op = stencil::BUFFER
}
view! {
    /// A `stencil.combine`.
    Combine: Op = stencil::COMBINE
}
view! {
    /// A `stencil.component`.
    Component: Op = stencil::COMPONENT
}

impl<'a> Load<'a> {
    /// The field that is loaded.
    pub fn field(self) -> Value<'a> {
        self.operand(0)
    }
}

impl<'a> Store<'a> {
    /// The temp that is stored.
    pub fn temp(self) -> Value<'a> {
        self.operand(0)
    }

    /// The field that is written.
    pub fn field(self) -> Value<'a> {
        self.operand(1)
    }

    /// The range of points that is written.
    pub fn range(self) -> Bounds {
        let (lower, upper) = self.corners().expect("a store has bounds");
        Bounds::on(self.field().grid().axes, &lower, &upper)
    }
}

impl<'a> Buffer<'a> {
    /// The temp that is kept in memory.
    pub fn temp(self) -> Value<'a> {
        self.operand(0)
    }
}

impl<'a> Component<'a> {
    /// The field of which this is a component.
    pub fn field(self) -> Value<'a> {
        self.operand(0)
    }

    /// One index for each data dimension of the field.
    pub fn indices(self) -> Vec<i64> {
        let indices = self
            .attribute("indices")
            .and_then(|list| list.as_integers());
        indices.unwrap_or_default()
    }
}

impl<'a> Combine<'a> {
    /// The axis along which the two sides meet.
    pub fn axis(self) -> usize {
        self.integer("dim").unwrap_or(0) as usize
    }

    /// The first coordinate of the upper side.
    pub fn split(self) -> i64 {
        self.integer("index").unwrap_or(0)
    }

    /// The lower and the upper side, as half-spaces.
    pub fn halves(self) -> [Bounds; 2] {
        let ranges = [-FAR..self.split(), self.split()..FAR];
        ranges.map(|range| Bounds::EVERYWHERE.with_range(self.axis(), range))
    }

    /// For each result, the temps that fill its lower and its upper side.
    pub fn sides(self) -> Vec<[Option<Value<'a>>; 2]> {
        let (sizes, operands) = (self.segment_sizes(), self.operands());
        let (lower, rest) = operands.split_at(sizes[0]);
        let (upper, rest) = rest.split_at(sizes[1]);
        let (only_lower, only_upper) = rest.split_at(sizes[2]);
        chain!(
            lower
                .iter()
                .zip(upper)
                .map(|(&lower, &upper)| [Some(lower), Some(upper)]),
            only_lower.iter().map(|&lower| [Some(lower), None]),
            only_upper.iter().map(|&upper| [None, Some(upper)]),
        )
        .collect()
    }
}

impl<'a> Builder<'a> {
    /// A `stencil.alloc` of a field whose contents start undefined.
    pub fn scratch(self, grid: Grid<'a>) -> Value<'a> {
        let op = self
            .op(stencil::ALLOC)
            .attribute("scratch", self.context().unit());
        op.value(grid.into_field().ty())
    }

    /// A `stencil.component`; or `field` itself, if there are no indices.
    pub fn component(self, field: Value<'a>, indices: &[i64]) -> Value<'a> {
        if indices.is_empty() {
            return field;
        }
        let data = Vec::new();
        self.op(stencil::COMPONENT)
            .operands(&[field])
            .attribute("indices", self.context().integers(indices))
            .value(
                Grid {
                    data,
                    ..field.grid()
                }
                .ty(),
            )
    }

    /// A `stencil.load` whose result's bounds are left to shape inference.
    pub fn load(self, field: Value<'a>) -> Value<'a> {
        let temp = field.grid().into_temp().with_bounds(None);
        self.op(stencil::LOAD).operands(&[field]).value(temp.ty())
    }

    /// A `stencil.store`.
    pub fn store(self, temp: Value<'a>, field: Value<'a>, range: Bounds) -> Op<'a> {
        self.op(stencil::STORE)
            .operands(&[temp, field])
            .attribute("bounds", self.context().bounds(range, field.grid().axes))
            .build()
    }

    /// A `stencil.buffer`.
    pub fn buffer(self, temp: Value<'a>) -> Value<'a> {
        self.compute(stencil::BUFFER, &[temp])
    }

    /// Builds a chain of combines that equals `new` on `points` and `old` elsewhere. The result is
    /// only meant to be read inside `window`, so no combine is built for a side of `points` that
    /// reaches the window's edge.
    pub fn overlay(
        self,
        new: Value<'a>,
        points: Bounds,
        old: Option<Value<'a>>,
        window: Bounds,
    ) -> Value<'a> {
        new.grid().axes.iter().fold(new, |mut temp, axis| {
            if points.lo[axis] > window.lo[axis] {
                temp = self.combine(axis, points.lo[axis], &[[old, Some(temp)]], None)[0];
            }
            if points.hi[axis] < window.hi[axis] {
                temp = self.combine(axis, points.hi[axis], &[[Some(temp), old]], None)[0];
            }
            temp
        })
    }

    /// A `stencil.combine`, with a result for each pair of sides, in their order. One side of a
    /// pair may be missing. `bounds` are those of the results, if known.
    pub fn combine(
        self,
        axis: usize,
        split: i64,
        sides: &[[Option<Value<'a>>; 2]],
        bounds: Option<Bounds>,
    ) -> Vec<Value<'a>> {
        // The operation lists results with both sides first, then lower ones, then upper ones.
        let group = |n: &usize| (sides[*n][0].is_none(), sides[*n][1].is_none());
        let order = (0..sides.len()).sorted_by_key(group).collect_vec();
        let (mut segments, mut types) = ([const { Vec::new() }; 4], Vec::new());
        for &n in &order {
            let [lower, upper] = sides[n];
            let first = if lower.is_some() && upper.is_some() {
                0
            } else {
                2
            };
            segments[first].extend(lower);
            segments[first + 1].extend(upper);
            let temp = lower.or(upper).expect("a result has at least one side");
            types.push(temp.grid().with_bounds(bounds).ty());
        }
        let context = self.context();
        let op = self
            .op(stencil::COMBINE)
            .segments(&segments.each_ref().map(Vec::as_slice))
            .attribute("dim", context.integer(axis as i64, Scalar::Index))
            .attribute("index", context.integer(split, Scalar::Index))
            .results(&types)
            .build();
        let results = order.into_iter().zip(op.results());
        results
            .sorted_by_key(|&(n, _)| n)
            .map(|(_, result)| result)
            .collect()
    }
}
