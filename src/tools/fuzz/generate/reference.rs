//! Draws the places that a stage reads and writes.

use halocline_core::{
    element::Scalar,
    geometry::{Axes, Point},
};
use itertools::Itertools;

use super::{
    Generator, LIMITS,
    expression::{Context, Neighbours, index, op},
};
use crate::tools::fuzz::tree::{Expr, Grid, Kind, Reach, Shape};

impl Generator<'_> {
    fn offset(&mut self, probability: f64) -> i64 {
        if self.dice.chance(probability) {
            self.dice.within(LIMITS.offset)
        } else {
            0
        }
    }

    pub(super) fn read(&mut self, context: &Context) -> Expr {
        if !context.states.is_empty() && self.dice.chance(0.5) {
            return self.state_read(context);
        }
        let (grid, shape) = self.dice.pick(&context.inputs);
        if self.dice.feature("gathers", 0.08) {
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
        let ((id, shape, neighbours), axis) = (self.dice.pick(&context.states), context.sweep_axis);
        let mut offset = [0; 3];
        offset[axis] = self.offset(0.8);
        let is_apart = offset[axis] != 0 && shape.axes.contains(axis);
        if neighbours == Neighbours::All || neighbours == Neighbours::OtherLevels && is_apart {
            (0..3)
                .filter(|&other| other != axis)
                .for_each(|other| offset[other] = self.offset(0.6));
        } else if shape.axes.contains(axis) && self.dice.feature("gathers", 0.1) {
            return self.gather(context, Grid::State(id), &shape, Axes::from_iter([axis]));
        }
        self.fixed(context, Grid::State(id), &shape, offset)
    }

    /// Where to write, as a read of the same place; `None` if this phase may write no state.
    pub(super) fn written_place(&mut self, context: &Context) -> Option<Expr> {
        let writable = context
            .states
            .iter()
            .filter(|state| state.2 != Neighbours::All);
        let ((id, shape, neighbours), axis) = (
            self.dice.recent(&writable.collect_vec())?,
            context.sweep_axis,
        );
        let (grid, mut offset) = (Grid::State(*id), [0; 3]);
        if *neighbours == Neighbours::Hidden && shape.axes.contains(axis) {
            if self.dice.feature("writes at computed levels", 0.12) {
                return Some(self.gather(context, grid, shape, Axes::from_iter([axis])));
            } else if self.dice.feature("writes at offsets", 0.3) {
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
        Expr::new(shape.element, Kind::Read(grid, offset), data)
    }

    /// A read at computed indices, which move only along `free`.
    fn gather(&mut self, context: &Context, grid: Grid, shape: &Shape, free: Axes) -> Expr {
        let mut reach = Reach {
            lo: [0; 3],
            hi: [0; 3],
            absolute: [false; 3],
        };
        let mut indices = Vec::new();
        for axis in shape.axes.iter() {
            let mut position = index(axis, 0);
            if free.contains(axis) && self.dice.chance(0.7) {
                let (a, b) = (self.offset(1.0), self.offset(1.0));
                (reach.lo[axis], reach.hi[axis]) = (a.min(b), a.max(b));
                reach.absolute[axis] = self.dice.feature("absolute gathers", 0.3);
                let distance = self.small_index(context);
                position = if reach.absolute[axis] {
                    distance
                } else {
                    op("arith.addi", [position, distance])
                };
            }
            indices.push(position);
        }
        indices.extend(shape.data.iter().map(|_| self.small_index(context)));
        Expr::new(shape.element, Kind::Gather(grid, reach), indices)
    }

    /// An index that is mostly near zero.
    pub(super) fn small_index(&mut self, context: &Context) -> Expr {
        let (grid, shape) = self.dice.pick(&context.inputs);
        match self.dice.within(0..=3) {
            0 | 1 if shape.data.is_empty() && !self.is_bounded => self
                .fixed(context, grid, &shape, [0; 3])
                .converted(Scalar::Index),
            2 => index(self.axis(context), self.dice.within(LIMITS.offset)),
            _ => Expr::constant(Scalar::Index, self.dice.within(-1..=3)),
        }
    }
}
