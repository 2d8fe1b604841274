//! Makes a failing experiment smaller, one edit at a time, for as long as it fails in the same way.

use std::time::{Duration, Instant};

use halocline_core::{diagnostic::Result, element::Scalar};
use itertools::Itertools;

use super::{
    experiment::{Experiment, Failure, Outcome},
    tree::{Area, Expr, Field, Grid, Id, Kind, Origin, Statement, Step, Tree, View, WHOLE},
    worker::Worker,
};

/// After this long, the smallest failure so far will do.
const BUDGET: Duration = Duration::from_secs(180);

/// Each family offers its edits to a cursor. The coarse ones come first.
const EDITS: &[fn(&mut Experiment, &mut Cursor)] = &[
    passes,
    steps,
    stores,
    parts,
    producers,
    statements,
    expressions,
    temps,
    details,
    domain,
    declarations,
    types,
];

/// Accepts the one edit of a given number. Edits that would change nothing are not offered.
struct Cursor {
    wanted: usize,
    offered: usize,
}

impl Cursor {
    fn accepts(&mut self) -> bool {
        self.offered += 1;
        self.offered == self.wanted + 1
    }

    fn set<T: PartialEq>(&mut self, place: &mut T, simpler: T) {
        if *place != simpler && self.accepts() {
            *place = simpler;
        }
    }

    /// Offers to remove each item, the last first, but keeps at least `least`.
    fn remove<T>(&mut self, items: &mut Vec<T>, least: usize) {
        if items.len() > least
            && let Some(position) = (0..items.len()).rfind(|_| self.accepts())
        {
            items.remove(position);
        }
    }
}

pub fn reduce(
    mut experiment: Experiment,
    mut failure: Failure,
    worker: &mut Worker,
) -> Result<Failure> {
    let (start, kind, mut progressed) = (Instant::now(), failure.fault.kind(), true);
    while std::mem::take(&mut progressed) {
        for edit in EDITS {
            let mut wanted = 0;
            while start.elapsed() < BUDGET {
                let (mut smaller, mut cursor) = (experiment.clone(), Cursor { wanted, offered: 0 });
                edit(&mut smaller, &mut cursor);
                if cursor.offered <= wanted {
                    break;
                }
                match smaller.run(worker)? {
                    Outcome::Failed(again) if again.fault.kind() == kind => {
                        (experiment, failure, progressed) = (smaller, again, true);
                    }
                    _ => wanted += 1,
                }
            }
        }
    }
    Ok(failure)
}

fn passes(experiment: &mut Experiment, cursor: &mut Cursor) {
    match &mut experiment.pipeline {
        Some(pieces) => cursor.remove(pieces, 0),
        default => cursor.set(default, Some(Vec::new())),
    }
}

fn steps(Experiment { tree, .. }: &mut Experiment, cursor: &mut Cursor) {
    tree.visit_blocks(&mut |steps| {
        cursor.remove(steps, 0);
        for position in 0..steps.len() {
            if let Some(Step::Loop(time_loop)) = steps.get(position)
                && cursor.accepts()
            {
                steps.splice(position..=position, time_loop.steps.clone());
            }
        }
    });
}

/// A name that nothing has.
fn unused_name(tree: &Tree) -> Id {
    tree.fields
        .keys()
        .chain(tree.temps.keys())
        .max()
        .map_or(0, |id| id + 1)
}

/// Stores an earlier temp instead, which leaves the later stages unused.
fn stores(Experiment { tree, .. }: &mut Experiment, cursor: &mut Cursor) {
    let (temps, field, mut shape) = (tree.temps.clone(), unused_name(tree), None);
    tree.visit_steps(&mut |step| {
        if let Step::Store(temp, view, _) = step
            && let Some((&earlier, own)) = temps.range(..*temp).find(|_| cursor.accepts())
        {
            if own.shape != temps[temp].shape {
                (*view, shape) = (View::whole(field), Some(own.shape.clone()));
            }
            *temp = earlier;
        }
    });
    tree.fields.extend(shape.map(|shape| {
        (
            field,
            Field {
                shape,
                origin: Origin::Argument,
            },
        )
    }));
}

/// Loads a temp instead of computing it, which leaves the earlier stages unused.
fn producers(Experiment { tree, .. }: &mut Experiment, cursor: &mut Cursor) {
    let (field, mut loaded) = (unused_name(tree), None);
    tree.visit_steps(&mut |step| {
        let sole = match step {
            Step::Apply(apply) => apply
                .outputs
                .iter()
                .map(|output| output.0.clone())
                .exactly_one()
                .ok(),
            Step::Sweep(sweep) => sweep
                .states
                .iter()
                .map(|state| state.output.clone())
                .exactly_one()
                .ok(),
            Step::Combine(combine) => combine
                .results
                .iter()
                .map(|result| Grid::Temp(result.0))
                .exactly_one()
                .ok(),
            Step::Boundary(result, ..) => Some(Grid::Temp(*result)),
            _ => None,
        };
        if let Some(Grid::Temp(temp)) = sole
            && cursor.accepts()
        {
            (*step, loaded) = (Step::Load(temp, View::whole(field)), Some(temp));
        }
    });
    if let Some(temp) = loaded {
        let shape = tree.temps[&temp].shape.clone();
        tree.fields.insert(
            field,
            Field {
                shape,
                origin: Origin::Argument,
            },
        );
    }
}

fn parts(Experiment { tree, .. }: &mut Experiment, cursor: &mut Cursor) {
    tree.visit_steps(&mut |step| match step {
        Step::Apply(apply) => cursor.remove(&mut apply.outputs, 1),
        Step::Combine(combine) => cursor.remove(&mut combine.results, 1),
        Step::Loop(time_loop) => cursor.remove(&mut time_loop.carried, 0),
        Step::Sweep(sweep) => {
            cursor.remove(&mut sweep.runs, 1);
            cursor.remove(&mut sweep.states, 1);
            sweep
                .runs
                .iter_mut()
                .for_each(|run| cursor.remove(&mut run.phases, 1));
            sweep
                .states
                .iter_mut()
                .for_each(|state| cursor.set(&mut state.init, None));
        }
        Step::Load(..) | Step::Store(..) | Step::Boundary(..) => {}
    });
}

fn statements(Experiment { tree, .. }: &mut Experiment, cursor: &mut Cursor) {
    tree.visit_bodies(&mut |body| {
        cursor.remove(body, 0);
        for position in 0..body.len() {
            if let Some(Statement::If(_, then, otherwise)) = body.get(position)
                && let Some(side) = [then.clone(), otherwise.clone()]
                    .into_iter()
                    .find(|_| cursor.accepts())
            {
                body.splice(position..=position, side);
            }
        }
    });
}

fn expressions(Experiment { tree, .. }: &mut Experiment, cursor: &mut Cursor) {
    tree.visit_exprs(&mut |expr| {
        let ty = expr.ty;
        if !matches!(expr.kind, Kind::Constant(_)) && cursor.accepts() {
            *expr = Expr::constant(ty, 5);
        }
        // Taking a conversion's operand would only put the conversion back.
        let is_conversion = matches!(expr.kind, Kind::Convert { .. });
        let mut operands = expr
            .operands
            .iter()
            .filter(|each| each.ty == ty || !is_conversion);
        if let Some(operand) = operands.find(|_| cursor.accepts()) {
            *expr = operand.clone().converted(ty);
        }
        if let (
            true,
            [
                Expr {
                    kind: Kind::Convert { .. },
                    operands,
                    ..
                },
            ],
        ) = (is_conversion, &expr.operands[..])
            && cursor.accepts()
        {
            *expr = operands[0].clone().converted(ty);
        }
        if let Kind::Gather(grid, reach) = &expr.kind
            && let Some(corner) = [reach.lo, reach.hi].into_iter().find(|_| cursor.accepts())
        {
            *expr = Expr::leaf(ty, Kind::Read(grid.clone(), corner));
        }
    });
}

/// Uses an earlier temp in place of another.
fn temps(Experiment { tree, .. }: &mut Experiment, cursor: &mut Cursor) {
    let known = tree.temps.clone();
    let mut redirect = |temp: &mut Id| {
        let mut alike = known
            .range(..*temp)
            .filter(|(_, other)| other.shape == known[temp].shape);
        if let Some((&earlier, _)) = alike.find(|_| cursor.accepts()) {
            *temp = earlier;
        }
    };
    tree.visit_steps(&mut |step| match step {
        Step::Combine(combine) => combine
            .results
            .iter_mut()
            .flat_map(|result| &mut result.1)
            .flatten()
            .for_each(&mut redirect),
        Step::Sweep(sweep) => sweep
            .states
            .iter_mut()
            .flat_map(|state| &mut state.init)
            .for_each(&mut redirect),
        Step::Boundary(_, operand, _) => redirect(operand),
        _ => {}
    });
    tree.visit_exprs(&mut |expr| {
        if let Kind::Read(Grid::Temp(temp), _) | Kind::Gather(Grid::Temp(temp), _) = &mut expr.kind
        {
            redirect(temp);
        }
    });
}

fn details(Experiment { tree, inputs, .. }: &mut Experiment, cursor: &mut Cursor) {
    let whole = |area: &mut Area, cursor: &mut Cursor| {
        area.iter_mut().for_each(|span| cursor.set(span, WHOLE))
    };
    cursor.set(&mut inputs.special, false);
    cursor.set(&mut tree.shares_halos, true);
    tree.fields
        .values_mut()
        .for_each(|field| cursor.set(&mut field.origin, Origin::Argument));
    tree.temps
        .values_mut()
        .for_each(|temp| cursor.set(&mut temp.buffered, false));
    tree.visit_steps(&mut |step| match step {
        Step::Apply(apply) => {
            cursor.remove(&mut apply.schedule, 0);
            apply.area.iter_mut().for_each(|area| whole(area, cursor));
        }
        Step::Sweep(sweep) => {
            cursor.remove(&mut sweep.schedule, 0);
            for run in &mut sweep.runs {
                cursor.set(&mut run.levels, WHOLE);
                cursor.set(&mut run.backward, false);
            }
        }
        Step::Store(_, _, area) => whole(area, cursor),
        Step::Loop(time_loop) => cursor.set(&mut time_loop.count, 1),
        Step::Load(..) | Step::Combine(_) | Step::Boundary(..) => {}
    });
    tree.visit_exprs(&mut |expr| {
        if let Kind::Read(_, offset) = &mut expr.kind {
            offset
                .iter_mut()
                .for_each(|distance| cursor.set(distance, 0));
        }
    });
}

fn domain(Experiment { tree, .. }: &mut Experiment, cursor: &mut Cursor) {
    for size in &mut tree.domain {
        let smaller = [1, *size / 2, *size - 1]
            .into_iter()
            .unique()
            .filter(|each| (1..*size).contains(each));
        *size = smaller
            .into_iter()
            .find(|_| cursor.accepts())
            .unwrap_or(*size);
    }
}

fn declarations(Experiment { tree, .. }: &mut Experiment, cursor: &mut Cursor) {
    tree.fields.retain(|_, _| !cursor.accepts());
    tree.scalars.retain(|_, _| !cursor.accepts());
}

/// Makes one element type another, which saves conversions and the names of types.
fn types(Experiment { tree, .. }: &mut Experiment, cursor: &mut Cursor) {
    let fields = tree
        .fields
        .values_mut()
        .map(|field| &mut field.shape.element);
    let temps = tree.temps.values_mut().map(|temp| &mut temp.shape.element);
    let mut declared: Vec<&mut Scalar> = fields
        .chain(temps)
        .chain(tree.scalars.values_mut())
        .collect();
    let present = declared.iter().map(|ty| **ty).unique().collect_vec();
    let mut pairs = present.into_iter().permutations(2);
    let Some(&[old, new]) = pairs.find(|_| cursor.accepts()).as_deref() else {
        return;
    };
    let change = |ty: &mut Scalar| *ty = if *ty == old { new } else { *ty };
    declared.iter_mut().for_each(|ty| change(ty));
    tree.visit_exprs(&mut |expr| change(&mut expr.ty));
}
