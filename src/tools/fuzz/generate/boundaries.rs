//! Draws stages that treat the edges of the domain apart, on which index-set splitting acts.

use halocline_core::{element::Scalar, geometry::Axes};
use halocline_dialects::stencil::{BoundaryConditions, BoundaryRule};
use itertools::Itertools;

use super::{
    Generator, LIMITS,
    expression::{Context, index, op},
};
use crate::tools::fuzz::tree::{Expr, Grid, Id, Kind, Mark, Reach, Shape, Step, WHOLE};

impl Generator<'_> {
    /// Adds updates of one field that each change an edge or a corner, and stores it in place.
    pub(super) fn edge_updates(&mut self) {
        let shape = self.plain_shape(Axes::ALL);
        let view = self.view(&shape, 0.6);
        let mut field = self.load_from(view.clone());
        for _ in 0..self.dice.within(LIMITS.updates) {
            let context = self.beside(field, &shape);
            let mut test = self.at_edge(&context);
            while self.dice.chance(0.5) {
                let other = match self.dice.chance(0.7) {
                    true => self.at_edge(&context),
                    false => self.condition(&context, 0),
                };
                test = op(
                    self.dice.word("arith.andi arith.andi arith.ori"),
                    [test, other],
                );
            }
            let old = Expr::leaf(shape.element, Kind::Read(Grid::Temp(field), [0; 3]));
            let new = self.root(&context, shape.element);
            field = self.statement(Expr::new(shape.element, Kind::If, [test, new, old]), &shape);
            self.unused.remove(&field);
        }
        self.steps.push(Step::Store(field, view, [WHOLE; 3]));
    }

    /// Adds stencils that each read the one before through a periodic wrap.
    pub(super) fn periodic_chain(&mut self) {
        let (shape, axes) = (self.plain_shape(Axes::ALL), self.some_of(Axes::ALL));
        let mut field = self.load(&shape);
        for _ in 0..self.dice.within(LIMITS.updates) {
            let wrapped = match self.dice.chance(0.5) {
                true => self.statement(self.wrap(field, &shape, axes), &shape),
                false => self.boundary(
                    field,
                    BoundaryConditions::periodic(axes, self.tree.domain).rules,
                ),
            };
            self.unused.retain(|temp| ![field, wrapped].contains(temp));
            let mut context = self.beside(wrapped, &shape);
            if self.dice.chance(0.5) {
                context.inputs.truncate(1);
            }
            let mut value = self.root(&context, shape.element);
            // Only what wraps may be read at a neighbour.
            value.visit(&mut |each| match &mut each.kind {
                Kind::Read(grid, offset) if *grid != Grid::Temp(wrapped) => *offset = [0; 3],
                _ => {}
            });
            field = self.statement(value, &shape);
        }
    }

    /// Adds a boundary with any rules, on any temp, for later steps to use.
    pub(super) fn any_boundary(&mut self) {
        let known =
            self.known_temp(|this, id, shape| shape.data.is_empty() && !this.partial.contains(&id));
        let temp = known.unwrap_or_else(|| {
            let shape = self.plain_shape(Axes::ALL);
            self.load(&shape)
        });
        let mut rules = [[BoundaryRule::Fixed; 2]; 3];
        for axis in self.some_of(self.tree.temps[&temp].shape.axes).iter() {
            let walls = [BoundaryRule::Nearest, BoundaryRule::ZeroGradient];
            rules[axis] = match self.dice.chance(0.3) {
                true => [BoundaryRule::Periodic; 2],
                false => [(); 2].map(|()| self.dice.pick(&walls)),
            };
        }
        self.boundary(temp, rules);
    }

    fn boundary(&mut self, temp: Id, rules: [[BoundaryRule; 2]; 3]) -> Id {
        let result = self.new_temp(self.tree.temps[&temp].shape.clone(), true);
        self.push(Step::Boundary(result, temp, rules), [result]);
        result
    }

    /// The context of a stage that reads `temp`, and one more input.
    fn beside(&mut self, temp: Id, shape: &Shape) -> Context {
        let inputs = vec![(Grid::Temp(temp), shape.clone()), self.input(Axes::ALL)];
        Context::new(Axes::ALL, inputs, false)
    }

    /// A test that holds at one end of an axis, or near it.
    fn at_edge(&mut self, context: &Context) -> Expr {
        let (axis, inset) = (self.axis(context), self.dice.within(0..=1));
        let (predicates, mark) = match self.dice.chance(0.5) {
            true => ("eq sle", Mark::Start(inset)),
            false => ("eq sge", Mark::End(-1 - inset)),
        };
        let predicate = self.dice.word(predicates);
        self.position_test(axis, predicate, mark)
    }

    /// A read of `temp` as a periodic boundary along `axes` is lowered, which the reader raises again.
    fn wrap(&self, temp: Id, shape: &Shape, axes: Axes) -> Expr {
        let (domain, number) = (self.tree.domain, |n| Expr::constant(Scalar::Index, n));
        let position = |axis: usize| match axes.contains(axis) {
            true => {
                let positive = op("arith.addi", [index(axis, 0), number(domain[axis] << 31)]);
                op("arith.remui", [positive, number(domain[axis])])
            }
            false => index(axis, 0),
        };
        let reach = Reach {
            lo: [0; 3],
            hi: [0, 1, 2].map(|axis| i64::from(axes.contains(axis)) * (domain[axis] - 1)),
            absolute: [0, 1, 2].map(|axis| axes.contains(axis)),
        };
        let indices = (0..3).map(position).collect_vec();
        Expr::new(
            shape.element,
            Kind::Gather(Grid::Temp(temp), reach),
            indices,
        )
    }
}
