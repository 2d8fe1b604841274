//! What each kernel moves and computes.

use std::collections::HashMap;

use halocline_dialects::{
    diagnostic::Result,
    geometry::{Bounds, Point, Region},
    ir::{Attribute, Module, Op, Value},
    stencil::{self, Apply, Sweep},
};
use halocline_passes::{
    analysis::{Memory, exposed, touches, written},
    plan::{
        self,
        keep::NAME,
        keys::{Key, Pins, Scope, Setting, pins_of},
        pin::names,
    },
};
use indexmap::IndexMap;
use itertools::{Itertools, chain, iproduct};
use serde::Serialize;

use super::stages::{Stage, argument_name};

#[derive(Serialize)]
pub struct Kernel {
    pub name: String,
    pub stages: Vec<String>,
    /// The size of the box on which it runs.
    pub points: Point,
    /// How often time loops run it.
    pub runs: u64,
    pub schedule: Pins,
    pub reads: Vec<Transfer>,
    pub writes: Vec<Transfer>,
    pub per_point: Cost,
}

/// The elements of one field that a run of a kernel reads or writes, each counted once.
#[derive(Serialize)]
pub struct Transfer {
    pub name: String,
    pub temporary: bool,
    pub bytes: u64,
}

#[derive(Serialize)]
pub struct Cost {
    pub bytes: f64,
    pub additions: f64,
    pub multiplications: f64,
    pub divisions: f64,
    pub others: f64,
}

impl Cost {
    /// That of all runs of all kernels, shared among `points`.
    pub fn of_all(kernels: &[Kernel], points: f64) -> Self {
        let share = |kernel: &Kernel| {
            Bounds::new([0; 3], kernel.points).volume() as f64 / points * kernel.runs as f64
        };
        let sum = |part: fn(&Self) -> f64| {
            kernels.iter().fold(0.0, |sum, kernel| {
                sum + part(&kernel.per_point) * share(kernel)
            })
        };
        Self {
            bytes: sum(|cost| cost.bytes),
            additions: sum(|cost| cost.additions),
            multiplications: sum(|cost| cost.multiplications),
            divisions: sum(|cost| cost.divisions),
            others: sum(|cost| cost.others),
        }
    }
}

impl Kernel {
    /// Whether it reads a field or a temporary that `other` writes.
    pub fn reads_from(&self, other: &Self) -> bool {
        iproduct!(&self.reads, &other.writes)
            .any(|(a, b)| (&a.name, a.temporary) == (&b.name, b.temporary))
    }

    /// The bytes of all its runs.
    pub fn bytes(&self) -> u64 {
        let transfers = chain(&self.reads, &self.writes).map(|each| each.bytes);
        transfers
            .fold(0, u64::saturating_add)
            .saturating_mul(self.runs)
    }
}

/// A distinct name for each allocation.
#[derive(Default)]
struct Temporaries<'a> {
    names: HashMap<Value<'a>, String>,
    counts: HashMap<String, usize>,
    copied_to: HashMap<Value<'a>, String>,
}

impl<'a> Temporaries<'a> {
    /// That of the variable that it holds, or else of the field that it is copied to, or else of the
    /// first kernel that uses it.
    fn name(&mut self, field: Value<'a>, kernel: &str) -> String {
        let base = Memory::of(field).base;
        let fresh = || {
            let stem = (base.location().name())
                .or_else(|| self.copied_to.get(&base).cloned())
                .unwrap_or(kernel.to_owned());
            let count = self.counts.entry(stem.clone()).or_default();
            *count += 1;
            if *count == 1 {
                stem
            } else {
                format!("{stem}#{count}")
            }
        };
        self.names.entry(base).or_insert_with(fresh).clone()
    }
}

/// The memory that a stage reads and the argument that it writes, if bufferisation added it as a copy.
/// Fusion names every other stage of a plan after its kernel.
fn copy(stage: stencil::Stage<'_>) -> Option<(Value<'_>, String)> {
    match (
        stage.attribute(NAME),
        &*stage.inputs(),
        &*stage.destinations(),
    ) {
        (None, &[from], &[to]) => Some((Memory::of(from).base, argument_name(to)?)),
        _ => None,
    }
}

/// The kernels of a bufferised module, in the order in which they run.
pub fn all(module: &Module, stages: &[Stage], planned: bool) -> Result<Vec<Kernel>> {
    let ops = stencil::Stage::all_in(module.root());
    let members = stages.iter().flat_map(|stage| {
        stage
            .computed_in
            .iter()
            .map(|kernel| (kernel, stage.name.clone()))
    });
    let members = members.into_group_map();
    let (mut temporaries, mut kernels) = (Temporaries::default(), Vec::new());
    if planned {
        temporaries.copied_to = ops.iter().copied().filter_map(copy).collect();
    }
    for (&op, own_name) in ops.iter().zip(names(&ops)) {
        let Some(bounds) = op.bounds() else { continue };
        let name = match op.attribute(NAME).and_then(Attribute::as_string) {
            _ if !planned => own_name,
            Some(name) => name.to_owned(),
            None => format!("copy to {}", copy(op).map_or(own_name, |(_, field)| field)),
        };
        let resident = stencil::Sweep::of(*op).map(|sweep| plan::resident_fields(sweep, bounds));
        let resident = resident.transpose()?.unwrap_or_default();
        let [reads, writes] = footprints(op, bounds).map(|moved| {
            let moved = moved
                .into_iter()
                .filter(|(field, _)| resident.iter().all(|own| own.0 != *field));
            let transfer = |(field, points)| {
                let own = argument_name(field);
                Transfer {
                    temporary: own.is_none(),
                    name: own.unwrap_or_else(|| temporaries.name(field, &name)),
                    bytes: bytes(field, &points),
                }
            };
            merged(moved.map(transfer))
        });
        let moved: f64 = chain(&reads, &writes).map(|each| each.bytes as f64).sum();
        let work = plan::work_per_point(op, bounds)?;
        kernels.push(Kernel {
            stages: members.get(&name).cloned().unwrap_or_default(),
            name,
            points: bounds.size(),
            runs: op
                .ancestors()
                .filter_map(turns)
                .fold(1, u64::saturating_mul),
            schedule: schedule(op),
            reads,
            writes,
            per_point: Cost {
                bytes: moved / bounds.volume().max(1) as f64,
                additions: work.additions,
                multiplications: work.multiplications,
                divisions: work.divisions,
                others: work.others,
            },
        });
    }
    Ok(kernels)
}

/// The points of each field that a stage reads, and those that it writes.
fn footprints(stage: stencil::Stage<'_>, bounds: Bounds) -> [IndexMap<Value<'_>, Region>; 2] {
    let (inputs, touches) = (stage.inputs(), touches(stage, bounds));
    let [mut reads, mut writes] = [(); 2].map(|()| IndexMap::<Value, Region>::new());
    for touch in &touches {
        if let Some(&field) = inputs.get(touch.reference.grid.position()) {
            reads
                .entry(field)
                .or_default()
                .extend(touch.footprint().boxes());
        }
    }
    match Sweep::of(*stage) {
        None => writes.extend(
            stage
                .destinations()
                .into_iter()
                .map(|field| (field, bounds.into())),
        ),
        Some(sweep) => {
            for state in sweep.states() {
                let seen = exposed(sweep, &touches, state.parameter, None);
                reads.entry(state.output).or_default().extend(seen.boxes());
                writes.insert(state.output, written(&touches, state.parameter));
            }
        }
    }
    [reads, writes]
}

fn bytes(field: Value, points: &Region) -> u64 {
    let grid = field.grid();
    let element = grid.element.as_scalar().map_or(0, |scalar| scalar.bytes());
    let factors = chain(grid.data, [points.volume(), element as i64]);
    factors.fold(1, |product, factor| product.saturating_mul(factor as u64))
}

/// One transfer for all components of a field, and none for nothing.
fn merged(transfers: impl Iterator<Item = Transfer>) -> Vec<Transfer> {
    let mut sums = IndexMap::<_, u64>::new();
    for each in transfers.filter(|each| each.bytes > 0) {
        let sum = sums.entry((each.name, each.temporary)).or_default();
        *sum = sum.saturating_add(each.bytes);
    }
    let transfer = |((name, temporary), bytes)| Transfer {
        name,
        temporary,
        bytes,
    };
    sums.into_iter().map(transfer).collect()
}

/// The turns of a time loop.
fn turns(op: Op) -> Option<u64> {
    let constant = |operand| {
        op.is("scf.for")
            .then(|| op.operand(operand).constant()?.as_integer())?
    };
    let (span, step) = (constant(1)?.saturating_sub(constant(0)?), constant(2)?);
    Some((span.max(0) as u64).div_ceil(step.max(1) as u64))
}

fn schedule(stage: stencil::Stage) -> Pins {
    let mut pins = pins_of(*stage);
    pins.retain(|name, _| Key::named(name).is_some_and(|key| key.scope != Scope::Stage));
    // Unrolling takes the attribute away once it has obeyed it.
    if let Some(apply) = Apply::of(*stage) {
        pins.entry("tile".to_owned())
            .or_insert(Setting::Numbers(apply.tile().into()));
    }
    pins
}
