//! Which columns each step has to run on, at most.
//!
//! Shape inference finds the exact points later, but it treats a sweep as a whole. The steps of one
//! sweep may need different columns, and may need them of each other.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
    slice,
};

use halocline_core::{
    diagnostic::Place,
    geometry::{Bounds, FAR},
};
use itertools::Itertools;

use crate::frontend::program::{Access, Computation, Order, Program, Role, Slot, Step, VERTICAL};

/// A computation whose steps have their columns.
pub struct Placed {
    pub order: Order,
    pub steps: Vec<(Step, Bounds)>,
    pub place: Place,
}

#[derive(Clone, Default, PartialEq)]
struct Needs(HashMap<Slot, Bounds>);

impl Needs {
    fn add(&mut self, slot: Slot, columns: Bounds) {
        let known = self.0.entry(slot).or_insert(columns);
        *known = known.hull(columns);
    }

    fn add_read(&mut self, program: &Program, read: &Access, columns: Bounds) {
        for slot in program.slots(read) {
            if program.role(slot) == Role::Local {
                self.add(slot, flat(read.footprint(columns)));
            }
        }
    }
}

/// The columns of a box.
pub fn flat(bounds: Bounds) -> Bounds {
    bounds.with_range(VERTICAL, 0..1)
}

/// The computations of a program, without the steps that nothing needs.
pub fn place(program: &Program) -> Vec<Placed> {
    let mut needs = Needs::default();
    let place = |computation: &Computation| Placed {
        order: computation.order,
        place: computation.place,
        steps: match computation.order {
            Order::Parallel => go_back(program, &computation.steps, -FAR..FAR, &mut needs),
            _ => place_sweep(program, computation, &mut needs),
        },
    };
    let mut placed = program.computations.iter().rev().map(place).collect_vec();
    placed.reverse();
    placed
}

/// Goes back level by level, until a level needs no more of those before it than the last did.
/// If that never happens, as with `t = t[i+1, k-1]`, each level gets columns of its own.
fn place_sweep(program: &Program, sweep: &Computation, needs: &mut Needs) -> Vec<(Step, Bounds)> {
    let all = sweep
        .steps
        .iter()
        .map(|step| step.region)
        .reduce(Bounds::hull);
    let levels = all.map_or(0..0, |all| all.range(VERTICAL));
    let scattered = scattered(&sweep.steps);
    let crosses_levels = |read: &&Access| {
        read.position[VERTICAL].offset() != Some(0)
            || !program.variables[read.variable].axes.contains(VERTICAL)
            || scattered.contains(&read.variable)
    };
    let (mut placed, mut before) = (Vec::new(), Needs::default());
    for count in 0..levels.end - levels.start {
        let known = needs.clone();
        before = needs.clone();
        let steps = go_back(program, &sweep.steps, levels.clone(), &mut before);
        for (step, columns) in &steps {
            let reads = step.statement.reads().into_iter().filter(crosses_levels);
            reads.for_each(|read| needs.add_read(program, read, *columns));
        }
        if *needs == known {
            placed = steps;
            break;
        }
        let level = match sweep.order {
            Order::Backward => levels.start + count,
            _ => levels.end - 1 - count,
        };
        let only = Bounds::EVERYWHERE.with_range(VERTICAL, level..level + 1);
        placed.extend(steps.into_iter().filter_map(|(step, columns)| {
            let region = step.region.intersection(only)?;
            Some((Step { region, ..step }, columns))
        }));
    }
    for (slot, columns) in before.0 {
        needs.add(slot, columns);
    }
    placed
}

/// Takes `needs` from after the steps to before them, on any one of the `levels`.
fn go_back(
    program: &Program,
    steps: &[Step],
    levels: Range<i64>,
    needs: &mut Needs,
) -> Vec<(Step, Bounds)> {
    let (mut placed, scattered) = (Vec::new(), scattered(steps));
    for step in steps.iter().rev() {
        let Some(columns) = of_step(program, step, needs) else {
            continue;
        };
        // What it overwrites on every level, the steps before it need not make.
        let statement = slice::from_ref(&step.statement);
        let covers = |needed: &Bounds| {
            step.region
                .includes(needed.with_range(VERTICAL, levels.clone()))
        };
        for slot in program.assigned(statement) {
            if needs.0.get(&slot).is_some_and(covers)
                && program.always_assigns(statement, slot)
                && !scattered.contains(&slot.variable)
            {
                needs.0.remove(&slot);
            }
        }
        for read in step.statement.reads() {
            needs.add_read(program, read, columns);
        }
        placed.push((step.clone(), columns));
    }
    placed.reverse();
    placed
}

/// The variables that the steps assign on other levels than the current one.
fn scattered(steps: &[Step]) -> Vec<usize> {
    let targets = steps.iter().flat_map(|step| step.statement.targets());
    targets
        .filter(|target| !target.is_here())
        .map(|target| target.variable)
        .collect()
}

fn of_step(program: &Program, step: &Step, needs: &Needs) -> Option<Bounds> {
    let slots = program.assigned(slice::from_ref(&step.statement));
    let columns = |slot| {
        let (role, axes) = (program.role(slot), program.variables[slot.variable].axes);
        // Along an axis that a variable lacks, any one column stands for all.
        let region = flat(step.region).projected(axes, axes);
        match role {
            Role::Scratch => None,
            Role::Local => needs
                .0
                .get(&slot)?
                .projected(axes, axes)
                .intersection(region),
            _ => Some(flat(program.closed(region))).filter(|columns| !columns.is_empty()),
        }
    };
    slots.into_iter().filter_map(columns).reduce(Bounds::hull)
}

/// The locals that may be needed on other points than the fields that are assigned with them.
pub fn displaced(program: &Program) -> HashSet<Slot> {
    let domain = Bounds::new([0; 3], program.domain);
    let mut displaced = HashSet::new();
    loop {
        let known = displaced.len();
        for step in program.computations.iter().flat_map(|c| &c.steps).rev() {
            let assigned = program.assigned(slice::from_ref(&step.statement));
            let all = assigned.iter().any(|slot| displaced.contains(slot))
                || !domain.includes(program.closed(step.region));
            let reads = step.statement.reads().into_iter();
            let slots = reads
                .filter(|read| all || !read.is_here())
                .flat_map(|r| program.slots(r));
            displaced.extend(slots.filter(|&slot| program.role(slot) == Role::Local));
        }
        if displaced.len() == known {
            return displaced;
        }
    }
}
