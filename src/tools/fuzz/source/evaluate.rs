//! A reference evaluator for a [`Model`], written directly from `docs/reference/language.md`. It shares no
//! code with the compiler.
//!
//! The program is unrolled into a history of assignments; a statement in a sweep gives one per
//! level. A value is computed on demand from the latest assignment that covers its point, so the
//! evaluator needs no arrays, halos or shape inference.

use std::{array, collections::HashMap, ops::Range};

use super::model::{Boundary, Condition, Expr, K, Model, Operator, Role, Statement, Subscript};

type Point = [i64; 3];

/// An unbounded range, which supplies the ends that a region omits, as in `at k in 1..`.
const OPEN: Range<i64> = i64::MIN..i64::MAX;

/// Evaluates the variables of a model on demand.
pub struct Evaluation<'m> {
    model: &'m Model,
    /// Gives the initial value of a field, from its variable number and a point.
    input: &'m dyn Fn(usize, Point) -> f64,
    history: Vec<Assignment<'m>>,
    /// Memoised values, keyed by the assignment's index in `history` and the point.
    known: HashMap<(usize, Point), f64>,
}

/// A moment in the execution, measured as the number of assignments made before it.
#[derive(Clone, Copy)]
struct Time {
    now: usize,
    /// The moment whose values a read through a boundary condition sees: the start of the enclosing
    /// sweep, or `now` outside a sweep.
    boundaries: usize,
}

#[derive(Clone)]
struct Assignment<'m> {
    target: usize,
    rule: Rule<'m>,
    time: Time,
    scope: Scope<'m>,
}

#[derive(Clone, Copy)]
enum Rule<'m> {
    Set(&'m Expr),
    Add(&'m Expr),
    Shrink(&'m Expr),
    Copy(usize),
}

/// The constraints that the enclosing blocks put on a statement.
#[derive(Clone)]
struct Scope<'m> {
    region: [Range<i64>; 3],
    /// For each enclosing `if`: its condition, when it was evaluated, and which outcome leads here.
    guards: Vec<(&'m Condition, Time, bool)>,
    sweep_start: Option<usize>,
}

impl<'m> Evaluation<'m> {
    /// Unrolls all time steps of `model`, ready for [`Self::result`] to be queried.
    pub fn of(model: &'m Model, input: &'m dyn Fn(usize, Point) -> f64) -> Self {
        let mut evaluation = Self {
            model,
            input,
            history: Vec::new(),
            known: HashMap::new(),
        };
        let everywhere = Scope {
            region: [OPEN; 3],
            guards: Vec::new(),
            sweep_start: None,
        };
        (0..model.steps).for_each(|_| evaluation.unroll(&model.body, &everywhere));
        evaluation
    }

    /// The final value of `field` at `point`, which may lie in its halo.
    pub fn result(&mut self, field: usize, point: Point) -> f64 {
        self.stored(field, point, self.history.len())
    }

    fn unroll(&mut self, body: &'m [Statement], scope: &Scope<'m>) {
        for statement in body {
            let now = self.history.len();
            let time = Time {
                now,
                boundaries: scope.sweep_start.unwrap_or(now),
            };
            let mut assign = |target, rule| {
                self.history.push(Assignment {
                    target,
                    rule,
                    time,
                    scope: scope.clone(),
                })
            };
            match statement {
                Statement::Assign(target, value) => assign(*target, Rule::Set(value)),
                Statement::Add(target, value) => assign(*target, Rule::Add(value)),
                Statement::Shrink(target, limit) => assign(*target, Rule::Shrink(limit)),
                Statement::Rotate(ring) => {
                    let next = ring.iter().cycle().skip(1);
                    ring.iter()
                        .zip(next)
                        .for_each(|(&to, &from)| assign(to, Rule::Copy(from)));
                }
                Statement::If(condition, branches) => {
                    for (branch, outcome) in branches.iter().zip([true, false]) {
                        let mut inner = scope.clone();
                        inner.guards.push((condition, time, outcome));
                        self.unroll(branch, &inner);
                    }
                }
                Statement::At(axis, span, body) => {
                    self.unroll(
                        body,
                        &scope.narrowed(*axis, span.on(self.model.domain[*axis], OPEN)),
                    );
                }
                Statement::Sweep {
                    rises,
                    levels,
                    body,
                } => {
                    let size = self.model.domain[K];
                    let mut levels = Vec::from_iter(levels.on(size, 0..size));
                    levels.sort_by_key(|&level| if *rises { level } else { -level });
                    for level in levels {
                        let inner = scope.narrowed(K, level..level + 1);
                        self.unroll(
                            body,
                            &Scope {
                                sweep_start: Some(now),
                                ..inner
                            },
                        );
                    }
                }
                Statement::Twice(body) => (0..2).for_each(|_| self.unroll(body, scope)),
                Statement::Call(body) => self.unroll(body, scope),
            }
        }
    }

    /// The value stored in `variable` at `point` after the first `assignments` assignments, without
    /// applying boundary conditions.
    fn stored(&mut self, variable: usize, point: Point, assignments: usize) -> f64 {
        let (declared, domain) = (&self.model.variables[variable], self.model.domain);
        let is_inside = declared
            .axes
            .iter()
            .all(|&axis| (0..domain[axis]).contains(&point[axis]));
        let may_change = is_inside || declared.role == Role::Local;
        for number in (0..assignments).rev().filter(|_| may_change) {
            let Assignment { target, scope, .. } = &self.history[number];
            // A 2D field has no k coordinate, so its assignment is evaluated at the sweep's current
            // level.
            let at = array::from_fn(|n| {
                if declared.axes.contains(&n) {
                    point[n]
                } else {
                    scope.region[n].start
                }
            });
            if *target != variable || !(0..3).all(|n| scope.region[n].contains(&at[n])) {
                continue;
            }
            let guards = scope.guards.clone();
            if guards
                .into_iter()
                .all(|(test, time, outcome)| self.holds(test, at, time) == outcome)
            {
                return self.assigned(number, at);
            }
        }
        (self.input)(variable, point)
    }

    fn assigned(&mut self, number: usize, point: Point) -> f64 {
        if let Some(&value) = self.known.get(&(number, point)) {
            return value;
        }
        let Assignment {
            target, rule, time, ..
        } = self.history[number];
        let value = match rule {
            Rule::Set(value) => self.value(value, point, time),
            Rule::Add(value) => self.read(target, point, time) + self.value(value, point, time),
            Rule::Copy(source) => self.read(source, point, time),
            Rule::Shrink(limit) => {
                let (mut value, limit) = (
                    self.read(target, point, time),
                    self.value(limit, point, time),
                );
                while value.abs() > limit.abs() + 1.0 {
                    value /= 4.0;
                }
                value
            }
        };
        self.known.insert((number, point), value);
        value
    }

    /// Reads `variable` at `point`, applying its boundary conditions if the point is outside the
    /// domain.
    fn read(&mut self, variable: usize, point: Point, time: Time) -> f64 {
        let declared = &self.model.variables[variable];
        let (mut image, mut assignments) = ([0; 3], time.now);
        for &axis in declared.axes {
            image[axis] = fold(
                declared.boundaries[axis],
                point[axis],
                self.model.domain[axis],
            );
            if image[axis] != point[axis] {
                assignments = time.boundaries;
            }
        }
        self.stored(variable, image, assignments)
    }

    fn value(&mut self, expr: &Expr, point: Point, time: Time) -> f64 {
        match *expr {
            Expr::Literal(value) => value,
            Expr::Dt => self.model.dt,
            Expr::Coordinate(axis) => point[axis] as f64,
            Expr::Read(variable, position) => {
                let at = array::from_fn(|axis| match position[axis] {
                    Subscript::Offset(distance) => point[axis] + distance,
                    Subscript::Fixed(level) => level.on(self.model.domain[axis]),
                    Subscript::Computed => point[axis] + self.model.n.clamp(-2, 2),
                });
                self.read(variable, at, time)
            }
            Expr::Curvature(variable, axis) => {
                let [below, here, above] = [-1, 0, 1].map(|distance| {
                    let mut at = point;
                    at[axis] += distance;
                    self.read(variable, at, time)
                });
                below - 2.0 * here + above
            }
            Expr::Negate(ref operand) => -self.value(operand, point, time),
            Expr::Binary(operator, ref operands) => {
                let [a, b] = operands
                    .each_ref()
                    .map(|each| self.value(each, point, time));
                match operator {
                    Operator::Add => a + b,
                    Operator::Subtract => a - b,
                    Operator::Multiply => a * b,
                    Operator::Damp => a / (b.abs() + 1.0),
                    // The total order has -0 below +0.
                    Operator::Min => std::cmp::min_by(a, b, f64::total_cmp),
                    Operator::Max => std::cmp::max_by(a, b, f64::total_cmp),
                }
            }
            Expr::Choice(ref condition, ref values) => {
                let chosen = &values[usize::from(!self.holds(condition, point, time))];
                self.value(chosen, point, time)
            }
        }
    }

    fn holds(&mut self, condition: &Condition, point: Point, time: Time) -> bool {
        match condition {
            Condition::Less([a, b]) => self.value(a, point, time) < self.value(b, point, time),
            Condition::Before(axis, level) => point[*axis] < level.on(self.model.domain[*axis]),
            Condition::Not(inner) => !self.holds(inner, point, time),
            Condition::Both(both) => both.iter().all(|each| self.holds(each, point, time)),
        }
    }
}

impl Scope<'_> {
    fn narrowed(&self, axis: usize, range: Range<i64>) -> Self {
        let (mut inner, own) = (self.clone(), &self.region[axis]);
        inner.region[axis] = own.start.max(range.start)..own.end.min(range.end);
        inner
    }
}

/// Maps the coordinate `x` to the one whose value it takes under `boundary`, by wrapping or
/// reflecting repeatedly until it lies in `0..size`. A fixed boundary leaves it unchanged.
fn fold(boundary: Boundary, x: i64, size: i64) -> i64 {
    let nearer = match (boundary, x < 0) {
        _ if (0..size).contains(&x) => return x,
        (Boundary::Fixed, _) => return x,
        (Boundary::Periodic, true) => x + size,
        (Boundary::Periodic, false) => x - size,
        (Boundary::ZeroGradient, true) => -1 - x,
        (Boundary::ZeroGradient, false) => 2 * size - 1 - x,
        (Boundary::Nearest, true) => 0,
        (Boundary::Nearest, false) => size - 1,
    };
    fold(boundary, nearer, size)
}
