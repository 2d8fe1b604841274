//! Groups the runs (`stencil.levels` loops) of a sweep into fused loops, and chooses each run's
//! skew.

use std::ops::Range;

use halocline_dialects::stencil::{Levels, Sweep};
use itertools::Itertools;

use super::{
    dependences::{Lag, Run},
    retiming::retime,
};

/// The largest skew of a run, in levels. A skew keeps the values that the run reads in registers
/// for that many iterations.
const MAX_SKEW: i64 = 6;

/// One `stencil.levels` of the fused sweep.
pub struct Loop<'a> {
    pub parts: Vec<SkewedRun<'a>>,
    pub is_backward: bool,
}

/// A run of the original sweep. The loop computes its level `k` at the level `k + shift`.
pub struct SkewedRun<'a> {
    pub levels: Levels<'a>,
    pub shift: i64,
}

impl SkewedRun<'_> {
    /// The levels of the fused loop at which this run executes.
    pub fn range(&self) -> Range<i64> {
        self.levels.range().start + self.shift..self.levels.range().end + self.shift
    }
}

impl<'a> Loop<'a> {
    /// The smallest range of levels that covers all the skewed runs.
    pub fn range(&self) -> Range<i64> {
        let ranges = self.parts.iter().map(SkewedRun::range);
        let hull = ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        hull.unwrap_or(0..0)
    }

    fn alone(run: &Run<'a>, direction: i64) -> Self {
        let (levels, shift) = (run.levels, 0);
        Self {
            parts: vec![SkewedRun { levels, shift }],
            is_backward: direction < 0,
        }
    }
}

/// A fused loop under construction, to which more runs may be added.
#[derive(Clone)]
struct OpenLoop<'r, 'a> {
    direction: i64,
    /// Flat runs (see [`Run::is_flat`]) that are placed before and after the loop, where they do
    /// not split its range of levels.
    before: Vec<&'r Run<'a>>,
    after: Vec<&'r Run<'a>>,
    /// The fused runs, each with its delay in iterations.
    members: Vec<(&'r Run<'a>, i64)>,
}

/// Groups the runs of a sweep into fused loops, in execution order.
pub fn group_runs(sweep: Sweep<'_>) -> Vec<Loop<'_>> {
    let runs = Run::all_of(sweep);
    let (mut loops, mut open) = (Vec::new(), OpenLoop::new(1));
    for (run, direction) in runs.iter().zip(directions(&runs)) {
        if direction != open.direction || !open.take(run) {
            loops.extend(open.close());
            open = OpenLoop::new(direction);
            open.take(run);
        }
    }
    loops.extend(open.close());
    loops
}

/// The direction of each run: 1 or -1. A sequence of runs without loop-carried dependences takes
/// the direction of its neighbours, so that it can fuse with them.
fn directions(runs: &[Run]) -> Vec<i64> {
    let stretches = runs.chunk_by(|a, b| a.levels.direction() == b.levels.direction());
    let fixed = |stretch: &[Run]| {
        (!stretch.iter().all(Run::is_parallel)).then(|| stretch[0].levels.direction())
    };
    let stretches = stretches
        .map(|stretch| (stretch.len(), fixed(stretch)))
        .collect_vec();
    let mut current = stretches.iter().find_map(|stretch| stretch.1).unwrap_or(1);
    let spread = |(count, fixed): (usize, Option<i64>)| {
        current = fixed.unwrap_or(current);
        vec![current; count]
    };
    stretches.into_iter().flat_map(spread).collect()
}

impl<'r, 'a> OpenLoop<'r, 'a> {
    fn new(direction: i64) -> Self {
        Self {
            direction,
            before: Vec::new(),
            after: Vec::new(),
            members: Vec::new(),
        }
    }

    /// Tries to add `run` to the loop, and returns whether it did. An empty loop accepts any run.
    fn take(&mut self, run: &'r Run<'a>) -> bool {
        let lags = self.lags(run);
        let waits = (self.after.iter()).any(|earlier| earlier.lag(run, self.direction).is_some());
        if run.is_flat() && (waits || lags.iter().any(|(member, ..)| member.depth() > 1)) {
            self.after.push(run);
            return true;
        }
        if run.is_flat() && lags.is_empty() {
            self.before.push(run);
            return true;
        }
        // If `run` depends on a flat run in `after`, those runs join the loop too, each in the
        // iteration that completes its input.
        let mut wider = self.clone();
        for flat in wider.after.extract_if(.., |_| waits).collect_vec() {
            wider.join(flat);
        }
        let fits = wider.join(run) <= MAX_SKEW || run.is_flat();
        if fits {
            *self = wider;
        }
        fits
    }

    /// The members that `run` depends on, each with its own delay and the lag that `run` needs
    /// behind it.
    fn lags(&self, run: &Run<'a>) -> Vec<(&'r Run<'a>, i64, Lag)> {
        let lag = |&(member, delay): &(&'r Run<'a>, i64)| {
            Some((member, delay, member.lag(run, self.direction)?))
        };
        self.members.iter().filter_map(lag).collect()
    }

    /// Makes `run` a member, and returns its delay.
    fn join(&mut self, run: &'r Run<'a>) -> i64 {
        let lags = self.lags(run);
        // With a steady-state dependence, follow the producer as closely as is legal. With only
        // boundary dependences, take the delay of the last run that this one depends on, so that
        // the boundary level gets an iteration of its own.
        let least = lags.iter().map(|(_, delay, lag)| delay + lag.least).max();
        let steady = lags
            .iter()
            .filter_map(|(_, delay, lag)| Some(delay + lag.steady?));
        let neighbour = lags.iter().rfind(|(member, ..)| !member.is_flat());
        let level = neighbour.map_or(0, |&(_, delay, _)| delay.min(MAX_SKEW));
        let wanted = steady.max().unwrap_or(level).max(-MAX_SKEW);
        let delay = least.map_or(wanted, |least| least.max(wanted));
        self.members.push((run, delay));
        delay
    }

    fn close(self) -> Vec<Loop<'a>> {
        let direction = self.direction;
        let (runs, delays): (Vec<_>, Vec<_>) = self.members.into_iter().unzip();
        let delays = retime(&runs, delays, direction);
        let part = |(run, delay): (&&Run<'a>, i64)| SkewedRun {
            levels: run.levels,
            shift: direction * delay,
        };
        let fused = (!runs.is_empty()).then(|| Loop {
            parts: runs.iter().zip(delays).map(part).collect(),
            is_backward: direction < 0,
        });
        let alone =
            |runs: Vec<&'r Run<'a>>| runs.into_iter().map(move |run| Loop::alone(run, direction));
        alone(self.before)
            .chain(fused)
            .chain(alone(self.after))
            .collect()
    }
}
