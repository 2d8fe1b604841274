//! Verifies applies, sweeps and reductions.

use halocline_core::geometry::{Axes, Bounds};
use itertools::{Itertools, iproduct};

use super::{Verdict, coordinate, dimension, ensure, fits, same_kind, sized, stated_bounds};
use crate::{
    ir::{Op, Value, ops::stencil},
    stencil::{Apply, Levels, Reference, Stage, Sweep},
};

/// Checks the rules that are common to applies and sweeps. `extra` is the number of block arguments
/// after those for the inputs.
fn stage(stage: Stage, extra: usize) -> Verdict {
    ensure!(
        Stage::around(*stage).is_none(),
        "may not stand inside an apply or a sweep"
    );
    ensure!(
        !stage.outputs().is_empty(),
        "needs at least 1 result or `outs` field, but got 0"
    );
    ensure!(
        stage.results().is_empty() || !stage.writes_fields(),
        "has either results or `outs` fields, not both"
    );
    let (expected, found) = (stage.inputs().len() + extra, stage.body().arguments().len());
    ensure!(
        expected == found,
        "needs a body with {expected} arguments, but got {found}"
    );
    for (number, (parameter, input)) in stage.bindings().into_iter().enumerate() {
        ensure!(
            parameter.ty() == input.ty(),
            "needs argument {number} to have its operand's type {}, but got {}",
            input.ty(),
            parameter.ty()
        );
    }
    let bounds = stated_bounds(*stage, stage.axes())?;
    ensure!(
        bounds.is_some() || !stage.writes_fields(),
        "with `outs` needs bounds: `to <[...], [...]>`"
    );
    Ok(())
}

pub fn apply(op: Op) -> Verdict {
    let apply = Stage::from(op);
    stage(apply, 0)?;
    let outputs = apply.outputs().into_iter().map(Value::grid).collect_vec();
    ensure!(
        outputs.iter().map(|grid| grid.axes).all_equal(),
        "needs all its outputs to have the same axes"
    );
    ensure!(
        outputs.iter().all(|grid| grid.data.is_empty()),
        "gives one number at a point, so its outputs have no data dimensions"
    );
    let bounds = apply.bounds();
    for grid in &outputs {
        match bounds.filter(|_| grid.is_field) {
            Some(range) => fits(range, grid, "writes")?,
            None => ensure!(
                grid.bounds == outputs[0].bounds && grid.bounds.is_none_or(|b| Some(b) == bounds),
                "needs the bounds of all its output types to be equal"
            ),
        }
    }
    let last = op.body().ops().pop();
    ensure!(
        last.is_some_and(|last| last.is(stencil::RETURN)),
        "needs its body to end in `stencil.return`"
    );
    Ok(())
}

pub fn stencil_return(op: Op) -> Verdict {
    let apply = Apply::of(op.block().parent()).ok_or("must end an apply")?;
    if let Some(unroll) = op.coordinates("unroll") {
        let rank = apply.axes().rank();
        ensure!(
            unroll.len() == rank && unroll.iter().all(|&factor| factor > 0),
            "needs {rank} positive unroll factors, but got {unroll:?}"
        );
    }
    let lanes = Bounds::new([0; 3], apply.tile()).volume() as usize;
    let (outputs, values) = (apply.outputs(), op.operands());
    let expected = outputs.len().saturating_mul(lanes);
    ensure!(
        values.len() == expected,
        "needs {expected} operands to match the results of its apply, but got {}",
        values.len()
    );
    for (index, value) in values.into_iter().enumerate() {
        let found = value.ty().result_element().unwrap_or(value.ty());
        let element = outputs[index / lanes].grid().element;
        ensure!(
            found == element,
            "needs operand types to match the element types of its apply's results, \
             but got {found} at index {index}, not {element}"
        );
    }
    Ok(())
}

pub fn sweep(op: Op) -> Verdict {
    let sweep = Sweep::of(op).ok_or("is no sweep")?;
    let count = sweep.outputs().len();
    stage(*sweep, count)?;
    let axis = dimension(op, Axes::ALL)?;
    let seeded = sweep.seeded();
    ensure!(
        seeded.len() == op.segment(2).len()
            && seeded.is_sorted_by(|a, b| a < b)
            && seeded
                .iter()
                .all(|number| (0..op.results().len() as i64).contains(number)),
        "needs `seeded` to list, in order, the result that each init starts"
    );
    let across: Axes = (0..3).filter(|&other| other != axis).collect();
    for (number, state) in sweep.states().into_iter().enumerate() {
        let grid = state.output.grid();
        ensure!(
            grid.axes.includes(across),
            "needs state {number} to vary along {across}, or else columns would share it"
        );
        if let Some(init) = state.init {
            same_kind(&init.grid(), &grid, "an init and its result")?;
        }
        if grid.is_field {
            sized(&grid)?;
        }
        let expected = grid.into_field().ty();
        ensure!(
            state.parameter.ty() == expected,
            "needs state {number} to have the type {expected}"
        );
    }
    let stray = |op: &Op| Levels::of(*op).is_none() && !op.is_pure();
    match op.body().ops().into_iter().find(stray) {
        Some(op) => Err(format!(
            "needs `{}` to stand inside `stencil.levels`",
            op.name()
        )),
        None => Ok(()),
    }
}

pub fn levels(op: Op) -> Verdict {
    ensure!(op.region_count() > 0, "needs at least one phase");
    coordinate(op, "lower")?;
    coordinate(op, "upper")
}

/// A read of another column's state must not race with a write in its own phase.
pub fn no_race(op: Op, read: &Reference, sweep: Sweep) -> Verdict {
    let axis = sweep.axis();
    let phases = op
        .ancestors()
        .filter_map(Levels::of)
        .flat_map(Levels::phases);
    let phase = phases.filter(|&phase| op.ancestor_in(phase).is_some());
    let writes = read
        .grid
        .users()
        .into_iter()
        .filter(|user| user.results().is_empty());
    for (phase, write) in iproduct!(phase.collect_vec(), writes) {
        let here = Bounds::new([0; 3], [1; 3]);
        let level = Reference::of(write).and_then(|write| write.offset());
        let apart = level.is_some_and(|offset| {
            read.is_relative(axis) && !read.footprint(here).range(axis).contains(&offset[axis])
        });
        ensure!(
            apart || write.ancestor_in(phase).is_none(),
            "reads another column at a level that this phase writes; move one to another phase"
        );
    }
    Ok(())
}

pub fn reduce(op: Op) -> Verdict {
    let ty = op.operand(0).ty();
    let arguments = op.body().arguments();
    ensure!(
        arguments.len() == 2,
        "needs a body with 2 entry arguments, but got {}",
        arguments.len()
    );
    for argument in arguments {
        ensure!(
            argument.ty() == ty,
            "needs its body's entry arguments to have the operand type {ty}, but got {}",
            argument.ty()
        );
    }
    Ok(())
}

pub fn reduce_yield(op: Op) -> Verdict {
    let (found, expected) = (op.operand(0).ty(), op.block().parent().operand(0).ty());
    ensure!(
        found == expected,
        "needs the yield type to match the reduce's operand type, but got {found} and {expected}"
    );
    Ok(())
}
