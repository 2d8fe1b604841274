//! Gives every stage a name of its own, and puts the pins of a schedule on the stages.
//!
//! ```text
//! module {stencil.schedule = [{stage = "lap.2", keep = "memory"}]}
//! apply {stencil.name = "lap"}; apply {stencil.name = "lap"}
//!   ⇒   apply {stencil.name = "lap"}; apply {stencil.name = "lap.2", stencil.keep = "memory"}
//! ```
//!
//! The planner and the scheduler fill in only what is missing, so that is all that a pin needs.

use std::collections::{HashMap, HashSet};

use halocline_core::diagnostic::{Diagnostic, Place, Result};
use halocline_dialects::{
    ir::{Attribute, Module, Op, Rewriter, Use, Value},
    stencil::{Apply, Reference, Stage, Store, Sweep, is_stage_or_boundary},
};
use itertools::{Itertools, chain};

use super::{
    keep::{KEEP, KERNEL, Keep, NAME},
    keys::{KEYS, Key, Pins, Scope, is_in_names},
};
use crate::{
    analysis::Memory,
    manager::{Observer, Options, Pass, Pipeline, Registry},
    transform::{keep_in_memory, splice::inlinable},
};

pub(crate) const PASS: Pass = Pass::new(
    "stencil-pin-stages",
    "Gives every stage a name of its own, and the pins that the module's schedule has for it",
    run,
)
.with_options(&[(
    "early",
    "leave the pins of stages that do not exist yet to a later run",
)]);

/// On a module: the pins that have yet to be put on its stages.
const SCHEDULE: &str = "stencil.schedule";

/// Leaves pins in a module for the pass to apply. Each comes after the name of its stage and
/// after where it was written, for messages.
pub(crate) fn attach(module: &mut Module, schedule: &[(&str, &str, &Pins)]) -> Result<()> {
    module.edit(|root, rewriter| {
        let context = root.context();
        let entries = schedule.iter().map(|&(stage, origin, pins)| {
            let about = [("stage", stage), ("origin", origin)];
            let about = about.map(|(name, text)| (name, context.string(text)));
            let pins = pins
                .iter()
                .map(|(key, setting)| (key.as_str(), setting.attribute(context)));
            context.dictionary(&chain(about, pins).collect_vec())
        });
        let list = (!schedule.is_empty()).then(|| context.list(&entries.collect_vec()));
        rewriter.set_attribute(root, SCHEDULE, list);
        Ok(())
    })
}

/// Whether any decision about a stage has been taken.
pub fn is_pinned(stage: Op) -> bool {
    KEYS.iter()
        .any(|key| stage.attribute(key.attribute).is_some())
}

/// Whether the pins of a stage call for a kernel that stores it.
pub(crate) fn has_own_kernel(stage: Op) -> bool {
    let keep = Keep::of(stage).ok().flatten();
    is_pinned(stage) && keep.is_none_or(|keep| keep == Keep::Memory)
}

/// Whether the schedule of the module around `op` pins a stage of this name that does not exist yet.
pub(crate) fn is_awaited(op: Op, name: &str) -> bool {
    let schedule = op.ancestors().find_map(|outer| outer.attribute(SCHEDULE));
    let entries = schedule.and_then(Attribute::as_list).unwrap_or_default();
    (entries.into_iter())
        .any(|entry| entry.entry("stage").and_then(Attribute::as_string) == Some(name))
}

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let is_early = options.flag("early")?;
    module.edit(|root, rewriter| {
        let mut stages = Vec::new();
        for function in root.body().ops() {
            // A boundary becomes a stage, so it has a name and may have pins.
            let mut own = Stage::skeleton(function);
            own.retain(|&op| is_stage_or_boundary(op));
            stages.extend(op_names(&own).into_iter().zip(own));
        }
        for (name, stage) in &stages {
            rewriter.set_attribute(*stage, NAME, root.context().string(name));
        }
        let schedule = root.attribute(SCHEDULE).and_then(Attribute::as_list);
        let (mut origins, mut later) = (HashMap::new(), Vec::new());
        for entry in schedule.unwrap_or_default() {
            let text = |name| entry.entry(name).and_then(Attribute::as_string);
            let (name, origin) = (text("stage").unwrap_or_default(), text("origin"));
            if is_early && stages.iter().all(|(own, _)| own != name) {
                later.push(entry);
                continue;
            }
            origins.insert(name, origin);
            apply(rewriter, entry, name, &stages).map_err(|error| blame(error, origin))?;
        }
        let later = (!later.is_empty()).then(|| root.context().list(&later));
        rewriter.set_attribute(root, SCHEDULE, later);
        stages.iter().try_for_each(|(name, stage)| {
            let origin = origins.get(name.as_str()).copied().flatten();
            Stage::of(*stage)
                .map_or(Ok(()), |stage| complete_pins(rewriter, stage, name))
                .map_err(|error| blame(error, origin))
        })
    })
}

fn blame(error: Diagnostic, origin: Option<&str>) -> Diagnostic {
    match origin {
        Some(origin) => error.note(format!("it is pinned at {origin}")),
        None => error,
    }
}

/// A distinct name for each stage: `lap`, `lap.2` and so on. Names that are stated come first.
pub fn names(stages: &[Stage]) -> Vec<String> {
    op_names(&stages.iter().map(|stage| **stage).collect_vec())
}

fn op_names(stages: &[Op]) -> Vec<String> {
    let stated = |stage: &Op| Some(stage.attribute(NAME)?.as_string()?.to_owned());
    let mut taken = HashSet::new();
    let firsts = stages
        .iter()
        .map(|stage| stated(stage).filter(|name| taken.insert(name.clone())))
        .collect_vec();
    let mut counts = HashMap::new();
    let mut fresh = |stem: String| loop {
        let count = counts.entry(stem.clone()).or_insert(0);
        *count += 1;
        let name = match *count {
            1 => stem.clone(),
            count => format!("{stem}.{count}"),
        };
        if taken.insert(name.clone()) {
            return name;
        }
    };
    let name = |(stage, first): (&Op, Option<String>)| {
        first.unwrap_or_else(|| fresh(stated(stage).unwrap_or_else(|| describe(*stage))))
    };
    stages.iter().zip(firsts).map(name).collect()
}

/// A name for a stage that states none.
fn describe(stage: Op) -> String {
    let stores = op_consumers(stage).into_iter();
    let stored = stores.filter_map(|each| Some(Store::of(each.user)?.field()));
    let destinations = Stage::of(stage).into_iter().flat_map(Stage::destinations);
    let fields = chain(destinations, stored).map(Memory::of);
    let arguments = fields.filter(|field| field.roots().iter().all(|r| r.producer().is_none()));
    let line = |place: Place| format!("line{}", place.line);
    let name = (arguments.map(|field| field.name()).min())
        .or_else(|| stage.location().name())
        .or_else(|| stage.location().place().map(line));
    name.map_or("stage".to_owned(), |name| {
        name.replace(|character| !is_in_names(character), "_")
    })
}

/// The uses of a stage's results, through any combines and buffers.
pub fn consumers(stage: Stage<'_>) -> Vec<Use<'_>> {
    op_consumers(*stage)
}

fn op_consumers(op: Op<'_>) -> Vec<Use<'_>> {
    let (mut pending, mut seen, mut found) = (vec![op], HashSet::new(), Vec::new());
    while let Some(op) = pending.pop() {
        for each in op.results().into_iter().flat_map(Value::uses) {
            if !each.user.is("stencil.combine") && !each.user.is("stencil.buffer") {
                found.push(each);
            } else if seen.insert(each.user) {
                pending.push(each.user);
            }
        }
    }
    found
}

fn apply<'a>(
    rewriter: &Rewriter<'a>,
    entry: Attribute<'a>,
    name: &str,
    stages: &[(String, Op<'a>)],
) -> Result<()> {
    let Some(&(_, stage)) = stages.iter().find(|(own, _)| own == name) else {
        let error = Diagnostic::new(format!("the program has no stage `{name}`"));
        let known = stages.iter().map(|(own, _)| own);
        return Err(
            match known.min_by_key(|own| strsim::osa_distance(own, name)) {
                Some(nearest) => error.note(format!(
                    "the nearest is `{nearest}`; `halocline explain` lists them all"
                )),
                None => error,
            },
        );
    };
    for key in KEYS {
        if let Some(value) = entry.entry(key.name()) {
            check_scope(key, stage, name)?;
            rewriter.set_attribute(stage, key.attribute, value);
        }
    }
    Ok(())
}

/// Refuses a key that means nothing for this kind of stage.
pub fn check_scope(key: &Key, stage: Op, name: &str) -> Result<()> {
    let kind = match (key.scope, Sweep::of(stage)) {
        (Scope::ParallelKernel, Some(_)) => "a sweep, which",
        (Scope::SweepKernel, None) => "no sweep, so it",
        _ => return Ok(()),
    };
    Err(stage.error(format!("`{name}` is {kind} takes no `{}`", key.name())))
}

/// Refuses pins that cannot be obeyed, and adds what follows from them.
fn complete_pins<'a>(rewriter: &Rewriter<'a>, stage: Stage<'a>, name: &str) -> Result<()> {
    let keep = Keep::of(*stage)?;
    if keep == Some(Keep::Recompute) {
        check_recomputable(stage, name)?;
    }
    let shapes_kernel =
        |key: &&Key| key.scope != Scope::Stage && stage.attribute(key.attribute).is_some();
    let Some(key) = KEYS.iter().find(shapes_kernel) else {
        return Ok(());
    };
    let is_stored = |each: &Use| !is_stage_or_boundary(each.user);
    if Apply::of(*stage).is_none()
        || stage.writes_fields()
        || consumers(stage).iter().any(is_stored)
    {
        return Ok(());
    }
    // Inside its readers it would have no kernel for the key to shape.
    if keep.is_some_and(|keep| keep != Keep::Memory) {
        let message = format!(
            "`{name}` is computed by its readers, so it takes no `{}`",
            key.name()
        );
        return Err(stage
            .error(message)
            .note("pin that on a reader, or keep this in memory"));
    }
    if keep.is_none() {
        rewriter.set_attribute(*stage, KEEP, stage.context().string(Keep::Memory.name()));
    }
    Ok(())
}

fn check_recomputable(stage: Stage, name: &str) -> Result<()> {
    let refuse = |why: &str| stage.error(format!("`{name}` cannot be recomputed, since {why}"));
    if Sweep::of(*stage).is_some() {
        return Err(refuse("it is a sweep"));
    }
    for Use { user, operand } in consumers(stage) {
        let Some(reader) = Stage::of(user) else {
            continue;
        };
        let by = |error: Diagnostic, op: Op| error.note_at(op.location().place(), "that is here");
        if operand >= reader.inputs().len() {
            return Err(by(refuse("a sweep goes on to assign it"), user));
        }
        for op in reader.body().argument(operand).users() {
            let Some(read) = Reference::of(op) else {
                continue;
            };
            if read.offset().is_none() {
                return Err(by(refuse("it is read at a fixed or computed position"), op));
            }
            if inlinable(user.operand(operand), &read).is_none() {
                return Err(by(refuse("it is read through a buffer or a combine"), op));
            }
        }
    }
    Ok(())
}

/// Makes the pins of a module count under a user's pipeline, which may lack this pass or the
/// planner.
pub(crate) fn prepare_for(
    pipeline: &Pipeline,
    module: &mut Module,
    observer: &mut Observer,
) -> Result<()> {
    let stages = Stage::skeleton(module.root());
    let has_pins = module.root().attribute(SCHEDULE).is_some()
        || stages
            .iter()
            .any(|&op| is_stage_or_boundary(op) && is_pinned(op));
    let plans = pipeline.has("stencil-plan-fusion") && pipeline.has("stencil-fusion");
    if !has_pins || plans && pipeline.has("stencil-pin-stages") {
        return Ok(());
    }
    let pin = Registry::default().pipeline("stencil-lower-boundaries, stencil-pin-stages")?;
    pin.run(module, observer)?;
    if plans {
        return Ok(());
    }
    let inlines = pipeline.has("stencil-inlining") || pipeline.has("stencil-fusion");
    module.edit(|root, rewriter| {
        let mut kernels = HashSet::new();
        for stage in Stage::all_in(root) {
            let kernel = stage.attribute(KERNEL).and_then(Attribute::as_string);
            let is_shared = Apply::of(*stage)
                .and(kernel)
                .is_some_and(|k| !kernels.insert(k));
            let is_read = || consumers(stage).iter().any(|u| Stage::of(u.user).is_some());
            let missing = match Keep::of(*stage)? {
                keep if is_shared || keep == Some(Keep::Chip) => {
                    match pipeline.has("stencil-plan-fusion") {
                        true => "stencil-fusion",
                        false => "stencil-plan-fusion",
                    }
                }
                Some(Keep::Recompute) if is_read() && !inlines => "stencil-inlining",
                Some(Keep::Memory) => {
                    buffer_reads(rewriter, stage);
                    continue;
                }
                _ => continue,
            };
            let name = &names(&[stage])[0];
            return Err(stage.error(format!(
                "the pins of `{name}` need `{missing}`, which the pipeline lacks"
            )));
        }
        Ok(())
    })
}

/// Keeps inlining from going through an apply.
fn buffer_reads<'a>(rewriter: &Rewriter<'a>, stage: Stage<'a>) {
    let is_read = |temp: &Value| {
        temp.users()
            .into_iter()
            .any(|op| Stage::of(op).is_some() || op.is("stencil.combine"))
    };
    for temp in Apply::of(*stage)
        .into_iter()
        .flat_map(|apply| apply.results())
        .filter(is_read)
    {
        keep_in_memory(rewriter, *stage, temp);
    }
}
