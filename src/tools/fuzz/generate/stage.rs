//! Generates applies and sweeps.

use halocline_core::{element::Scalar, geometry::Axes};
use halocline_dialects::ir::ops::arith;
use itertools::Itertools;

use super::{
    Generator, LIMITS,
    expression::{Context, Neighbours, op},
    passes,
};
use crate::tools::fuzz::tree::{
    Apply, Expr, ExprKind, Grid, Id, OuterOp, Run, Schedule, Shape, State, Statement, Sweep, WHOLE,
};

fn temps<'g>(outputs: impl Iterator<Item = &'g Grid>) -> Vec<Id> {
    let temp = |grid: &Grid| match grid {
        Grid::Temp(id) => Some(*id),
        _ => None,
    };
    outputs.filter_map(temp).collect()
}

impl Generator<'_> {
    /// Adds an apply, and returns the temps that it defines. If `first` is given, there is at least
    /// one, and the first has that element type.
    pub(super) fn apply(&mut self, axes: Axes, first: Option<Scalar>) -> Vec<Id> {
        let mut context = self.context(axes);
        let writes_fields = first.is_none() && self.random.feature("applies with outs", 0.15);
        let mut shapes = (0..self.random.few(LIMITS.outputs))
            .map(|_| self.plain_shape(axes))
            .collect_vec();
        shapes[0].element = first.unwrap_or(shapes[0].element);
        let mut statements = Vec::new();
        while self.random.feature("shared values", 0.3) {
            statements.push(self.binding(&mut context));
        }
        let outputs = self.outputs(shapes, writes_fields).into_iter();
        let outputs = outputs.map(|(grid, shape)| (grid, self.result(&context, shape.element, 2)));
        let outputs = outputs.collect_vec();
        let results = temps(outputs.iter().map(|(grid, _)| grid));
        let apply = Apply {
            statements,
            outputs,
            area: writes_fields.then(|| self.area()),
            schedule: self.schedule(true),
        };
        self.push(OuterOp::Apply(apply), results.clone());
        results
    }

    /// Adds two applies that compute the same expression at different offsets, and a third that
    /// reads both at offset zero.
    pub(super) fn spread_statements(&mut self) {
        let (context, shape) = (self.context(Axes::ALL), self.plain_shape(Axes::ALL));
        let first = self.root(&context, shape.element);
        let offset = [(); 3].map(|()| self.random.within(-1..=1));
        let parts = [self.shifted(&first, offset), first].map(|value| {
            let temp = self.statement(value, &shape);
            self.unused.remove(&temp);
            Expr::leaf(shape.element, ExprKind::Read(Grid::Temp(temp), [0; 3]))
        });
        let both = op(self.mixer(shape.element), parts);
        let value = self.mixed(&context, both);
        self.statement(value, &shape);
    }

    pub(super) fn statement(&mut self, value: Expr, shape: &Shape) -> Id {
        let temp = self.new_temp(shape.clone(), true);
        let apply = Apply {
            statements: Vec::new(),
            outputs: vec![(Grid::Temp(temp), value)],
            area: None,
            schedule: self.schedule(true),
        };
        self.push(OuterOp::Apply(apply), [temp]);
        temp
    }

    pub(super) fn sweep(&mut self) {
        let axis = if self.random.feature("sweeps along i or j", 0.2) {
            self.random.within(0..=1)
        } else {
            2
        };
        let mut context = self.context(Axes::ALL);
        context.sweep_axis = axis;
        let writes_fields = self.random.feature("sweeps with outs", 0.2);
        let is_coupled = self.random.feature("coupled sweeps", 0.25);
        let shapes = (0..self.random.few(LIMITS.outputs))
            .map(|_| self.state_shape(axis))
            .collect();
        let mut states = Vec::new();
        for (output, shape) in self.outputs(shapes, writes_fields) {
            let seeded = !writes_fields && self.random.feature("initial states", 0.8);
            let (id, init) = (self.name(), seeded.then(|| self.init(&shape)));
            context.states.push((id, shape, Neighbours::Hidden));
            states.push(State { id, output, init });
        }
        let runs = (0..self.random.few(LIMITS.runs))
            .map(|_| self.run(&context, is_coupled))
            .collect();
        let results = temps(states.iter().map(|state| &state.output));

        // In a coupled sweep, columns read their neighbours, so the results depend on the sweep's
        // bounds. State them explicitly, or removing unreachable code could change the inferred
        // ones.
        let is_pinned = is_coupled && (self.has_variant || self.random.chance(0.5));
        let area = (writes_fields || is_pinned).then(|| self.area());
        let sweep = OuterOp::Sweep(Sweep {
            axis,
            states,
            runs,
            area,
            schedule: self.schedule(false),
        });
        let Some(area) = area else {
            return self.push(sweep, results);
        };
        self.ops.push(sweep);
        for temp in results {
            let shape = self.tree.temps[&temp].shape.clone();
            let store = OuterOp::Store(temp, self.destination(&shape), area);
            self.ops.push(store);
        }
    }

    fn context(&mut self, axes: Axes) -> Context {
        let inputs = (0..self.random.few(LIMITS.inputs))
            .map(|_| self.input(axes))
            .collect();
        Context::new(axes, inputs, self.random.feature("pointwise stages", 0.3))
    }

    /// Creates a stage's outputs for these shapes: new temps, or distinct fields if `are_fields`.
    fn outputs(&mut self, shapes: Vec<Shape>, are_fields: bool) -> Vec<(Grid, Shape)> {
        if !are_fields {
            let temp = |shape: Shape| (Grid::Temp(self.new_temp(shape.clone(), true)), shape);
            return shapes.into_iter().map(temp).collect();
        }
        let views = shapes
            .into_iter()
            .map(|shape| (self.destination(&shape), shape));
        let views = views
            .unique_by(|(view, _)| view.field)
            .update(|(view, _)| view.original = false);
        views
            .map(|(view, shape)| (Grid::Field(view), shape))
            .collect()
    }

    fn schedule(&mut self, may_tile: bool) -> Schedule {
        let mut schedule = Schedule::new();
        if self.random.feature("stated schedules", 0.15) {
            schedule.extend(
                may_tile.then(|| ("stencil.tile", passes::tile(self.random, LIMITS.lanes / 2))),
            );
            schedule.push(("stencil.block", passes::block(self.random)));
            schedule.push(("stencil.order", passes::order(self.random)));
        }
        schedule
    }

    fn state_shape(&mut self, axis: usize) -> Shape {
        let is_flat = self.random.feature("2D states", 0.25);
        let axes = (0..3).filter(|&other| !is_flat || other != axis).collect();
        Shape {
            data: self.data(0.1),
            ..self.plain_shape(axes)
        }
    }

    fn init(&mut self, shape: &Shape) -> Id {
        let fits = |this: &Self, id, own: &Shape| own == shape && !this.partial.contains(&id);
        let known = self.random.chance(0.6).then(|| self.known_temp(fits));
        known.flatten().unwrap_or_else(|| self.load(shape))
    }

    fn run(&mut self, context: &Context, is_coupled: bool) -> Run {
        let has_phases = is_coupled || self.random.chance(0.1);
        let count = if has_phases {
            self.random.few(LIMITS.phases)
        } else {
            1
        };
        let phase = |_| {
            let mut context = context.clone();
            if is_coupled {
                for (_, _, neighbours) in &mut context.states {
                    *neighbours = self.random.pick(&[
                        Neighbours::Hidden,
                        Neighbours::OtherLevels,
                        Neighbours::All,
                    ]);
                }
            }
            self.statements(context, 2)
        };
        Run {
            phases: (0..count).map(phase).collect(),
            backward: self.random.chance(0.4),
            levels: if self.random.chance(0.6) {
                self.span()
            } else {
                WHOLE
            },
        }
    }

    pub(super) fn statements(&mut self, mut context: Context, depth: usize) -> Vec<Statement> {
        let mut statements = Vec::new();
        for _ in 0..self.random.few(LIMITS.statements) {
            if self.random.feature("shared values", 0.25) {
                statements.push(self.binding(&mut context));
            }
            if depth > 0 && self.has_variant && self.random.chance(0.25) {
                let (never, dead) = (self.never(), self.statements(context.clone(), depth - 1));
                statements.push(Statement::If(never, dead, Vec::new()));
            }
            if depth > 0 && self.random.feature("conditional writes", 0.25) {
                let (test, then) = (
                    self.condition(&context, 1),
                    self.statements(context.clone(), depth - 1),
                );
                let otherwise = self
                    .random
                    .chance(0.4)
                    .then(|| self.statements(context.clone(), depth - 1));
                statements.push(Statement::If(test, then, otherwise.unwrap_or_default()));
            } else if let Some(place) = self.written_place(&context) {
                let value = self.root(&context, place.ty);
                statements.push(Statement::Write(place, value));
            }
        }
        statements
    }

    fn binding(&mut self, context: &mut Context) -> Statement {
        let (id, ty) = (self.name(), self.random.pick(&self.elements));
        let is_condition = self.random.chance(0.25);
        let value = if is_condition {
            self.condition(context, 1)
        } else {
            self.root(context, ty)
        };
        context.variables.push((id, value.ty));
        Statement::Let(id, value)
    }

    fn result(&mut self, context: &Context, ty: Scalar, depth: usize) -> Expr {
        if depth > 0 && self.random.feature("empty results", 0.15) {
            let mut sides = [
                self.result(context, ty, depth - 1),
                Expr::leaf(ty, ExprKind::Empty),
            ];
            sides.rotate_left(self.random.within(0..=1));
            let [then, otherwise] = sides;
            return match self.random.within(0..=9) {
                0 => then,
                1 => Expr::new(
                    ty,
                    ExprKind::Op(arith::SELECT),
                    [self.condition(context, 1), then, otherwise],
                ),
                _ => Expr::new(
                    ty,
                    ExprKind::If,
                    [self.condition(context, 1), then, otherwise],
                ),
            };
        }
        let value = self.root(context, ty);
        if self.random.chance(0.1) {
            Expr::new(ty, ExprKind::Stored, [value])
        } else {
            value
        }
    }
}
