//! Generates a stage's reads and writes: the grid, and the offset or computed indices.

use halocline_core::{
    element::Scalar,
    geometry::{Axes, Point},
};
use halocline_dialects::ir::ops::arith;
use itertools::Itertools;

use super::{
    Generator, LIMITS,
    expression::{Context, Neighbours, index, op},
};
use crate::tools::fuzz::tree::{Expr, ExprKind, Grid, Reach, Shape};

impl Generator<'_> {
    fn offset(&mut self, probability: f64) -> i64 {
        if self.random.chance(probability) {
            self.random.within(LIMITS.offset)
        } else {
            0
        }
    }

    pub(super) fn read(&mut self, context: &Context) -> Expr {
        if !context.states.is_empty() && self.random.chance(0.5) {
            return self.state_read(context);
        }
        let (grid, shape) = self.random.pick(&context.inputs);
        if self.random.feature("gathers", 0.08) {
            return self.gather(context, grid, &shape, shape.axes);
        }
        let spread = if context.is_pointwise { 0.0 } else { 0.4 };
        let offset = context.guarded.map(|allowed| {
            if allowed == 0 {
                self.offset(spread)
            } else {
                allowed
            }
        });
        self.fixed(context, grid, &shape, offset)
    }

    fn state_read(&mut self, context: &Context) -> Expr {
        let ((id, shape, neighbours), axis) =
            (self.random.pick(&context.states), context.sweep_axis);
        let mut offset = [0; 3];
        offset[axis] = self.offset(0.8);
        let is_apart = offset[axis] != 0 && shape.axes.contains(axis);
        if neighbours == Neighbours::All || neighbours == Neighbours::OtherLevels && is_apart {
            (0..3)
                .filter(|&other| other != axis)
                .for_each(|other| offset[other] = self.offset(0.6));
        } else if shape.axes.contains(axis) && self.random.feature("gathers", 0.1) {
            return self.gather(context, Grid::State(id), &shape, Axes::from_iter([axis]));
        }
        self.fixed(context, Grid::State(id), &shape, offset)
    }

    /// Generates the target of a write, represented as a read of the same element. Returns `None`
    /// if the current phase may not write any state.
    pub(super) fn written_place(&mut self, context: &Context) -> Option<Expr> {
        let writable = context
            .states
            .iter()
            .filter(|state| state.2 != Neighbours::All);
        let ((id, shape, neighbours), axis) = (
            self.random.recent(&writable.collect_vec())?,
            context.sweep_axis,
        );
        let (grid, mut offset) = (Grid::State(*id), [0; 3]);
        if *neighbours == Neighbours::Hidden && shape.axes.contains(axis) {
            if self.random.feature("writes at computed levels", 0.12) {
                return Some(self.gather(context, grid, shape, Axes::from_iter([axis])));
            } else if self.random.feature("writes at offsets", 0.3) {
                offset[axis] = self.offset(1.0);
            }
        }
        Some(self.fixed(context, grid, shape, offset))
    }

    fn fixed(&mut self, context: &Context, grid: Grid, shape: &Shape, offset: Point) -> Expr {
        let data = shape
            .data
            .iter()
            .map(|_| self.small_index(context))
            .collect_vec();
        Expr::new(shape.element, ExprKind::Read(grid, offset), data)
    }

    /// Generates a read at computed indices, which differ from the current point only along the
    /// `free` axes.
    fn gather(&mut self, context: &Context, grid: Grid, shape: &Shape, free: Axes) -> Expr {
        let mut reach = Reach {
            lo: [0; 3],
            hi: [0; 3],
            absolute: [false; 3],
        };
        let mut indices = Vec::new();
        for axis in shape.axes.iter() {
            let mut position = index(axis, 0);
            if free.contains(axis) && self.random.chance(0.7) {
                let (a, b) = (self.offset(1.0), self.offset(1.0));
                (reach.lo[axis], reach.hi[axis]) = (a.min(b), a.max(b));
                reach.absolute[axis] = self.random.feature("absolute gathers", 0.3);
                let distance = self.small_index(context);
                position = if reach.absolute[axis] {
                    distance
                } else {
                    op(arith::ADDI, [position, distance])
                };
            }
            indices.push(position);
        }
        indices.extend(shape.data.iter().map(|_| self.small_index(context)));
        Expr::new(shape.element, ExprKind::Gather(grid, reach), indices)
    }

    /// Generates an expression of type `index` whose value is usually near zero.
    pub(super) fn small_index(&mut self, context: &Context) -> Expr {
        let (grid, shape) = self.random.pick(&context.inputs);
        match self.random.within(0..=3) {
            0 | 1 if shape.data.is_empty() && !self.is_bounded => self
                .fixed(context, grid, &shape, [0; 3])
                .converted(Scalar::Index),
            2 => index(self.axis(context), self.random.within(LIMITS.offset)),
            _ => Expr::constant(Scalar::Index, self.random.within(-1..=3)),
        }
    }
}
