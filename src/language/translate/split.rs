//! Makes each step atomic: a point can run it from start to end without waiting for another.
//!
//! Statements are complete everywhere before the next begins, under an `if` too. So an `if` that
//! reads its own assignments at other points is cut into one `if` for each statement.

use std::{mem, slice};

use halocline_dialects::{
    diagnostic::{Diagnostic, Place, Result},
    geometry::{AXIS_NAMES, Axes},
};
use itertools::{Itertools, chain, iproduct};

use crate::language::program::{
    Access, Computation, Expr, ExprKind, Order, Program, Role, Slot, Statement, Step, VERTICAL,
    Variable,
};

pub fn into_atomic_steps(program: &mut Program) -> Result<()> {
    for Computation { order, steps } in mem::take(&mut program.computations) {
        let mut splitter = Splitter { program, order };
        let steps = steps.into_iter().map(|step| splitter.step(step));
        let steps: Vec<Step> = steps.flatten_ok().try_collect()?;
        if order != Order::Parallel {
            add_sweep(program, order, steps)?;
            continue;
        }
        for step in steps {
            add_parallel(program, step)?;
        }
    }
    Ok(())
}

fn add_sweep(program: &mut Program, order: Order, mut steps: Vec<Step>) -> Result<()> {
    for step in &mut steps {
        let levels = program.closed(step.region).range(VERTICAL);
        step.region = step.region.with_range(VERTICAL, levels);
        for target in step.statement.targets() {
            let Variable {
                name, axes, role, ..
            } = &program.variables[target.variable];
            if *role != Role::Scratch && !axes.includes(Axes::leading(2)) {
                let message =
                    format!("a sweep cannot assign `{name}`, which has only the axes {axes}");
                let rule = "its columns run side by side, so what it assigns has both i and j";
                return Err(Diagnostic::at(target.place, message).note(rule));
            }
        }
    }
    steps.retain(|step| !step.region.is_empty());
    program.computations.push(Computation { order, steps });
    Ok(())
}

/// An apply reads nothing that has more axes than its results, so what goes from the volume to a
/// surface is a sweep of one level.
fn add_parallel(program: &mut Program, mut step: Step) -> Result<()> {
    let mut needs_sweep = false;
    for slot in program.assigned(slice::from_ref(&step.statement)) {
        let Variable {
            name, axes, role, ..
        } = &program.variables[slot.variable];
        if *role == Role::Scratch || *axes == Axes::ALL {
            continue;
        }
        let part = program.slice(&step.statement, &[slot]);
        let expressions = part.iter().flat_map(Statement::expressions).collect_vec();
        for axis in (0..3).filter(|&axis| !axes.contains(axis)) {
            let uses = expressions.iter().filter_map(|e| along(program, e, axis));
            let Some(varies) = uses.max() else { continue };
            let one_level = step.region.size()[axis] <= 1;
            if axis == VERTICAL && *axes == Axes::leading(2) && (one_level || !varies) {
                needs_sweep = true;
                continue;
            }
            let axis = AXIS_NAMES[axis];
            let message = format!("`{name}` has no axis {axis}, but its value depends on {axis}");
            return Err(Diagnostic::at(step.place, message).note(
                "a local has all the stencil's axes unless it is declared, as by `var s[i, j]`; \
                 a surface takes one level, as by `at k = 0`, or is built up in a sweep",
            ));
        }
    }
    if step.region.is_empty() {
        return Ok(());
    }
    if !needs_sweep {
        let (order, steps) = (Order::Parallel, vec![step]);
        program.computations.push(Computation { order, steps });
        return Ok(());
    }
    let has_levels = |target: &&Access| {
        let Variable { role, axes, .. } = program.variables[target.variable];
        role != Role::Scratch && axes.contains(VERTICAL)
    };
    if step.region.size()[VERTICAL] > 1 {
        if let Some(target) = step.statement.targets().into_iter().find(has_levels) {
            let message =
                "a volume and a surface that is taken from one need an `if` or `while` each";
            return Err(Diagnostic::at(target.place, message));
        }
        let first = program.closed(step.region).lo[VERTICAL];
        step.region = step.region.with_range(VERTICAL, first..first + 1);
    }
    let order = Order::Forward;
    let steps = Splitter { program, order }.step(step)?;
    add_sweep(program, order, steps)
}

/// `None` if the expression itself has nothing to do with `axis`, else whether it varies along it.
fn along(program: &Program, expr: &Expr, axis: usize) -> Option<bool> {
    match &*expr.kind {
        &ExprKind::Coordinate(other) => (other == axis).then_some(true),
        ExprKind::Read(read) => {
            let Variable { role, axes, .. } = program.variables[read.variable];
            let varies = !read.position[axis].is_absolute();
            (role != Role::Scratch && axes.contains(axis)).then_some(varies)
        }
        _ => None,
    }
}

struct Splitter<'p> {
    program: &'p mut Program,
    order: Order,
}

impl Splitter<'_> {
    fn step(&mut self, step: Step) -> Result<Vec<Step>> {
        let (region, place, whole) = (step.region, step.place, slice::from_ref(&step.statement));
        let accesses = chain(step.statement.reads(), step.statement.targets());
        for access in accesses.filter(|access| !access.is_here()) {
            self.keep(access.variable);
        }
        if self.is_atomic(&step.statement) {
            return Ok(vec![step]);
        }
        // A piece keeps the old value where its condition fails, so there has to be one.
        let mut blanks = self.program.assigned(whole);
        blanks.retain(|&slot| {
            (self.program.role(slot) == Role::Scratch || self.program.always_assigns(whole, slot))
                && !self.reads_old(whole, slot)
        });
        for target in step.statement.targets() {
            self.keep(target.variable);
        }
        let known = self.program.variables.len();
        let pieces = self.split(step.statement, place)?;
        blanks.extend((known..self.program.variables.len()).map(|variable| Slot {
            variable,
            component: 0,
        }));
        let blank = |slot: Slot| {
            let variable = &self.program.variables[slot.variable];
            let target = Access::component(slot.variable, &variable.indices(slot.component), place);
            Statement::Assign(target, Expr::whole(0, variable.element))
        };
        let step = |statement| Step {
            region,
            statement,
            place,
        };
        Ok(chain(blanks.into_iter().map(blank), pieces)
            .map(step)
            .collect())
    }

    /// Makes a scratch variable one that other points and steps can see.
    fn keep(&mut self, variable: usize) {
        let role = &mut self.program.variables[variable].role;
        if *role == Role::Scratch {
            *role = Role::Local;
        }
    }

    fn split(&mut self, statement: Statement, place: Place) -> Result<Vec<Statement>> {
        if self.is_atomic(&statement) {
            return Ok(vec![statement]);
        }
        let (mut pieces, targets) = (Vec::new(), statement.targets());
        match &statement {
            Statement::Assign(target, value) => {
                let name = self.program.variables[target.variable].name.clone();
                let value = self.hold(name, value, Axes::ALL, place, &mut pieces);
                pieces.push(Statement::Assign(target.clone(), value));
            }
            Statement::If(condition, branches) => {
                let mut condition = condition.clone();
                if iproduct!(condition.reads(), &targets).any(|(r, t)| self.overlap(r, t)) {
                    let parts = condition.parts();
                    let has = |&axis: &usize| {
                        parts.iter().any(|e| along(self.program, e, axis).is_some())
                    };
                    let axes = match self.order {
                        Order::Parallel => (0..3).filter(has).collect(),
                        _ => Axes::ALL,
                    };
                    condition =
                        self.hold("the condition".into(), &condition, axes, place, &mut pieces);
                }
                for (side, branch) in branches.iter().enumerate() {
                    for inner in branch {
                        for piece in self.split(inner.clone(), place)? {
                            let mut branches = [Vec::new(), Vec::new()];
                            branches[side].push(piece);
                            pieces.push(Statement::If(condition.clone(), branches));
                        }
                    }
                }
            }
            Statement::While(..) => {
                let mut pairs = iproduct!(statement.reads(), &targets);
                match pairs.find(|(read, target)| self.races(read, target)) {
                    Some((read, _)) => return Err(self.loop_reads_neighbour(read)),
                    None => pieces.push(statement.clone()),
                }
            }
        }
        Ok(pieces)
    }

    fn loop_reads_neighbour(&self, read: &Access) -> Diagnostic {
        let name = &self.program.variables[read.variable].name;
        let message = format!("a `while` that assigns `{name}` cannot read it at another point");
        Diagnostic::at(read.place, message)
            .note("each point loops on its own; copy the value to a local before the loop")
    }

    /// Assigns `value` to a new local, and returns a read of that.
    fn hold(
        &mut self,
        name: String,
        value: &Expr,
        axes: Axes,
        place: Place,
        pieces: &mut Vec<Statement>,
    ) -> Expr {
        let element = value.element;
        let access = Access::here(self.program.variables.len(), place);
        self.program.variables.push(Variable {
            name,
            place,
            role: Role::Local,
            element,
            axes,
            data: Vec::new(),
        });
        pieces.push(Statement::Assign(access.clone(), value.clone()));
        Expr::new(element, ExprKind::Read(access))
    }

    fn is_atomic(&self, statement: &Statement) -> bool {
        let (reads, targets) = (statement.reads(), statement.targets());
        let role = |access: &Access| self.program.variables[access.variable].role;
        // A local may be needed beyond the domain, where a field keeps its old value.
        let assigns_local = targets.iter().any(|target| role(target) == Role::Local);
        let clash = |read: &Access, target: &Access| {
            self.races(read, target)
                || assigns_local && role(target).is_field() && self.overlap(read, target)
        };
        // An apply reads old values until it is done; a sweep writes in place.
        let in_place = self.order != Order::Parallel;
        !(in_place && iproduct!(&reads, &targets).any(|(r, t)| self.races(r, t))
            || reads_after_write(statement, &mut Vec::new(), &clash))
    }

    fn overlap(&self, a: &Access, b: &Access) -> bool {
        a.variable == b.variable
            && a.data.iter().zip(&b.data).all(|(a, b)| {
                let constants = a.as_whole().zip(b.as_whole());
                constants.is_none_or(|(a, b)| a == b)
            })
    }

    /// Whether `read` may see what `target` assigns at the same time for another point.
    fn races(&self, read: &Access, target: &Access) -> bool {
        let levels = read.position[VERTICAL]
            .offset()
            .zip(target.position[VERTICAL].offset());
        self.overlap(read, target)
            && match self.order {
                Order::Parallel => !read.is_here(),
                _ => !read.is_in_column() && levels.is_none_or(|(a, b)| a == b),
            }
    }

    /// Whether the statements may read what `slot` held before them, on the level being assigned.
    fn reads_old(&self, statements: &[Statement], slot: Slot) -> bool {
        let on_level = |read: &Access| {
            self.order == Order::Parallel || read.position[VERTICAL].offset().is_none_or(|k| k == 0)
        };
        let sees = |read: &&Access| on_level(read) && self.program.slots(read).contains(&slot);
        let mut assigned = false;
        statements.iter().any(|statement| {
            let old = match statement {
                _ if assigned => statement
                    .reads()
                    .into_iter()
                    .filter(sees)
                    .any(|r| !r.is_here()),
                Statement::Assign(..) => statement.reads().iter().any(sees),
                Statement::If(condition, branches) => {
                    condition.reads().iter().any(sees)
                        || branches.iter().any(|branch| self.reads_old(branch, slot))
                }
                Statement::While(condition, body) => {
                    condition.reads().iter().any(sees) || self.reads_old(body, slot)
                }
            };
            assigned |= self
                .program
                .always_assigns(slice::from_ref(statement), slot);
            old
        })
    }
}

/// Whether a read clashes with an assignment that may run before it.
fn reads_after_write<'s>(
    statement: &'s Statement,
    earlier: &mut Vec<&'s Access>,
    clash: &dyn Fn(&Access, &Access) -> bool,
) -> bool {
    let any = |reads: Vec<&Access>, earlier: &[&Access]| {
        iproduct!(reads, earlier).any(|(read, target)| clash(read, target))
    };
    match statement {
        Statement::Assign(target, _) => {
            let found = any(statement.reads(), earlier);
            earlier.push(target);
            found
        }
        Statement::If(condition, branches) => {
            let mut inner = branches.iter().flatten();
            any(condition.reads(), earlier) || inner.any(|s| reads_after_write(s, earlier, clash))
        }
        Statement::While(..) => {
            earlier.extend(statement.targets());
            any(statement.reads(), earlier)
        }
    }
}
