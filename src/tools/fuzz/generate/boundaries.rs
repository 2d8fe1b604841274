//! Generates boundary conditions, and stages that special-case the edges of the domain. These
//! exercise index-set splitting and the passes on boundaries.

use halocline_core::{element::Scalar, geometry::Axes};
use halocline_dialects::{
    ir::ops::arith,
    stencil::{BoundaryConditions, BoundaryRule},
};
use itertools::Itertools;

use super::{
    Generator, LIMITS,
    expression::{Context, index, op},
};
use crate::tools::fuzz::tree::{Expr, ExprKind, Grid, Id, Mark, OuterOp, Reach, Shape, WHOLE};

impl Generator<'_> {
    /// Adds a chain of applies that each change an edge or corner of one field, and stores the
    /// result back to that field. Another apply may read that result.
    pub(super) fn edge_updates(&mut self) {
        let shape = self.plain_shape(Axes::ALL);
        let view = self.view(&shape, 0.6);
        let mut field = self.load_from(view.clone());
        for _ in 0..self.random.within(LIMITS.updates) {
            let context = self.beside(field, &shape);
            let mut test = self.at_edge(&context);
            while self.random.chance(0.5) {
                let other = match self.random.chance(0.7) {
                    true => self.at_edge(&context),
                    false => self.condition(&context, 0),
                };
                test = op(
                    self.random.pick(&[arith::ANDI, arith::ANDI, arith::ORI]),
                    [test, other],
                );
            }
            let old = Expr::leaf(shape.element, ExprKind::Read(Grid::Temp(field), [0; 3]));
            let new = self.root(&context, shape.element);
            field = self.statement(
                Expr::new(shape.element, ExprKind::If, [test, new, old]),
                &shape,
            );
            self.unused.remove(&field);
        }
        if self.random.chance(0.5) {
            let context = self.beside(field, &shape);
            let reader = self.root(&context, shape.element);
            self.statement(reader, &shape);
        }
        self.ops.push(OuterOp::Store(field, view, [WHOLE; 3]));
    }

    /// Adds a chain of stencils, each of which reads the previous one through a periodic boundary.
    pub(super) fn periodic_chain(&mut self) {
        let (shape, axes) = (self.plain_shape(Axes::ALL), self.some_of(Axes::ALL));
        let mut field = self.load(&shape);
        for _ in 0..self.random.within(LIMITS.updates) {
            let wrapped = match self.random.chance(0.5) {
                true => self.statement(self.wrap(field, &shape, axes), &shape),
                false => self.boundary(
                    field,
                    BoundaryConditions::periodic(axes, self.tree.domain).rules,
                ),
            };
            self.unused.retain(|temp| ![field, wrapped].contains(temp));
            let mut context = self.beside(wrapped, &shape);
            if self.random.chance(0.5) {
                context.inputs.truncate(1);
            }
            let mut value = self.root(&context, shape.element);
            // Read only the periodic temp at neighbouring points; read the other inputs at offset
            // zero.
            value.visit(&mut |each| match &mut each.kind {
                ExprKind::Read(grid, offset) if *grid != Grid::Temp(wrapped) => *offset = [0; 3],
                _ => {}
            });
            field = self.statement(value, &shape);
        }
    }

    /// Adds a `stencil.boundary` with random rules on a random temp, for later operations to use.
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
            rules[axis] = match self.random.chance(0.3) {
                true => [BoundaryRule::Periodic; 2],
                false => [(); 2].map(|()| self.random.pick(&walls)),
            };
        }
        self.boundary(temp, rules);
    }

    fn boundary(&mut self, temp: Id, rules: [[BoundaryRule; 2]; 3]) -> Id {
        let result = self.new_temp(self.tree.temps[&temp].shape.clone(), true);
        self.push(OuterOp::Boundary(result, temp, rules), [result]);
        result
    }

    /// Returns the context for a stage that reads `temp` and one other, random input.
    fn beside(&mut self, temp: Id, shape: &Shape) -> Context {
        let inputs = vec![(Grid::Temp(temp), shape.clone()), self.input(Axes::ALL)];
        Context::new(Axes::ALL, inputs, false)
    }

    /// Generates a condition that holds within a point or two of one end of an axis.
    fn at_edge(&mut self, context: &Context) -> Expr {
        let (axis, inset) = (self.axis(context), self.random.within(0..=1));
        let (predicates, mark) = match self.random.chance(0.5) {
            true => ("eq sle", Mark::Start(inset)),
            false => ("eq sge", Mark::End(-1 - inset)),
        };
        let predicate = self.random.word(predicates);
        self.position_test(axis, predicate, mark)
    }

    /// A read of `temp` that is periodic along `axes`, in lowered form: a gather at the index
    /// modulo the domain size. The compiler should raise it back to a `stencil.boundary`.
    fn wrap(&self, temp: Id, shape: &Shape, axes: Axes) -> Expr {
        let (domain, number) = (self.tree.domain, |n| Expr::constant(Scalar::Index, n));
        let position = |axis: usize| match axes.contains(axis) {
            true => {
                let positive = op(arith::ADDI, [index(axis, 0), number(domain[axis] << 31)]);
                op(arith::REMUI, [positive, number(domain[axis])])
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
            ExprKind::Gather(Grid::Temp(temp), reach),
            indices,
        )
    }
}
