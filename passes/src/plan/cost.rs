//! The work and the bytes of a stage that exists.

use halocline_dialects::{
    diagnostic::Result,
    geometry::{Bounds, Region},
    ir::{Function, Value},
    stencil::{Apply, Stage},
};
use indexmap::IndexMap;

use super::{
    model::{Sketch, Steps, launch_seconds},
    rows,
    tiling::{Lanes, Tiling},
};
use crate::{
    analysis::touches,
    flow::{BodyFlow, Shares, Work, element_bytes},
    pipeline::Machine,
};

/// What a stage on `bounds` does for each point, with all that its schedule lets neighbours share.
pub fn work_per_point(stage: Stage, bounds: Bounds) -> Result<Work> {
    let Some(apply) = Apply::of(*stage) else {
        let (shares, ops) = (Shares::of(stage, bounds), stage.descendants());
        return Ok(ops.into_iter().map(|op| shares.work(op)).sum());
    };
    let tiling = Tiling::of(apply)?;
    let lanes = Lanes::of(apply, tiling.tile);
    let body = BodyFlow::of(apply, bounds, &lanes.values());
    let steps = Steps::of(&body.flow, &lanes.instances(&body), tiling, bounds);
    let stores = Work::ACCESS * apply.outputs().len() as f64;
    Ok(steps.work * (steps.repeats / tiling.tile.iter().product::<i64>() as f64) + stores)
}

/// The seconds that the scheduled applies of a function take. Nothing is said of one with a sweep.
pub fn seconds(machine: Machine, function: Function) -> Option<f64> {
    let kernel = |stage: Stage| {
        let (apply, bounds) = (Apply::of(*stage)?, stage.bounds()?);
        let estimate = sketch(apply, bounds).estimate(machine, Tiling::of(apply).ok()?);
        Some(launch_seconds(machine) + estimate.seconds)
    };
    Stage::all_in(*function).into_iter().map(kernel).sum()
}

/// The model's view of an apply.
pub(crate) fn sketch(apply: Apply, bounds: Bounds) -> Sketch {
    let lanes = Lanes::of(apply, apply.tile());
    let body = BodyFlow::of(apply, bounds, &lanes.values());
    let [read, written] = traffic(*apply, bounds);
    Sketch {
        roots: lanes.instances(&body),
        flow: body.flow,
        bounds,
        alignment: rows::alignment(**apply),
        read,
        written,
    }
}

/// The bytes that a stage reads, and those that it writes.
fn traffic(stage: Stage, bounds: Bounds) -> [f64; 2] {
    let mut moved = IndexMap::<(Value, bool), Vec<Bounds>>::new();
    for touch in touches(stage, bounds) {
        let key = (touch.reference.grid, touch.reference.written.is_some());
        moved
            .entry(key)
            .or_default()
            .extend(touch.footprint().hull());
    }
    for output in Apply::of(*stage)
        .into_iter()
        .flat_map(|apply| apply.outputs())
    {
        moved.insert((output, true), vec![bounds]);
    }
    let mut bytes = [0.0; 2];
    for ((grid, is_written), boxes) in moved {
        let points = Region::from_iter(boxes).volume() as f64;
        bytes[usize::from(is_written)] += points * element_bytes(grid) as f64;
    }
    bytes
}
