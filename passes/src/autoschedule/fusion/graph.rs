//! The dataflow graph of the stages in one block, with the facts that the fusion search needs.

use std::collections::{HashMap, HashSet};

use halocline_core::geometry::{Axes, Bounds, Point};
use halocline_dialects::{
    ir::{Block, Op, Use, Value, ops::stencil},
    schedule::{KEEP, KERNEL, KEYS, Keep, SPLIT, Scope, Setting, Split},
    stencil::{Apply, Load, Reference, Stage, Store, Sweep},
};
use indexmap::IndexMap;
use itertools::Itertools;

use crate::{
    analysis::{
        InferredBounds, Memory, fixed_offset,
        flow::{BlockFrequencies, Work, element_bytes},
        interior, peak_pressure, pieces, stores_terms,
    },
    autoschedule::{
        batches::RunFeatures, cost::reduced_axes, launches::SMALL_POINTS, residence::private_bytes,
    },
    transform::{
        fusion::{can_overrun, stored_extents},
        is_replaceable,
        splice::{inlinable, movable_producer},
        split::strips::only_guards_reads,
    },
};

/// The index of a stage in [`Graph::stages`], which are in program order.
pub type StageId = usize;

/// The position of a temp in [`Graph::temps`].
pub type TempId = usize;

/// The live stages of a block that still produce temps, and the temps that they read.
pub struct Graph<'a> {
    pub block: Block<'a>,
    pub stages: Vec<StageNode<'a>>,
    pub temps: IndexMap<Value<'a>, Temp>,
}

pub struct StageNode<'a> {
    pub stage: Stage<'a>,
    pub name: String,
    pub bounds: Bounds,
    pub axes: Axes,
    /// The stage's work and reads, averaged over all its points.
    pub whole: Body,
    /// The work and reads of its interior alone, if the stage has boundary strips.
    pub interior: Option<Body>,
    pub only_guards_reads: bool,
    /// The fraction of the stage's points that lie in boundary strips.
    pub boundary_share: f64,
    /// The bytes per point of the stage's used results.
    pub bytes: usize,
    /// For a sweep, the bytes per column of each private state that registers cannot hold.
    pub private: Vec<i64>,
    /// For a sweep, its runs of levels.
    pub runs: Vec<RunFeatures>,
    /// For a sweep, the register pressure: the most 32-bit words that are live at once in a level.
    pub pressure: i64,
    /// The stages that read this stage's results.
    pub readers: Vec<StageId>,
    /// The reason why the stage's results must be stored in memory, if they must.
    pub stored: Option<&'static str>,
    /// For each reduction that takes terms from the stage, the axes that it reduces over.
    pub reduced: Vec<Axes>,
    /// Whether only reductions and other stages use the results, so that no store writes them.
    pub is_accumulated: bool,
    /// The bounding box of the points that stores and other non-stage operations need. `None` if
    /// they need none, or if a stage outside the graph reads this one.
    pub extent: Option<Bounds>,
    /// The intersection of the bounds of the fields to which the stage is stored.
    pub room: Option<Bounds>,
    /// Whether the stage can share a kernel with others. `can_overrun` says whether it may also be
    /// computed beyond its own bounds, in a wider kernel.
    pub can_merge: bool,
    pub can_overrun: bool,
    pub pins: Pinned<'a>,
}

/// The work and the reads of a stage, over all its points or over its interior.
pub struct Body {
    /// The work per point, excluding reads of temps.
    pub work: Work,
    /// The reads by scope: first the unguarded ones, then those of each guarded block.
    pub scopes: Vec<Reads>,
}

/// The points for which a kernel is estimated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    Whole,
    /// Only the interior, because the boundary strips will be compiled separately.
    Interior,
}

/// The schedule keys that a stage already has, which the search must respect.
pub struct Pinned<'a> {
    pub keep: Option<Keep>,
    pub kernel: Option<&'a str>,
    /// Whether its kernel is pinned to be split into an interior and boundary strips, or not to be.
    pub split: Option<bool>,
    /// The value of each key that applies to a whole kernel, such as `tile`, in the order of
    /// [`KEYS`].
    pub shape: Vec<Option<Setting>>,
}

/// The reads in one block of a stage, and the fraction of the stage's points that run that block.
pub struct Reads {
    pub frequency: f64,
    pub reads: Vec<Read>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Read {
    pub temp: TempId,
    pub offset: Point,
    /// The stage that could be inlined at this read, if any.
    pub producer: Option<StageId>,
}

pub struct Temp {
    pub axes: Axes,
    pub bytes: usize,
    /// The number of points at which the temp is needed.
    pub volume: f64,
    /// The stage that produces the temp, if one in the graph does.
    pub maker: Option<StageId>,
    /// For a temp that is loaded from a field, the stage whose result later overwrites that field.
    pub successor: Option<StageId>,
    /// For a loaded temp, the first stage after a load that sees its field changed. From there on, the
    /// temp can be read only from a snapshot.
    pub expiry: Option<StageId>,
}

impl StageNode<'_> {
    pub fn body(&self, view: View) -> &Body {
        let interior = self.interior.as_ref().filter(|_| view == View::Interior);
        interior.unwrap_or(&self.whole)
    }
}

impl Body {
    pub fn reads(&self) -> impl Iterator<Item = Read> + '_ {
        let scopes = self.scopes.iter();
        scopes.flat_map(|scope| scope.reads.iter().copied())
    }
}

impl Pinned<'_> {
    /// Whether a pin requires the stage to be inlined into its readers.
    pub fn inlines(&self) -> bool {
        self.keep.is_some_and(|keep| keep != Keep::Memory)
    }
}

impl<'a> Graph<'a> {
    pub fn of(
        block: Block<'a>,
        inferred: &InferredBounds<'a>,
        names: &HashMap<Stage<'a>, String>,
    ) -> Self {
        let stages = block.ops().into_iter().filter_map(Stage::of);
        let live = stages
            .filter(|stage| !stage.writes_fields())
            .filter_map(|stage| Some((stage, inferred.stage(stage)?)))
            .collect_vec();
        let ids: HashMap<Op, StageId> = live.iter().map(|each| *each.0).zip(0..).collect();
        let extents = stored_extents(inferred);
        let mut graph = Self {
            block,
            stages: Vec::new(),
            temps: IndexMap::new(),
        };
        for (stage, bounds) in live {
            let whole = graph.read_body(stage, bounds, View::Whole, inferred, &ids);
            let inside = Apply::of(*stage).map(|_| interior(stage, bounds, &[]));
            let inside = inside.filter(|&inside| inside != bounds);
            let interior =
                inside.map(|inside| graph.read_body(stage, inside, View::Interior, inferred, &ids));
            let results = stage.results();
            let users = results
                .iter()
                .flat_map(|result| result.users())
                .collect_vec();
            let targets = users
                .iter()
                .filter(|&&user| !stores_terms(user))
                .filter_map(|&user| Store::of(user)?.field().grid().bounds);
            let reduced = reduced_axes(stage);
            let is_accumulated = !reduced.is_empty()
                && users
                    .iter()
                    .all(|&user| stores_terms(user) || ids.contains_key(&user));
            let is_outside = |user: &Op| Stage::of(*user).is_some() && !ids.contains_key(user);
            let has_outside_reader = users.iter().any(is_outside);
            let shape = KEYS.iter().filter(|key| key.scope != Scope::Stage);
            graph.stages.push(StageNode {
                stage,
                name: names[&stage].clone(),
                bounds,
                axes: stage.axes(),
                whole,
                interior,
                only_guards_reads: only_guards_reads(stage),
                boundary_share: inside
                    .map_or(0.0, |it| 1.0 - it.volume() as f64 / bounds.volume() as f64),
                bytes: results
                    .iter()
                    .copied()
                    .filter(|result| result.is_used())
                    .map(element_bytes)
                    .sum(),
                private: Sweep::of(*stage).map_or(Vec::new(), |sweep| private_bytes(sweep, bounds)),
                runs: Sweep::of(*stage).map_or(Vec::new(), |sweep| {
                    RunFeatures::all_of(sweep, &BlockFrequencies::of(stage, bounds))
                }),
                pressure: Sweep::of(*stage).map_or(0, |_| peak_pressure(stage)),
                readers: users
                    .iter()
                    .filter_map(|user| ids.get(user).copied())
                    .sorted()
                    .dedup()
                    .collect(),
                stored: why_stored(stage, inferred),
                reduced,
                is_accumulated,
                extent: extents.get(&stage).copied().filter(|_| !has_outside_reader),
                room: targets.reduce(|a, b| a.intersection(b).unwrap_or(a)),
                can_merge: movable_producer(results[0]).is_some()
                    && results.iter().all(|&each| is_replaceable(each)),
                can_overrun: can_overrun(stage),
                pins: Pinned {
                    keep: stage.schedule().get(KEEP),
                    kernel: stage.schedule().get(KERNEL),
                    split: stage
                        .schedule()
                        .get(SPLIT)
                        .map(|split| split == Split::Boundary),
                    shape: shape.map(|key| stage.schedule().setting(key)).collect(),
                },
            });
        }
        graph.note_successors(&ids);
        graph
    }

    /// Every read of a stage.
    pub fn reads(&self, stage: StageId) -> impl Iterator<Item = Read> + '_ {
        self.stages[stage].whole.reads()
    }

    fn read_body(
        &mut self,
        stage: Stage<'a>,
        bounds: Bounds,
        view: View,
        inferred: &InferredBounds<'a>,
        ids: &HashMap<Op<'a>, StageId>,
    ) -> Body {
        let (mut frequencies, inputs) = (BlockFrequencies::of(stage, bounds), stage.inputs());
        let (mut work, mut scopes) = (Work::default(), IndexMap::new());
        scopes.insert(None, (1.0, Vec::new()));
        for op in stage.descendants() {
            if view == View::Interior && frequencies.of_op(op) == 0.0 {
                continue;
            }
            let read =
                Reference::of(op).and_then(|read| Some((*inputs.get(read.grid.position())?, read)));
            let Some((input, read)) = read else {
                work = work + frequencies.work(op);
                continue;
            };
            let (entry, id) = (self.temps.entry(input), |op: Op| ids.get(&op).copied());
            let temp = entry.index();
            entry.or_insert_with(|| Temp {
                axes: input.grid().axes,
                bytes: element_bytes(input),
                volume: inferred.needed(input).map_or(0, Bounds::volume) as f64,
                maker: input.producer().and_then(id),
                successor: None,
                expiry: None,
            });
            let (scope, offset) = match view {
                View::Whole => (frequencies.confinement(op), read.offset()),
                View::Interior => {
                    let fixed = fixed_offset(&read).map(|(offset, _)| offset);
                    (frequencies.narrowing(op), read.offset().or(fixed))
                }
            };
            let frequency = scope.map_or(1.0, |block| frequencies.of_block(block).min(1.0));
            scopes
                .entry(scope)
                .or_insert((frequency, Vec::new()))
                .1
                .push(Read {
                    temp,
                    offset: offset.unwrap_or([0; 3]),
                    producer: inlinable(input, &read).and_then(|(apply, _)| id(**apply)),
                });
        }
        let scopes = scopes.into_values().map(|(frequency, reads)| Reads {
            frequency,
            reads: reads.into_iter().unique().collect(),
        });
        Body {
            work,
            scopes: scopes.collect(),
        }
    }

    /// Finds the fields that are updated in place, and sets [`Temp::successor`] and
    /// [`Temp::expiry`] for their loads.
    fn note_successors(&mut self, ids: &HashMap<Op<'a>, StageId>) {
        let stores = self.block.ops().into_iter().filter_map(Store::of);
        let stores = stores.into_group_map_by(|store| Memory::of(store.field()).base);
        for (&value, temp) in &mut self.temps {
            let Some(load) = Load::defining(value) else {
                continue;
            };
            let memory = Memory::of(load.field());
            let overwrites = |store: &&Store<'a>| {
                load.is_before(***store) && Memory::of(store.field()).may_alias(&memory)
            };
            let later = stores
                .get(&memory.base)
                .into_iter()
                .flatten()
                .filter(overwrites)
                .collect_vec();
            let is_reload = |op: &Op<'a>| {
                Load::of(*op).is_some_and(|own| Memory::of(own.field()).may_alias(&memory))
            };
            let reload = later
                .first()
                .and_then(|store| store.following().find(is_reload));
            temp.expiry =
                reload.and_then(|reload| reload.following().find_map(|op| ids.get(&op).copied()));
            let parts = later
                .iter()
                .flat_map(|store| pieces(store.temp(), store.range()));
            let largest = parts.max_by_key(|(_, part)| part.volume());
            temp.successor = largest.and_then(|(source, _)| ids.get(&source.producer()?).copied());
        }
    }
}

/// Why the results of a stage must be in memory, if they must.
fn why_stored<'a>(stage: Stage<'a>, inferred: &InferredBounds<'a>) -> Option<&'static str> {
    if Apply::of(*stage).is_none() {
        return Some("a sweep is a kernel of its own");
    }
    if movable_producer(stage.result(0)).is_none() {
        return Some("it is unrolled, or reads a field directly");
    }
    let why = |Use { user, operand }: Use<'a>| {
        let Some(reader) = Stage::of(user) else {
            return Some(match user.name() {
                stencil::BUFFER => "the program buffers it",
                _ if stores_terms(user) => "the program reduces it",
                _ => "the program stores it",
            });
        };
        if inferred.stage(reader)?.volume() > SMALL_POINTS && is_expensive_number(stage) {
            return Some("it is one number, which takes long to compute");
        }
        if operand >= reader.inputs().len() {
            return Some("a sweep starts from it");
        }
        if user.block() != stage.block() || reader.writes_fields() {
            return Some("it is read in a time loop, or by a stage that has its memory");
        }
        let reads = reader.body().argument(operand).users().into_iter();
        let is_computed = reads
            .filter_map(Reference::of)
            .any(|read| read.offset().is_none());
        is_computed.then_some("it is read at computed positions")
    };
    stage
        .results()
        .into_iter()
        .flat_map(Value::uses)
        .find_map(why)
}

/// Whether a stage has no axes, and it or one that could be inlined in it has a division, a root, a
/// maths routine or a loop. Each thread of a large kernel would repeat that work.
fn is_expensive_number(stage: Stage) -> bool {
    let (mut pending, mut seen) = (vec![stage], HashSet::new());
    while let Some(stage) = pending.pop() {
        if stage.axes().rank() == 0 && seen.insert(stage) {
            if stage
                .descendants()
                .into_iter()
                .any(|op| Work::of_op(op).fences > 0.0)
            {
                return true;
            }
            pending.extend(stage.inputs().into_iter().filter_map(Stage::defining));
        }
    }
    false
}
