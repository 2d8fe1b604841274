//! Brings the steps of a program into forms that an apply or a sweep can take.

use std::{mem, slice};

use halocline_core::{
    diagnostic::{Diagnostic, Place, Result},
    geometry::{AXIS_NAMES, Axes},
};
use itertools::Itertools;

use super::split::atomic_steps;
use crate::frontend::program::{
    Access, Computation, Order, Program, Role, Statement, Step, VERTICAL, Variable,
};

pub fn normalise(program: &mut Program) -> Result<()> {
    for Computation {
        order,
        steps,
        place,
    } in mem::take(&mut program.computations)
    {
        let steps = steps
            .into_iter()
            .map(|step| atomic_steps(program, order, step));
        let steps: Vec<Step> = steps.flatten_ok().try_collect()?;
        if order != Order::Parallel {
            add_sweep(program, order, steps, place)?;
            continue;
        }
        for step in steps {
            add_parallel(program, step)?;
        }
    }
    Ok(())
}

fn add_sweep(
    program: &mut Program,
    order: Order,
    mut steps: Vec<Step>,
    place: Place,
) -> Result<()> {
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
    program.computations.push(Computation {
        order,
        steps,
        place,
    });
    Ok(())
}

/// An apply reads nothing that has more axes than its results, so what goes from the volume to a
/// surface is a sweep of one level.
fn add_parallel(program: &mut Program, mut step: Step) -> Result<()> {
    let (place, mut needs_sweep) = (step.place, false);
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
            let uses = expressions
                .iter()
                .filter_map(|e| program.varies_along(e, axis));
            let Some(varies) = uses.max() else { continue };
            let one_level = step.region.size()[axis] <= 1;
            if axis == VERTICAL && *axes == Axes::leading(2) && (one_level || !varies) {
                needs_sweep = true;
                continue;
            }
            let axis = AXIS_NAMES[axis];
            let message = format!("`{name}` has no axis {axis}, but its value depends on {axis}");
            return Err(Diagnostic::at(place, message).note(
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
        program.computations.push(Computation {
            order,
            steps,
            place,
        });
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
    let steps = atomic_steps(program, order, step)?;
    add_sweep(program, order, steps, place)
}
