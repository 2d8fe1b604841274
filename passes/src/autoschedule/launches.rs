//! Decides which kernels share a launch on a GPU, and makes them adjacent in the IR.
//!
//! ```text
//! apply outs(%q) on 0..1       apply outs(%q) on 0..1  {stencil.launch = array<i64: 0, 0>}
//! apply outs(%q) on 1..64  ⇒   apply outs(%q) on 1..64 {stencil.launch = array<i64: 0, 1>}
//! ```
//!
//! A launch costs microseconds however few points it has. So a small apply joins the launch of
//! another, if neither writes an element that the other accesses. `merge-gpu-loops` later merges
//! them.

use halocline_core::{diagnostic::Result, geometry::Region, target::Machine};
use halocline_dialects::{
    ir::{Module, Op, Rewriter, ops::stencil},
    schedule::{BLOCK, LAUNCH, REGISTERS, STRIP_OF},
    stencil::{Apply, Stage},
};
use itertools::{Itertools, chain, iproduct};

use super::cost::predict;
use crate::{
    analysis::{Changes, Memory, Outcome, access_footprints, target, tiling::Tiling},
    decisions::Decisions,
    manager::{Options, Pass},
};

pub(crate) const PASS: Pass = Pass::recording(
    "stencil-group-launches",
    "Lets small applies share a GPU's launch with others that they do not depend on",
    run,
)
.with_options(&[("target", "cuda, rocm or vulkan: whose cost model to use")]);

/// An apply of at most this many points is small: it takes no longer to run than to launch.
pub(super) const SMALL_POINTS: i64 = 1 << 18;

/// The number of earlier launches that a small apply searches for one to join.
const MAX_LOOKBACK: usize = 16;

/// The most kernels of one launch.
const MAX_MEMBERS: usize = 128;

/// A kernel that runs for as long as this many launches is *long*: saving one gains it nothing.
const LONG_LAUNCHES: f64 = 100.0;

/// The most registers of a long kernel that runs with its boundary strips. With more, so few warps
/// are resident that the strips' slow threads hold up the interior.
const MAX_HOST_REGISTERS: f64 = 168.0;

/// The small kernels that a kernel shares its launch with.
#[derive(Clone, Copy)]
enum Guests {
    Any,
    /// Only boundary strips, which find the interior's rows in the cache.
    Strips,
    None,
}

/// A bufferised stage, and the regions of memory that it reads and writes.
struct LaunchMember<'a> {
    stage: Stage<'a>,
    reads: Vec<(Memory<'a>, Region)>,
    writes: Vec<(Memory<'a>, Region)>,
    /// Whether the stage can run with another kernel's block shape and register allocation.
    is_small: bool,
    /// The threads in each of its blocks, or 0 if it has no `block` key and so fits any block.
    threads: i64,
    guests: Guests,
}

/// The kernels of one launch. At most one is not small.
struct Launch<'a>(Vec<LaunchMember<'a>>);

/// Whether a stage needs a launch of its own or is the first of a shared one. Before launches are
/// grouped, boundary strips on a GPU are assumed to join another launch.
pub(super) fn is_launched(machine: Machine, stage: Stage) -> bool {
    match stage.schedule().get(LAUNCH) {
        Some([_, position]) => position == 0,
        None => !machine.is_gpu() || !stage.schedule().has(STRIP_OF),
    }
}

fn run(module: &mut Module, options: &Options, decisions: Option<&mut Decisions>) -> Result<()> {
    let machine = options.target()?;
    module.edit(|root, rewriter| {
        let mut count = 0;
        for stages in adjacent_stages(root) {
            if let [_, .., last] = stages[..] {
                let kernels = stages
                    .into_iter()
                    .map(|stage| LaunchMember::of(stage, machine))
                    .try_collect()?;
                arrange(rewriter, last, &group(kernels), &mut count);
            }
        }
        Ok(())
    })?;
    if let Some(decisions) = decisions {
        decisions.record_kernels(module);
    }
    Ok(())
}

/// The sequences of bufferised stages that are separated only by allocations and pure operations,
/// such as views and constants. A stage can be moved down past those.
pub(super) fn adjacent_stages(root: Op<'_>) -> Vec<Vec<Stage<'_>>> {
    let is_passable = |op: &Op| match Stage::of(*op) {
        Some(stage) => stage.writes_fields(),
        None => op.is_pure() && op.region_count() == 0 || op.is(stencil::ALLOC),
    };
    let mut runs = Vec::new();
    for block in Stage::all_in(root)
        .into_iter()
        .map(|stage| stage.block())
        .unique()
    {
        let ops = block.ops();
        let stages = |run: &[_]| run.iter().copied().filter_map(Stage::of).collect_vec();
        runs.extend(ops.split(|op| !is_passable(op)).map(stages));
    }
    runs
}

/// Groups kernels into launches. Large kernels keep their order, so that the live ranges of their
/// temporaries do not grow.
fn group(kernels: Vec<LaunchMember<'_>>) -> Vec<Launch<'_>> {
    // Boundary strips directly precede their interior. Group them with it first, so that they do
    // not join an earlier launch.
    let mut runs: Vec<Launch> = Vec::new();
    for kernel in kernels {
        if let (Guests::Strips, Some(Launch(last))) = (kernel.guests, runs.last_mut())
            && let Some(other) = last.iter().rposition(|each| !each.is_strip())
            && other + 1 < last.len()
        {
            let strips = last.split_off(other + 1);
            runs.push(Launch(strips));
        }
        match runs.last_mut() {
            Some(last) if last.is_small() && last.takes(&kernel) && !last.conflicts(&kernel) => {
                last.0.push(kernel);
            }
            _ => runs.push(Launch(vec![kernel])),
        }
    }
    let mut launches: Vec<Launch> = Vec::new();
    for mut run in runs {
        for kernel in std::mem::take(&mut run.0)
            .into_iter()
            .sorted_by_key(|each| each.is_small)
        {
            let earlier = launches.iter_mut().rev().take(MAX_LOOKBACK);
            let passed = earlier.take_while(|launch| !launch.conflicts(&kernel));
            let host = passed.filter(|launch| launch.takes(&kernel)).last();
            match host.filter(|_| kernel.is_small && run.is_small()) {
                Some(host) => host.0.push(kernel),
                None => run.0.push(kernel),
            }
        }
        launches.extend((!run.0.is_empty()).then_some(run));
    }
    launches
}

/// Moves all stages, in launch order, to just after `last`, and gives those that share a launch
/// their `launch` key. `count` is the next free launch number.
fn arrange<'a>(rewriter: &Rewriter<'a>, last: Stage<'a>, launches: &[Launch<'a>], count: &mut i64) {
    let end = rewriter.after(*last);
    for Launch(kernels) in launches {
        for (position, kernel) in (0..).zip(kernels) {
            let place = (kernels.len() > 1).then_some([*count, position]);
            kernel.stage.schedule().set(rewriter, LAUNCH, place);
            rewriter.move_to(*kernel.stage, end);
        }
        *count += 1;
    }
}

impl Guests {
    fn of(stage: Stage, machine: Machine) -> Result<Self> {
        // A sweep's blocks use shared memory.
        let Some(bounds) = Apply::of(*stage).and(stage.bounds()) else {
            return Ok(Self::None);
        };
        let launch = target::hardware(*stage, machine)?.fitted.launch_seconds;
        Ok(match predict(machine, stage, bounds)? {
            own if own.seconds < LONG_LAUNCHES * launch => Self::Any,
            own if own.registers <= MAX_HOST_REGISTERS => Self::Strips,
            _ => Self::None,
        })
    }
}

impl<'a> LaunchMember<'a> {
    fn is_strip(&self) -> bool {
        self.stage.schedule().has(STRIP_OF)
    }

    fn hosts(&self, other: &Self) -> bool {
        match self.guests {
            Guests::Any => true,
            Guests::Strips => other.is_strip(),
            Guests::None => false,
        }
    }

    fn of(stage: Stage<'a>, machine: Machine) -> Result<Self> {
        let bounds = stage.bounds().expect("the `outs` form has bounds");
        let fields = chain(stage.inputs(), stage.destinations()).collect_vec();
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        let footprints = access_footprints(stage, bounds).into_iter();
        let by_field = footprints.into_group_map_by(|access| {
            let reference = &access.reference;
            (reference.grid.position(), reference.written.is_some())
        });
        for ((field, is_written), footprints) in by_field {
            let boxes = footprints
                .iter()
                .filter_map(|access| access.footprint().hull());
            let touched = (Memory::of(fields[field]), boxes.collect());
            if is_written { &mut writes } else { &mut reads }.push(touched);
        }
        let mut is_small = false;
        if let Some(apply) = Apply::of(*stage) {
            for (output, field) in apply.destinations().into_iter().enumerate() {
                let points = Changes::of(apply, output).region(|each| each != Outcome::Empty);
                writes.push((Memory::of(field), points.intersection(&bounds.into())));
            }
            is_small = (bounds.volume() <= SMALL_POINTS || apply.schedule().has(STRIP_OF))
                && !apply.schedule().has(REGISTERS)
                && !Tiling::of(apply)?.is_shared;
        }
        Ok(Self {
            guests: match is_small {
                true => Guests::Any,
                false => Guests::of(stage, machine)?,
            },
            stage,
            reads,
            writes,
            is_small,
            threads: stage
                .schedule()
                .get(BLOCK)
                .map_or(0, |block| block.iter().product()),
        })
    }

    /// Whether this stage writes an element that `other` reads or writes.
    fn disturbs(&self, other: &Self) -> bool {
        let touched = chain(&other.reads, &other.writes);
        iproduct!(&self.writes, touched).any(|((a, written), (b, touched))| {
            a.may_alias(b) && !written.intersection(touched).is_empty()
        })
    }
}

impl<'a> Launch<'a> {
    fn is_small(&self) -> bool {
        self.0.iter().all(|kernel| kernel.is_small)
    }

    fn conflicts(&self, kernel: &LaunchMember<'a>) -> bool {
        (self.0.iter()).any(|own| own.disturbs(kernel) || kernel.disturbs(own))
    }

    /// Whether `kernel` can join this launch: the large kernel, if there is one, must host every
    /// member, and they must fit in its blocks.
    fn takes(&self, kernel: &LaunchMember<'a>) -> bool {
        let all = || chain(&self.0, [kernel]);
        let most = all().map(|each| each.threads).max().unwrap_or(0);
        self.0.len() < MAX_MEMBERS
            && (self.0.iter()).all(|own| own.hosts(kernel) && kernel.hosts(own))
            && all().all(|each| each.is_small || each.threads == most || each.threads == 0)
    }
}
