//! The work and the bytes of a stage that exists.

use halocline_dialects::{
    diagnostic::Result,
    geometry::{Bounds, Region},
    ir::Value,
    stencil::{Apply, Stage},
};
use indexmap::IndexMap;

use super::{
    model::{Sketch, Steps},
    tiling::{Lanes, Tiling},
};
use crate::{
    analysis::touches,
    flow::{BodyFlow, Shares, Work},
};

/// What a kernel does for each of its points, with all that its schedule lets neighbours share.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    /// Its operations.
    pub work: Work,
    /// The bytes that it reads, each once.
    pub bytes_read: f64,
    /// The bytes that it writes.
    pub bytes_written: f64,
}

impl Cost {
    /// The cost of a stage that runs on `bounds`.
    pub fn of(stage: Stage, bounds: Bounds) -> Result<Self> {
        let work = match Apply::of(*stage) {
            Some(apply) => {
                let tiling = Tiling::of(apply)?;
                let lanes = Lanes::of(apply, tiling.tile);
                let body = BodyFlow::of(apply, bounds, &lanes.values());
                let steps = Steps::of(&body.flow, &lanes.instances(&body), tiling, bounds);
                let stores = Work::ACCESS * apply.outputs().len() as f64;
                steps.work * (1.0 / tiling.tile.iter().product::<i64>() as f64) + stores
            }
            None => {
                let shares = Shares::of(stage, bounds);
                stage
                    .descendants()
                    .into_iter()
                    .map(|op| shares.work(op))
                    .sum()
            }
        };
        let [bytes_read, bytes_written] =
            traffic(stage, bounds).map(|bytes| bytes / bounds.volume().max(1) as f64);
        Ok(Self {
            work,
            bytes_read,
            bytes_written,
        })
    }
}

/// The model's view of an apply that is not unrolled.
pub(crate) fn sketch(apply: Apply, bounds: Bounds) -> Sketch {
    let lanes = Lanes::of(apply, [1; 3]);
    let body = BodyFlow::of(apply, bounds, &lanes.values());
    let [read, written] = traffic(*apply, bounds);
    Sketch {
        roots: lanes.instances(&body),
        flow: body.flow,
        bounds,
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
        let element = grid
            .grid()
            .element
            .as_scalar()
            .map_or(8, |scalar| scalar.bytes());
        let points = Region::from_iter(boxes).volume() as f64;
        bytes[usize::from(is_written)] += points * element as f64;
    }
    bytes
}
