//! Draws a [`Model`] that the language accepts, and whose values stay finite.

use std::array;

use super::model::{
    Boundary, Condition, Expr, K, Level, Model, Operator, Role, Span, Statement, Subscript,
    Variable,
};
use crate::tools::fuzz::generate::Dice;

const VOLUME: &[usize] = &[0, 1, K];
const SURFACE: &[usize] = &[0, 1];

/// Sizes of 1 and 2 make a read cross the whole domain, and more than once.
const SIZES: [&[i64]; 3] = [&[1, 2, 3, 5, 8, 13], &[1, 2, 3, 6], &[1, 2, 4, 5]];

const MAX_STATEMENTS: usize = 5;
const MAX_NESTING: usize = 2;
const MAX_HEIGHT: usize = 3;

/// The spans of one point, and then the others.
const SPANS: [Span; 6] = [
    Span(Some(Level::Above(0)), Some(Level::Above(1))),
    Span(Some(Level::Below(1)), Some(Level::Below(0))),
    Span(Some(Level::Above(1)), None),
    Span(None, Some(Level::Below(1))),
    Span(Some(Level::Above(1)), Some(Level::Below(1))),
    Span(Some(Level::Above(0)), Some(Level::Below(0))),
];

struct Generator<'d> {
    dice: &'d mut Dice,
    variables: Vec<Variable>,
    /// The variables that have values, and may be read here.
    readable: Vec<usize>,
}

/// What stands around a statement.
#[derive(Clone, Copy, Default)]
struct Context {
    depth: usize,
    in_sweep: bool,
    in_branch: bool,
}

pub fn model(dice: &mut Dice) -> Model {
    let domain = SIZES.map(|sizes| dice.pick(sizes));
    let mut generator = Generator {
        dice,
        variables: Vec::new(),
        readable: Vec::new(),
    };
    let body = generator.stencil();
    let variables = generator.variables;
    Model {
        domain,
        variables,
        body,
        dt: dice.within(0.1..=0.9),
        n: dice.within(-3..=3),
        steps: 1 + usize::from(dice.feature("second steps", 0.5)),
    }
}

impl Generator<'_> {
    fn stencil(&mut self) -> Vec<Statement> {
        let shared = array::from_fn(|_| self.boundary());
        let lesser: [&[usize]; 4] = [VOLUME, SURFACE, &[K], &[0, K]];
        let lesser = self.dice.pick(&lesser);
        for (name, role, axes) in [
            ("c", Role::In, lesser),
            ("u", Role::InOut, VOLUME),
            ("v", Role::InOut, VOLUME),
            ("s", Role::InOut, SURFACE),
        ] {
            let mut boundaries = shared;
            if self.dice.feature("boundaries of one field", 0.4) {
                boundaries[self.dice.pick(axes)] = self.boundary();
            }
            self.declare(name.to_owned(), role, axes, boundaries);
        }
        let (mut body, mut locals) = (Vec::new(), Vec::new());
        for _ in 0..self.dice.within(1..=MAX_STATEMENTS) {
            if self.dice.feature("locals", 0.5) {
                let value = self.read_plus_expression();
                let local = self.declare(
                    format!("t{}", locals.len()),
                    Role::Local,
                    VOLUME,
                    [Boundary::Fixed; 3],
                );
                body.push(Statement::Assign(local, value));
                locals.push(local);
            }
            body.push(self.statement(Context::default()));
            // The front end joins sweeps that follow one another.
            if matches!(body.last(), Some(Statement::Sweep { .. }))
                && self.dice.feature("successive sweeps", 0.7)
            {
                body.push(self.sweep(Context::default()));
            }
        }
        // Every local must be read.
        let last = self.read_plus_expression();
        let sum = locals.into_iter().fold(last, |sum, local| {
            binary(Operator::Add, sum, self.read_of(local, false))
        });
        body.push(Statement::Assign(
            self.declare("r".to_owned(), Role::Out, VOLUME, shared),
            sum,
        ));
        body
    }

    fn declare(
        &mut self,
        name: String,
        role: Role,
        axes: &'static [usize],
        boundaries: [Boundary; 3],
    ) -> usize {
        self.readable.push(self.variables.len());
        self.variables.push(Variable {
            name,
            role,
            axes,
            boundaries,
        });
        self.variables.len() - 1
    }

    fn boundary(&mut self) -> Boundary {
        let kinds = [
            ("zero_gradient", Boundary::ZeroGradient),
            ("periodic", Boundary::Periodic),
            ("nearest", Boundary::Nearest),
        ];
        let chosen = kinds
            .into_iter()
            .find(|kind| self.dice.feature(kind.0, 0.45));
        chosen.map_or(Boundary::Fixed, |kind| kind.1)
    }

    fn block(&mut self, outer: Context) -> Vec<Statement> {
        let context = Context {
            depth: outer.depth + 1,
            ..outer
        };
        (0..self.dice.few(1..=3))
            .map(|_| self.statement(context))
            .collect()
    }

    fn statement(&mut self, context: Context) -> Statement {
        let may_nest = context.depth < MAX_NESTING;
        let is_parallel = !context.in_sweep && !context.in_branch;
        if may_nest && is_parallel && self.dice.feature("sweeps", 0.25) {
            return self.sweep(context);
        }
        if may_nest && !context.in_branch && self.dice.feature("regions", 0.25) {
            return Statement::At(
                self.dice.pick(VOLUME),
                self.dice.pick(&SPANS),
                self.block(context),
            );
        }
        if may_nest && self.dice.feature("branches", 0.25) {
            let (condition, inner) = (
                self.condition(1, context.in_sweep),
                Context {
                    in_branch: true,
                    ..context
                },
            );
            let otherwise = if self.dice.chance(0.5) {
                self.block(inner)
            } else {
                Vec::new()
            };
            return Statement::If(condition, [self.block(inner), otherwise]);
        }
        if context.depth == 0 && self.dice.feature("for loops", 0.1) {
            return Statement::Twice(self.block(context));
        }
        if context.depth == 0 && self.dice.feature("calls of stencils", 0.15) {
            return Statement::Call(self.block(context));
        }
        let mut targets = self.readable.clone();
        targets.retain(|&n| {
            let Variable { role, axes, .. } = self.variables[n];
            role != Role::In && (axes == VOLUME || context.in_sweep)
        });
        if is_parallel && self.dice.feature("rotations", 0.12) {
            self.dice.shuffle(&mut targets);
            targets.truncate(self.dice.within(2..=3));
            return Statement::Rotate(targets);
        }
        let target = self.dice.pick(&targets);
        if self.dice.feature("while loops", 0.15) {
            return self.repetition(target, context);
        }
        let value = self.expression(MAX_HEIGHT, context.in_sweep);
        match self.dice.chance(0.5) {
            true => Statement::Assign(target, value),
            false => Statement::Add(target, value),
        }
    }

    fn sweep(&mut self, context: Context) -> Statement {
        let levels = if self.dice.chance(0.5) {
            Span::ALL
        } else {
            self.dice.pick(&SPANS)
        };
        let body = self.block(Context {
            in_sweep: true,
            ..context
        });
        Statement::Sweep {
            rises: self.dice.chance(0.5),
            levels,
            body,
        }
    }

    /// A `while` reads what it assigns at another point only from a region of a single layer.
    fn repetition(&mut self, target: usize, context: Context) -> Statement {
        let axis = self.dice.pick(VOLUME);
        let has_halo = self.variables[target].boundaries[axis] == Boundary::Fixed;
        if has_halo
            && !context.in_sweep
            && !context.in_branch
            && self.dice.feature("while loops on one layer", 0.5)
        {
            let mut position = [Subscript::Offset(0); 3];
            position[axis] = Subscript::Offset(self.dice.pick(&[-1, 1]));
            let repetition = Statement::Shrink(target, Expr::Read(target, position));
            return Statement::At(axis, self.dice.pick(&SPANS[..2]), vec![repetition]);
        }
        let all = self.readable.clone();
        self.readable.retain(|&n| n != target);
        let limit = self.expression(1, context.in_sweep);
        self.readable = all;
        Statement::Shrink(target, limit)
    }

    /// An expression that is no constant.
    fn read_plus_expression(&mut self) -> Expr {
        binary(
            Operator::Add,
            self.read(false),
            self.expression(MAX_HEIGHT - 1, false),
        )
    }

    fn expression(&mut self, height: usize, in_sweep: bool) -> Expr {
        if height == 0 || self.dice.chance(0.25) {
            return if self.dice.chance(0.85) {
                self.read(in_sweep)
            } else {
                self.factor()
            };
        }
        let first = self.expression(height - 1, in_sweep);
        // A product of two values could grow without bound over the levels of a sweep.
        if self.dice.chance(0.2) {
            return binary(Operator::Multiply, self.factor(), first);
        }
        if self.dice.chance(0.08) {
            return Expr::Negate(first.into());
        }
        let second = self.expression(height - 1, in_sweep);
        if self.dice.feature("choices", 0.2) {
            return Expr::Choice(
                self.condition(height - 1, in_sweep).into(),
                [first, second].into(),
            );
        }
        use Operator::{Add, Damp, Max, Min, Subtract};
        binary(
            self.dice
                .pick(&[Add, Add, Subtract, Subtract, Damp, Min, Max]),
            first,
            second,
        )
    }

    fn factor(&mut self) -> Expr {
        match self.dice.feature("coordinates", 0.3) {
            true => Expr::Coordinate(self.dice.pick(VOLUME)),
            false => self.dice.pick(&[
                Expr::Dt,
                Expr::Literal(0.25),
                Expr::Literal(0.3),
                Expr::Literal(1.5),
            ]),
        }
    }

    fn read(&mut self, in_sweep: bool) -> Expr {
        let variable = self.dice.pick(&self.readable);
        self.read_of(variable, in_sweep)
    }

    fn read_of(&mut self, variable: usize, in_sweep: bool) -> Expr {
        let Variable { role, mut axes, .. } = self.variables[variable];
        // Sweeps are joined only if they keep to their own columns of what they assign.
        if in_sweep && role != Role::In && !self.dice.feature("coupled columns", 0.7) {
            if axes != VOLUME {
                return Expr::Read(variable, [Subscript::Offset(0); 3]);
            }
            axes = &[K];
        }
        if self.dice.feature("functions", 0.15) {
            return Expr::Curvature(variable, self.dice.pick(axes));
        }
        let mut position = [Subscript::Offset(0); 3];
        for _ in 0..self.dice.within(0..=2) {
            position[self.dice.pick(axes)] = if self.dice.feature("fixed levels", 0.08) {
                Subscript::Fixed(self.dice.pick(&[Level::Above(0), Level::Below(1)]))
            } else if self.dice.feature("computed offsets", 0.08) {
                Subscript::Computed
            } else {
                Subscript::Offset(self.dice.pick(&[-3, -2, -1, -1, 1, 1, 2, 3]))
            };
        }
        Expr::Read(variable, position)
    }

    fn condition(&mut self, height: usize, in_sweep: bool) -> Condition {
        if height > 0 && self.dice.chance(0.2) {
            let [first, second] = [(); 2].map(|()| self.condition(height - 1, in_sweep));
            return Condition::Both([first, Condition::Not(second.into())].into());
        }
        if self.dice.feature("guards", 0.4) {
            return Condition::Before(
                self.dice.pick(VOLUME),
                self.dice.pick(&[Level::Above(1), Level::Below(1)]),
            );
        }
        Condition::Less([self.read(in_sweep), self.expression(height, in_sweep)])
    }
}

fn binary(operator: Operator, left: Expr, right: Expr) -> Expr {
    Expr::Binary(operator, [left, right].into())
}
