//! The graph of stages, and the kernels that compute each.

use std::collections::{HashMap, HashSet};

use halocline_dialects::{
    ir::{Module, Value},
    schedule::{KEEP, KERNEL, Keep},
    stencil,
    stencil::{Store, Sweep},
};
use halocline_passes::{
    analysis::{Memory, consumers},
    autoschedule::pin::names,
};
use itertools::{Itertools, chain};
use serde::Serialize;

#[derive(Serialize)]
pub struct Stage {
    pub name: String,
    pub kind: &'static str,
    pub line: Option<usize>,
    pub keep: &'static str,
    pub why: Option<String>,
    /// The kernel that writes the stage to memory, if any does.
    pub kernel: Option<String>,
    /// All kernels that compute the stage.
    pub computed_in: Vec<String>,
    pub reads_stages: Vec<String>,
    pub reads_fields: Vec<String>,
    pub writes_fields: Vec<String>,
}

impl Stage {
    /// Whether the stage's readers load it from memory.
    pub fn is_in_memory(&self) -> bool {
        self.keep == Keep::Memory.name()
    }
}

/// The stages of a module that the fusion planner has annotated, each with the reason for its
/// `keep`.
pub fn planned(module: &Module, reasons: &[(String, String)]) -> Vec<Stage> {
    let ops = stencil::Stage::all_in(module.root());
    let mut stages = graph(&ops);
    let reasons = reasons.iter().cloned().into_group_map();
    let mut of_readers = HashMap::<String, Vec<String>>::new();
    for (stage, op) in stages.iter_mut().zip(ops).rev() {
        stage.keep = op.schedule().get(KEEP).unwrap_or(Keep::Memory).name();
        stage.why = reasons
            .get(&stage.name)
            .map(|all| all.iter().unique().join("; "));
        stage.kernel = op.schedule().get(KERNEL).map(str::to_owned);
        let readers = of_readers
            .remove(&stage.name)
            .filter(|_| !stage.is_in_memory());
        let readers = readers.into_iter().flatten().rev();
        stage.computed_in = chain(stage.kernel.clone(), readers).unique().collect();
        for input in &stage.reads_stages {
            of_readers
                .entry(input.clone())
                .or_default()
                .extend(stage.computed_in.clone());
        }
    }
    stages
}

/// The stages of a bufferised module that has no fusion plan, so that each is its own kernel.
pub fn unplanned(bufferized: &Module) -> Vec<Stage> {
    graph(&stencil::Stage::all_in(bufferized.root()))
}

/// The name of a field, if it is an argument of the program.
pub fn argument_name(field: Value) -> Option<String> {
    let memory = Memory::of(field);
    let is_argument = memory.roots().iter().any(|root| root.producer().is_none());
    is_argument.then(|| memory.name())
}

/// The fields that a stage writes, directly or through a `stencil.store` of its results.
fn written(stage: stencil::Stage<'_>) -> Vec<Value<'_>> {
    let stores = consumers(stage)
        .into_iter()
        .filter_map(|each| Store::of(each.user));
    chain(stage.destinations(), stores.map(Store::field)).collect()
}

/// Traces a stage's operands back, through loads, buffers and combines, to fields and to the
/// results of other stages.
fn sources(stage: stencil::Stage<'_>) -> Vec<Value<'_>> {
    let inits = Sweep::of(*stage)
        .into_iter()
        .flat_map(Sweep::states)
        .filter_map(|state| state.init);
    let mut pending = chain(stage.inputs(), inits).collect_vec();
    pending.retain(|value| value.ty().as_grid().is_some());
    pending.reverse();
    let (mut seen, mut found) = (HashSet::new(), Vec::new());
    while let Some(value) = pending.pop() {
        match value.producer().filter(|_| value.ty().is_temp()) {
            _ if !seen.insert(value) => {}
            Some(op) if stencil::Stage::of(op).is_none() => pending.extend(op.operands()),
            _ => found.push(value),
        }
    }
    found
}

fn graph(ops: &[stencil::Stage]) -> Vec<Stage> {
    let names = names(ops);
    let name_of: HashMap<_, _> = ops.iter().map(|op| **op).zip(&names).collect();
    // Stages that communicate through a field rather than a temp are linked by that field's
    // allocation.
    let mut writers = HashMap::<Value, Vec<&String>>::new();
    let mut stages = Vec::new();
    for (&op, name) in ops.iter().zip(&names) {
        let (temps, fields): (Vec<Value>, _) =
            sources(op).into_iter().partition(|v| v.ty().is_temp());
        let producers = temps
            .iter()
            .filter_map(|temp| name_of.get(&temp.producer()?));
        let earlier = fields
            .iter()
            .filter_map(|&field| writers.get(&Memory::of(field).base));
        let reads_stages = chain(producers, earlier.flatten())
            .unique()
            .map(|&name| name.clone())
            .collect();
        let outputs = written(op);
        for &field in outputs
            .iter()
            .filter(|&&field| op.writes_fields() || argument_name(field).is_none())
        {
            writers
                .entry(Memory::of(field).base)
                .or_default()
                .push(name);
        }
        let named = |fields: Vec<Value>| {
            fields
                .into_iter()
                .filter_map(argument_name)
                .unique()
                .collect_vec()
        };
        stages.push(Stage {
            name: name.clone(),
            kind: Sweep::of(*op).map_or("apply", |_| "sweep"),
            line: op.location().place().map(|place| place.line),
            keep: Keep::Memory.name(),
            why: None,
            kernel: Some(name.clone()),
            computed_in: vec![name.clone()],
            reads_stages,
            reads_fields: named(fields),
            writes_fields: named(outputs).into_iter().sorted().collect(),
        });
    }
    stages
}
