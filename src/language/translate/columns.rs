//! Which columns each step has to run on, at most.
//!
//! Shape inference finds the exact points later, but it treats a sweep as a whole. The steps of one
//! sweep may need different columns, and may need them of each other.

use std::{
    collections::{HashMap, HashSet},
    slice,
};

use halocline_dialects::geometry::Bounds;

use crate::language::program::{Computation, Order, Program, Role, Slot, Step, VERTICAL};

/// The columns of each step of a computation; a step that nothing needs has none.
pub type Columns = Vec<Option<Bounds>>;

#[derive(Clone, Default, PartialEq)]
struct Needs(HashMap<Slot, Bounds>);

impl Needs {
    fn add(&mut self, slot: Slot, columns: Bounds) {
        let known = self.0.entry(slot).or_insert(columns);
        *known = known.hull(columns);
    }
}

/// The columns of a box.
pub fn flat(bounds: Bounds) -> Bounds {
    bounds.with_range(VERTICAL, 0..1)
}

pub fn of_steps(program: &Program) -> Vec<Columns> {
    let mut needs = Needs::default();
    let backwards = program.computations.iter().rev();
    let mut all: Vec<_> = backwards
        .map(|each| of_computation(program, each, &mut needs))
        .collect();
    all.reverse();
    all
}

/// Takes `needs` from after the computation to before it.
fn of_computation(program: &Program, computation: &Computation, needs: &mut Needs) -> Columns {
    let steps = &computation.steps;
    let mut rounds = match computation.order {
        Order::Parallel => 1,
        _ => (steps.iter().map(|step| step.region).reduce(Bounds::hull))
            .map_or(1, |all| all.size()[VERTICAL]),
    };
    // Each round goes back by a level, and hands on what that level needs of the ones before it.
    loop {
        let (mut level, mut handed_on) = (needs.clone(), needs.clone());
        let mut columns = vec![None; steps.len()];
        for (step, columns) in steps.iter().zip(&mut columns).rev() {
            *columns = of_step(program, step, &level);
            let Some(columns) = *columns else { continue };
            for read in step.statement.reads() {
                let crosses_levels = read.position[VERTICAL].offset() != Some(0)
                    || !program.variables[read.variable].axes.contains(VERTICAL);
                for slot in program.slots(read) {
                    level.add(slot, flat(read.footprint(columns)));
                    if crosses_levels {
                        handed_on.add(slot, flat(read.footprint(columns)));
                    }
                }
            }
        }
        // What a step assigns to another level reaches all the steps there.
        let targets = steps.iter().flat_map(|step| step.statement.targets());
        for slot in targets
            .filter(|t| !t.is_here())
            .flat_map(|t| program.slots(t))
        {
            if let Some(&columns) = level.0.get(&slot) {
                handed_on.add(slot, columns);
            }
        }
        rounds -= 1;
        if rounds == 0 || handed_on == *needs {
            *needs = level;
            return columns;
        }
        *needs = handed_on;
    }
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
