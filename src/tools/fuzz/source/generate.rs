//! Generates a random [`Model`] that is valid in the stencil language, and whose values stay
//! finite.

use std::array;

use super::model::{
    Boundary, Condition, Expr, K, Level, Model, Operator, Role, Span, Statement, Subscript,
    Variable,
};
use crate::tools::fuzz::generate::Random;

const VOLUME: &[usize] = &[0, 1, K];
const SURFACE: &[usize] = &[0, 1];

/// Domain sizes along i, j and k. With sizes 1 and 2, a read's offset can cross the whole domain
/// several times, which tests repeated wrapping and reflection.
const SIZES: [&[i64]; 3] = [&[1, 2, 3, 5, 8, 13], &[1, 2, 3, 6], &[1, 2, 4, 5]];

const MAX_STATEMENTS: usize = 5;
const MAX_NESTING: usize = 2;
const MAX_HEIGHT: usize = 3;

/// The ranges for regions and sweeps. The first two are one point thick, which `repetition` relies
/// on.
const SPANS: [Span; 6] = [
    Span(Some(Level::Above(0)), Some(Level::Above(1))),
    Span(Some(Level::Below(1)), Some(Level::Below(0))),
    Span(Some(Level::Above(1)), None),
    Span(None, Some(Level::Below(1))),
    Span(Some(Level::Above(1)), Some(Level::Below(1))),
    Span(Some(Level::Above(0)), Some(Level::Below(0))),
];

struct Generator<'d> {
    random: &'d mut Random,
    variables: Vec<Variable>,
    /// The variables that already have values, and so may be read by the next statement.
    readable: Vec<usize>,
}

/// Where a statement is nested: its depth, and whether it is in a sweep or a branch.
#[derive(Clone, Copy, Default)]
struct Context {
    depth: usize,
    in_sweep: bool,
    in_branch: bool,
}

pub fn model(random: &mut Random) -> Model {
    let domain = SIZES.map(|sizes| random.pick(sizes));
    let mut generator = Generator {
        random,
        variables: Vec::new(),
        readable: Vec::new(),
    };
    let body = generator.stencil();
    let variables = generator.variables;
    Model {
        domain,
        variables,
        body,
        dt: random.within(0.1..=0.9),
        n: random.within(-3..=3),
        steps: 1 + usize::from(random.feature("second steps", 0.5)),
    }
}

impl Generator<'_> {
    fn stencil(&mut self) -> Vec<Statement> {
        let shared = array::from_fn(|_| self.boundary());
        let lesser: [&[usize]; 4] = [VOLUME, SURFACE, &[K], &[0, K]];
        let lesser = self.random.pick(&lesser);
        for (name, role, axes) in [
            ("c", Role::In, lesser),
            ("u", Role::InOut, VOLUME),
            ("v", Role::InOut, VOLUME),
            ("s", Role::InOut, SURFACE),
        ] {
            let mut boundaries = shared;
            if self.random.feature("boundaries of one field", 0.4) {
                boundaries[self.random.pick(axes)] = self.boundary();
            }
            self.declare(name.to_owned(), role, axes, boundaries);
        }
        let (mut body, mut locals) = (Vec::new(), Vec::new());
        for _ in 0..self.random.within(1..=MAX_STATEMENTS) {
            if self.random.feature("locals", 0.5) {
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
            // Often follow a sweep with another, since the front end merges consecutive sweeps.
            if matches!(body.last(), Some(Statement::Sweep { .. }))
                && self.random.feature("successive sweeps", 0.7)
            {
                body.push(self.sweep(Context::default()));
            }
        }
        // The language requires every local to be read, so add them all into the output.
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
            .find(|kind| self.random.feature(kind.0, 0.45));
        chosen.map_or(Boundary::Fixed, |kind| kind.1)
    }

    fn block(&mut self, outer: Context) -> Vec<Statement> {
        let context = Context {
            depth: outer.depth + 1,
            ..outer
        };
        (0..self.random.few(1..=3))
            .map(|_| self.statement(context))
            .collect()
    }

    fn statement(&mut self, context: Context) -> Statement {
        let may_nest = context.depth < MAX_NESTING;
        let is_parallel = !context.in_sweep && !context.in_branch;
        if may_nest && is_parallel && self.random.feature("sweeps", 0.25) {
            return self.sweep(context);
        }
        if may_nest && !context.in_branch && self.random.feature("regions", 0.25) {
            return Statement::At(
                self.random.pick(VOLUME),
                self.random.pick(&SPANS),
                self.block(context),
            );
        }
        if may_nest && self.random.feature("branches", 0.25) {
            let (condition, inner) = (
                self.condition(1, context.in_sweep),
                Context {
                    in_branch: true,
                    ..context
                },
            );
            let otherwise = if self.random.chance(0.5) {
                self.block(inner)
            } else {
                Vec::new()
            };
            return Statement::If(condition, [self.block(inner), otherwise]);
        }
        if context.depth == 0 && self.random.feature("for loops", 0.1) {
            return Statement::Twice(self.block(context));
        }
        if context.depth == 0 && self.random.feature("calls of stencils", 0.15) {
            return Statement::Call(self.block(context));
        }
        let mut targets = self.readable.clone();
        targets.retain(|&n| {
            let Variable { role, axes, .. } = self.variables[n];
            role != Role::In && (axes == VOLUME || context.in_sweep)
        });
        if is_parallel && self.random.feature("rotations", 0.12) {
            self.random.shuffle(&mut targets);
            targets.truncate(self.random.within(2..=3));
            return Statement::Rotate(targets);
        }
        let target = self.random.pick(&targets);
        if self.random.feature("while loops", 0.15) {
            return self.repetition(target, context);
        }
        let value = self.expression(MAX_HEIGHT, context.in_sweep);
        match self.random.chance(0.5) {
            true => Statement::Assign(target, value),
            false => Statement::Add(target, value),
        }
    }

    fn sweep(&mut self, context: Context) -> Statement {
        let levels = if self.random.chance(0.5) {
            Span::ALL
        } else {
            self.random.pick(&SPANS)
        };
        let body = self.block(Context {
            in_sweep: true,
            ..context
        });
        Statement::Sweep {
            rises: self.random.chance(0.5),
            levels,
            body,
        }
    }

    /// Generates a `while` loop that assigns `target`. The language lets the loop read `target` at
    /// another point only inside a region one point thick; elsewhere, its limit must not read
    /// `target`.
    fn repetition(&mut self, target: usize, context: Context) -> Statement {
        let axis = self.random.pick(VOLUME);
        let has_halo = self.variables[target].boundaries[axis] == Boundary::Fixed;
        if has_halo
            && !context.in_sweep
            && !context.in_branch
            && self.random.feature("while loops on one layer", 0.5)
        {
            let mut position = [Subscript::Offset(0); 3];
            position[axis] = Subscript::Offset(self.random.pick(&[-1, 1]));
            let repetition = Statement::Shrink(target, Expr::Read(target, position));
            return Statement::At(axis, self.random.pick(&SPANS[..2]), vec![repetition]);
        }
        let all = self.readable.clone();
        self.readable.retain(|&n| n != target);
        let limit = self.expression(1, context.in_sweep);
        self.readable = all;
        Statement::Shrink(target, limit)
    }

    /// Generates a read plus a random expression, so that the value is never a constant.
    fn read_plus_expression(&mut self) -> Expr {
        binary(
            Operator::Add,
            self.read(false),
            self.expression(MAX_HEIGHT - 1, false),
        )
    }

    fn expression(&mut self, height: usize, in_sweep: bool) -> Expr {
        if height == 0 || self.random.chance(0.25) {
            return if self.random.chance(0.85) {
                self.read(in_sweep)
            } else {
                self.factor()
            };
        }
        let first = self.expression(height - 1, in_sweep);
        // Multiply only by a small factor: a product of two field values could overflow over the
        // levels of a sweep.
        if self.random.chance(0.2) {
            return binary(Operator::Multiply, self.factor(), first);
        }
        if self.random.chance(0.08) {
            return Expr::Negate(first.into());
        }
        let second = self.expression(height - 1, in_sweep);
        if self.random.feature("choices", 0.2) {
            return Expr::Choice(
                self.condition(height - 1, in_sweep).into(),
                [first, second].into(),
            );
        }
        use Operator::{Add, Damp, Max, Min, Subtract};
        binary(
            self.random
                .pick(&[Add, Add, Subtract, Subtract, Damp, Min, Max]),
            first,
            second,
        )
    }

    fn factor(&mut self) -> Expr {
        match self.random.feature("coordinates", 0.3) {
            true => Expr::Coordinate(self.random.pick(VOLUME)),
            false => self.random.pick(&[
                Expr::Dt,
                Expr::Literal(0.25),
                Expr::Literal(0.3),
                Expr::Literal(1.5),
            ]),
        }
    }

    fn read(&mut self, in_sweep: bool) -> Expr {
        let variable = self.random.pick(&self.readable);
        self.read_of(variable, in_sweep)
    }

    fn read_of(&mut self, variable: usize, in_sweep: bool) -> Expr {
        let Variable { role, mut axes, .. } = self.variables[variable];
        // The front end merges sweeps only if they read assigned variables in their own column, so
        // often keep the read in that column.
        if in_sweep && role != Role::In && !self.random.feature("coupled columns", 0.7) {
            if axes != VOLUME {
                return Expr::Read(variable, [Subscript::Offset(0); 3]);
            }
            axes = &[K];
        }
        if self.random.feature("functions", 0.15) {
            return Expr::Curvature(variable, self.random.pick(axes));
        }
        let mut position = [Subscript::Offset(0); 3];
        for _ in 0..self.random.within(0..=2) {
            position[self.random.pick(axes)] = if self.random.feature("fixed levels", 0.08) {
                Subscript::Fixed(self.random.pick(&[Level::Above(0), Level::Below(1)]))
            } else if self.random.feature("computed offsets", 0.08) {
                Subscript::Computed
            } else {
                Subscript::Offset(self.random.pick(&[-3, -2, -1, -1, 1, 1, 2, 3]))
            };
        }
        Expr::Read(variable, position)
    }

    fn condition(&mut self, height: usize, in_sweep: bool) -> Condition {
        if height > 0 && self.random.chance(0.2) {
            let [first, second] = [(); 2].map(|()| self.condition(height - 1, in_sweep));
            return Condition::Both([first, Condition::Not(second.into())].into());
        }
        if self.random.feature("guards", 0.4) {
            return Condition::Before(
                self.random.pick(VOLUME),
                self.random.pick(&[Level::Above(1), Level::Below(1)]),
            );
        }
        Condition::Less([self.read(in_sweep), self.expression(height, in_sweep)])
    }
}

fn binary(operator: Operator, left: Expr, right: Expr) -> Expr {
    Expr::Binary(operator, [left, right].into())
}
