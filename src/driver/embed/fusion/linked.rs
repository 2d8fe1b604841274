//! Compiles the groups of a sequence on all cores, and links their plans, so that all calls between two
//! pieces of foreign work are launched together.

use std::{
    cmp::Reverse,
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    iter::zip,
    ops::Range,
    sync::Arc,
};

use halocline_core::{
    diagnostic::Result,
    plan::{ALIGNMENT, Node, Plan, Slot},
};
use halocline_runtime::{Device, Executor, Kernels, Slots, mpi::World, parallel};
use indexmap::IndexMap;
use itertools::{Itertools, izip};

use super::{
    callee::Calls,
    draft::Obstacle,
    group::{Destination, Group, Source},
    partition::{Partitioner, Piece},
};
use crate::driver::cache::Key;

/// One run of a group.
pub struct Part {
    pub group: Arc<Group>,
    pub plan: Arc<Plan>,
    /// Why the group ends.
    pub obstacle: Obstacle,
    sources: Vec<Source>,
}

/// The compiled parts of a sequence. `None` is foreign work.
pub struct Compiled {
    pub parts: Vec<Option<Part>>,
    pub destination: Destination,
}

/// A sequence that is ready to run on one device.
pub struct Linked {
    pub compiled: Arc<Compiled>,
    kernels: Kernels,
    /// What happens in turn. `None` is foreign work.
    pub turns: Vec<Option<Run>>,
}

/// Parts that are launched together.
#[derive(Default)]
pub struct Run {
    nodes: Vec<Node>,
    /// The index of each part, with its range of `nodes`.
    parts: Vec<(usize, Range<usize>)>,
    parameters: Vec<Source>,
    /// The offset of each temporary in the scratch memory, which one part after another uses.
    temporaries: Vec<u64>,
    scratch_bytes: usize,
}

/// The outcome of [`Group::plan`] for each group.
type Plans = HashMap<Key, Result<Option<Arc<Plan>>>>;

/// Wraps the launch of one part, for instance to time it.
pub type Observer<'o> = &'o dyn Fn(&Part, &mut dyn FnMut() -> Result<()>) -> Result<()>;

impl Compiled {
    /// Compiles sequences, each but for about its number of last steps. A group that recurs is compiled once.
    pub fn all(windows: &[(&Calls, usize)], destination: &Destination) -> Result<Vec<Self>> {
        let (machine, mut plans) = (destination.request.machine, Plans::new());
        let partitioners = parallel::map(windows, |window| Partitioner::new(window.0));
        let partitioners: Vec<_> = partitioners.into_iter().try_collect()?;
        let pairs = zip(&partitioners, windows).collect_vec();
        let mut pieces = parallel::map(&pairs, |(own, window)| own.pieces(window.1));
        // Each round cuts the groups that have no plan. A plain call has one, or an error that is final.
        loop {
            let group = |piece: &Piece| match piece {
                Piece::Calls(draft, _) => Some(Group::of(draft, machine)),
                Piece::Foreign => None,
            };
            let groups = parallel::map(&pieces, |own| own.iter().map(group).collect_vec());
            let all = groups.iter().flatten().flatten().map(|each| &each.0);
            let new = all.filter(|group| !plans.contains_key(&group.key));
            plans.extend(compile_all(new, destination));

            let parts =
                izip!(&partitioners, &mut pieces, groups).map(|(partitioner, pieces, groups)| {
                    parts_or_recut(partitioner, pieces, groups, &plans)
                });
            let parts: Vec<_> = parts.try_collect()?;
            let compiled = |parts: Option<_>| {
                Some(Self {
                    parts: parts?,
                    destination: destination.clone(),
                })
            };
            if let Some(all) = parts.into_iter().map(compiled).collect() {
                return Ok(all);
            }
        }
    }

    /// The number of steps that the parts stand for.
    pub fn length(&self) -> usize {
        self.parts
            .iter()
            .map(|part| part.as_ref().map_or(1, |part| part.group.callees.len()))
            .sum()
    }
}

/// The parts of a window, if the group of each piece has a plan. Otherwise cuts those that have none.
fn parts_or_recut<'c>(
    partitioner: &Partitioner<'c>,
    pieces: &mut Vec<Piece<'c>>,
    groups: Vec<Option<(Group, Vec<Source>)>>,
    plans: &Plans,
) -> Result<Option<Vec<Option<Part>>>> {
    let mut parts = Vec::new();
    for (piece, group) in zip(std::mem::take(pieces), groups) {
        let (Piece::Calls(draft, obstacle), Some((group, sources))) = (piece, group) else {
            parts.push(None);
            pieces.push(Piece::Foreign);
            continue;
        };
        let why = match plans[&group.key].clone() {
            Ok(Some(plan)) => {
                pieces.push(Piece::Calls(draft, obstacle.clone()));
                parts.push(Some(Part {
                    group: Arc::new(group),
                    plan,
                    obstacle,
                    sources,
                }));
                continue;
            }
            Ok(None) => Obstacle::Loss,
            Err(error) if group.is_plain() => return Err(error),
            Err(error) => Obstacle::Failure(error.message),
        };
        pieces.extend(partitioner.smaller(*draft, obstacle, why));
    }
    Ok((parts.len() == pieces.len()).then_some(parts))
}

/// The plan of each distinct group.
fn compile_all<'g>(groups: impl Iterator<Item = &'g Group>, destination: &Destination) -> Plans {
    // The largest go first. Each process shuffles those of one size, so that ranks share the work,
    // and do not all wait for the same cache entry.
    let shuffle = RandomState::new();
    let rank = |group: &&Group| {
        let operations: usize = group
            .callees
            .iter()
            .map(|each| each.summary().operations)
            .sum();
        (
            Reverse(operations.checked_ilog2()),
            shuffle.hash_one(group.key),
        )
    };
    let groups = groups
        .unique_by(|group| group.key)
        .sorted_by_key(rank)
        .collect_vec();
    let plans = parallel::map(&groups, |group| {
        (
            group.key,
            group.plan(destination).map(|plan| plan.map(Arc::new)),
        )
    });
    plans.into_iter().collect()
}

impl Linked {
    /// Links windows, and loads the kernels of all of them at once.
    pub fn all(windows: Vec<Compiled>, device: &Device) -> Result<Vec<Self>> {
        // In this order, sequences of the same groups load the same code, which a GPU keeps.
        let parts = windows.iter().flat_map(|each| &each.parts).flatten();
        let distinct = parts
            .unique_by(|part| part.group.key)
            .sorted_by_key(|part| part.group.key);
        let (mut first_kernels, mut plans, mut count) = (IndexMap::new(), Vec::new(), 0);
        for part in distinct {
            first_kernels.insert(part.group.key, count);
            count += part.plan.kernels.len();
            plans.push(&*part.plan);
        }
        let kernels = device.load(&plans)?;
        let link = |compiled| Self::new(compiled, kernels.clone(), &first_kernels);
        Ok(windows.into_iter().map(link).collect())
    }

    fn new(compiled: Compiled, kernels: Kernels, first_kernels: &IndexMap<Key, usize>) -> Self {
        let mut turns = Vec::<Option<Run>>::new();
        for (index, part) in compiled.parts.iter().enumerate() {
            if part.is_none() || !matches!(turns.last(), Some(Some(_))) {
                turns.push(part.as_ref().map(|_| Run::default()));
            }
            if let (Some(part), Some(Some(run))) = (part, turns.last_mut()) {
                run.append(index, part, first_kernels[&part.group.key]);
            }
        }
        Self {
            kernels,
            compiled: Arc::new(compiled),
            turns,
        }
    }

    /// Launches a run. `words` has the words of each step's parameters. With an `observer`, each part is
    /// launched by itself.
    ///
    /// # Safety
    /// The words must be those of live arrays on `device`, for a sequence equal to the linked one.
    pub unsafe fn launch(
        &self,
        run: &Run,
        device: &Device,
        words: &[Vec<u64>],
        observer: Option<Observer>,
    ) -> Result<()> {
        let executor = Executor {
            device,
            kernels: &self.kernels,
            world: World::ALONE,
        };
        let word = |own: &Source| words[own.step][own.parameter].wrapping_add_signed(own.bytes);
        device.with_scratch(run.scratch_bytes, &mut |scratch| {
            let mut slots = Slots {
                parameters: run.parameters.iter().map(word).collect(),
                temporaries: run
                    .temporaries
                    .iter()
                    .map(|offset| scratch + offset)
                    .collect(),
            };
            // SAFETY: the caller guarantees the arrays, and only this run uses the scratch memory.
            let mut launch = |nodes: &[Node]| unsafe { executor.run(nodes, 1, &mut slots) };
            let Some(observe) = observer else {
                return launch(&run.nodes);
            };
            run.parts.iter().try_for_each(|(index, nodes)| {
                let part = self.compiled.parts[*index]
                    .as_ref()
                    .expect("a run has only calls");
                observe(part, &mut || launch(&run.nodes[nodes.clone()]))
            })
        })
    }
}

impl Run {
    fn append(&mut self, index: usize, part: &Part, first_kernel: usize) {
        let (plan, first) = (&part.plan, self.nodes.len());
        self.nodes.extend(plan.body.iter().cloned());
        Node::relocate(&mut self.nodes[first..], first_kernel, &|slot| match slot {
            Slot::Parameter(number) => Slot::Parameter(self.parameters.len() + number),
            Slot::Temporary(number) => Slot::Temporary(self.temporaries.len() + number),
        });
        self.parts.push((index, first..self.nodes.len()));
        for (number, &source) in part.sources.iter().enumerate() {
            self.parameters.push(Source {
                bytes: source.bytes - plan.origin_bytes(number),
                ..source
            });
        }
        let mut used = 0;
        for bytes in &plan.temporaries {
            self.temporaries.push(used as u64);
            used = bytes.next_multiple_of(ALIGNMENT).saturating_add(used);
        }
        self.scratch_bytes = self.scratch_bytes.max(used);
    }
}
