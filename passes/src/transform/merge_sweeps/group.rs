//! Legality and profitability of merging stages into one sweep.

use std::collections::{HashMap, HashSet};

use halocline_core::geometry::{Axes, Bounds};
use halocline_dialects::{
    ir::{Op, Value, ops::stencil},
    schedule::KEYS,
    stencil::{Apply, Load, Reference, Stage, Store, Sweep},
};
use itertools::Itertools;

use crate::{
    analysis::{Fill, InferredBounds, Memory, consumers, flow::Work, stored_to},
    transform::{canonicalize::order::dependences, is_replaceable, splice::movable_producer},
};

/// A stage with at most this many levels loses no useful parallelism by running in a sweep.
pub const FEW_LEVELS: i64 = 3;

/// The highest issue cost at which an apply counts as memory-bound, so that it loses little by
/// running with one thread for each column. A single maths routine on `f64` exceeds it.
const MAX_LIGHT_ISSUE_COST: f64 = 90.0;

/// The highest issue cost of the applies that one step of merging may draw into a sweep with few
/// columns. More is faster in a kernel of its own, which has a thread for each point.
const MAX_SERIALISED_ISSUE_COST: f64 = 150.0;

/// The limit on the merged sweep's columns, as a multiple of those of the widest member sweep.
const MAX_OVERHANG: f64 = 1.5;

/// Stages that one sweep can compute, a column at a time.
pub struct Group<'a> {
    /// The stages, in program order.
    pub members: Vec<Stage<'a>>,
    pub axis: usize,
    /// The bounding box of the points of all members.
    pub bounds: Bounds,
}

/// The dependence graph of the block in which a group is grown.
struct Neighbourhood<'d, 'a> {
    ops: Vec<Op<'a>>,
    /// The dependences, as sorted pairs of positions in `ops` with the earlier operation first.
    edges: Vec<(usize, usize)>,
    /// The stages that could be members, by their positions.
    eligible: HashMap<usize, Stage<'a>>,
    axis: usize,
    inferred: &'d InferredBounds<'a>,
    /// Whether the columns are too few to fill a GPU, so that latency sets a sweep's time.
    has_few_columns: bool,
}

impl<'a> Group<'a> {
    /// Grows a group greedily from `seed`, leaving out the stages whose identities are in `done`.
    /// Returns `None` if the seed is not eligible for merging. Below `enough_columns`, it merges less.
    pub fn around(
        seed: Sweep<'a>,
        inferred: &InferredBounds<'a>,
        done: &HashSet<usize>,
        enough_columns: i64,
    ) -> Option<Self> {
        let axis = seed.axis();
        if !is_eligible(*seed, axis, inferred) {
            return None;
        }
        let ops = seed.block().ops();
        let stages = ops.iter().enumerate();
        let stages = stages.filter_map(|(position, &op)| Some((position, Stage::of(op)?)));
        let eligible = stages.filter(|&(_, stage)| {
            !done.contains(&stage.identity()) && is_eligible(stage, axis, inferred)
        });
        let edges = [dependences(&ops), overwrites(&ops)].concat();
        let around = Neighbourhood {
            eligible: eligible.collect(),
            edges: edges.into_iter().sorted().dedup().collect(),
            ops,
            axis,
            inferred,
            has_few_columns: inferred.stage(*seed)?.with_range(axis, 0..1).volume()
                < enough_columns,
        };
        let mut positions = vec![around.ops.iter().position(|&op| op == **seed)?];
        let mut candidates = around.candidates();
        loop {
            let known = positions.len();
            for &candidate in &candidates {
                if let Some(wider) = around.with(&positions, candidate) {
                    positions = wider;
                }
            }
            if positions.len() == known {
                break;
            }
            candidates.retain(|candidate| !positions.contains(candidate));
        }
        let members = around.stages(&positions)?;
        let boxes = members.iter().filter_map(|&member| inferred.stage(member));
        let bounds = boxes.reduce(Bounds::hull)?;
        Some(Self {
            members,
            axis,
            bounds,
        })
    }

    /// Whether `op` is a member of the group, or is nested in one.
    pub fn holds(&self, op: Op<'a>) -> bool {
        Stage::at(op).is_some_and(|stage| self.members.contains(&stage))
    }

    /// Whether a member computes `temp`.
    pub fn makes(&self, temp: Value<'a>) -> bool {
        Stage::defining(temp).is_some_and(|stage| self.members.contains(&stage))
    }
}

impl<'a> Neighbourhood<'_, 'a> {
    /// The positions of the stages that are profitable to merge: first the sweeps, and then the
    /// stored applies, which would need a kernel of their own, if they are shallow or cheap.
    fn candidates(&self) -> Vec<usize> {
        let is_worth = |stage: Stage<'a>| {
            let Some(apply) = Apply::of(*stage) else {
                return true;
            };
            !stores(stage).is_empty() && (self.is_shallow(stage) || is_light(apply, self.axis))
        };
        let worth = self.eligible.iter().filter(|(_, stage)| is_worth(**stage));
        let keys = worth.map(|(&position, stage)| (stage.is(stencil::APPLY), position));
        keys.sorted().map(|(_, position)| position).collect()
    }

    fn stages(&self, positions: &[usize]) -> Option<Vec<Stage<'a>>> {
        let stage = |position| self.eligible.get(position).copied();
        positions.iter().map(stage).collect()
    }

    /// Extends the group at `positions` by `candidate` and by every operation on a dependence path
    /// between them. Returns `None` if the result is not a valid group.
    fn with(&self, positions: &[usize], candidate: usize) -> Option<Vec<usize>> {
        if positions.contains(&candidate) {
            return None;
        }
        let mut after = vec![false; self.ops.len()];
        for &position in positions.iter().chain([&candidate]) {
            after[position] = true;
        }
        let mut before = after.clone();
        for &(first, second) in &self.edges {
            after[second] |= after[first];
        }
        for &(first, second) in self.edges.iter().rev() {
            before[first] |= before[second];
        }
        let wider = (0..self.ops.len()).filter(|&n| after[n] && before[n]);
        let wider = wider.collect_vec();
        let members = self.stages(&wider)?;
        let has_link = wider.len() > positions.len() + 1 || {
            let new = self.eligible[&candidate];
            let mut known = positions.iter().map(|position| self.eligible[position]);
            known.any(|member| {
                pass_data(member, new) || !self.has_few_columns && share_input(member, new)
            })
        };
        let added = wider
            .iter()
            .filter(|position| !positions.contains(position));
        let fits = has_link
            && !(self.has_few_columns && self.serialised_cost(added) > MAX_SERIALISED_ISSUE_COST)
            && pins_agree(&members)
            && self.share_columns(&members)
            && self.stay_in_column(&members);
        fits.then_some(wider)
    }

    /// The issue cost of the deep applies at `positions`, whose levels a sweep would compute one by one.
    fn serialised_cost<'p>(&self, positions: impl Iterator<Item = &'p usize>) -> f64 {
        let applies = positions.filter_map(|position| Apply::of(*self.eligible[position]));
        let deep = applies.filter(|&apply| !self.is_shallow(*apply));
        let ops = deep.flat_map(|apply| apply.descendants());
        ops.map(|op| Work::of_op(op).issue_cost).sum()
    }

    fn is_shallow(&self, stage: Stage<'a>) -> bool {
        let bounds = self.inferred.stage(stage);
        bounds.is_some_and(|bounds| bounds.size()[self.axis] <= FEW_LEVELS)
    }

    fn share_columns(&self, members: &[Stage<'a>]) -> bool {
        let columns = |stage: &Stage<'a>| {
            let bounds = self.inferred.stage(*stage)?;
            Some(bounds.with_range(self.axis, 0..1))
        };
        let hull = members.iter().filter_map(columns).reduce(Bounds::hull);
        let sweeps = members.iter().filter(|stage| stage.is(stencil::SWEEP));
        let widest = sweeps.filter_map(columns).map(Bounds::volume).max();
        hull.zip(widest)
            .is_some_and(|(hull, widest)| hull.volume() as f64 <= MAX_OVERHANG * widest as f64)
    }

    /// Whether members read each other's results, and the fields that the group updates, only
    /// within the current column.
    fn stay_in_column(&self, members: &[Stage<'a>]) -> bool {
        let results = members.iter().flat_map(|member| member.results());
        let updated = results.flat_map(stored_to).collect_vec();
        let is_shared = |input: Value<'a>| match Load::defining(input) {
            Some(load) => {
                let memory = Memory::of(load.field());
                updated.iter().any(|other| other.may_alias(&memory))
            }
            None => Stage::defining(input).is_some_and(|maker| members.contains(&maker)),
        };
        let bindings = members.iter().flat_map(|member| member.bindings());
        let mut shared = bindings.filter(|&(_, input)| is_shared(input));
        shared.all(|(parameter, _)| is_read_in_column(parameter, self.axis))
    }
}

fn is_read_in_column(parameter: Value, axis: usize) -> bool {
    parameter.users().into_iter().all(|user| {
        Reference::of(user).is_some_and(|read| {
            read.stays_in_column(axis) && (read.offset().is_some() || read.is_computed())
        })
    })
}

/// Whether a stage can be merged into a sweep along `axis`, which involves renaming its states.
fn is_eligible<'a>(stage: Stage<'a>, axis: usize, inferred: &InferredBounds<'a>) -> bool {
    let across: Axes = (0..3).filter(|&other| other != axis).collect();
    let is_plain = |result: &Value| {
        let grid = result.grid();
        grid.axes.includes(across) && grid.data.is_empty() && is_replaceable(*result)
    };
    if stage.writes_fields()
        || inferred.stage(stage).is_none()
        || stage.inputs().iter().any(|input| input.ty().is_field())
        || !stage.results().iter().all(is_plain)
    {
        return false;
    }
    let Some(sweep) = Sweep::of(*stage) else {
        // A state cannot represent empty points, which a store would have to skip.
        let is_full = |result: Value| Fill::of_temp(result) == Fill::Full;
        return movable_producer(stage.result(0)).is_some()
            && !stage.schedule().is_pinned()
            && (stores(stage).is_empty() || stage.results().into_iter().all(is_full));
    };
    let is_fixed = |user: Op| {
        Reference::of(user)
            .is_some_and(|each| each.offset().is_some() && each.stays_in_column(axis))
    };
    let mut users = sweep
        .states()
        .into_iter()
        .flat_map(|state| state.parameter.users());
    sweep.axis() == axis && !sweep.levels().is_empty() && users.all(is_fixed)
}

/// The stores that take a result of `stage`.
fn stores(stage: Stage<'_>) -> Vec<Store<'_>> {
    let users = consumers(stage).into_iter();
    users.filter_map(|each| Store::of(each.user)).collect()
}

/// Whether an apply, together with those that it would inline, is cheap and stays in its column.
fn is_light(apply: Apply, axis: usize) -> bool {
    let (mut pending, mut seen, mut work) = (vec![apply], vec![apply], Work::default());
    while let Some(apply) = pending.pop() {
        work = work + apply.descendants().into_iter().map(Work::of_op).sum();
        let mut grids = apply.bindings();
        grids.retain(|(_, input)| input.ty().is_temp());
        if work.issue_cost > MAX_LIGHT_ISSUE_COST
            || work.loops > 0.0
            || !grids
                .iter()
                .all(|&(parameter, _)| is_read_in_column(parameter, axis))
        {
            return false;
        }
        for producer in grids
            .into_iter()
            .filter_map(|(_, input)| Apply::defining(input))
        {
            if !seen.contains(&producer) {
                seen.push(producer);
                pending.push(producer);
            }
        }
    }
    true
}

/// Whether one stage reads the other, or both go to one store.
fn pass_data<'a>(a: Stage<'a>, b: Stage<'a>) -> bool {
    let reads = |reader: Stage<'a>, maker: Stage<'a>| {
        let mut operands = reader.operands().into_iter();
        operands.any(|operand| operand.producer() == Some(*maker))
    };
    let have_common_store = || {
        let others = stores(b);
        stores(a).iter().any(|store| others.contains(store))
    };
    reads(a, b) || reads(b, a) || have_common_store()
}

/// Whether two stages are sweeps that read the same temp.
fn share_input<'a>(a: Stage<'a>, b: Stage<'a>) -> bool {
    let (others, mut operands) = (b.operands(), a.operands().into_iter());
    a.is(stencil::SWEEP)
        && b.is(stencil::SWEEP)
        && operands.any(|operand| operand.ty().is_temp() && others.contains(&operand))
}

/// Whether no two members pin the same schedule key to different values.
fn pins_agree(members: &[Stage]) -> bool {
    KEYS.iter().all(|key| {
        let stated = members.iter();
        stated
            .filter_map(|member| member.schedule().setting(key))
            .all_equal()
    })
}

/// Anti-dependences: pairs of a stage that reads a field and a later stage whose result is stored
/// to that field. Swapping them would force the result into a temporary.
fn overwrites(ops: &[Op<'_>]) -> Vec<(usize, usize)> {
    let (mut readers, mut pairs) = (HashMap::<_, Vec<_>>::new(), Vec::new());
    for (position, &op) in ops
        .iter()
        .enumerate()
        .filter(|(_, op)| Stage::of(**op).is_some())
    {
        for memory in op.results().into_iter().flat_map(stored_to) {
            let earlier = readers.get(&memory.base).into_iter().flatten();
            let aliases = earlier.filter(|(_, read)| memory.may_alias(read));
            pairs.extend(aliases.map(|&(reader, _)| (reader, position)));
        }
        // An apply that is not stored is likely to be inlined, so its reads happen in its
        // consumers.
        if Stage::of(op).is_some_and(|stage| op.is(stencil::SWEEP) || !stores(stage).is_empty()) {
            for load in op.operands().into_iter().filter_map(Load::defining) {
                let memory = Memory::of(load.field());
                readers
                    .entry(memory.base)
                    .or_default()
                    .push((position, memory));
            }
        }
    }
    pairs
}
