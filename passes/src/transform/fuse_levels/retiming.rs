//! Retimes the runs of a fused loop, so that fewer values wait in registers for a later iteration.

use itertools::Itertools;

use super::dependences::{Lag, Run};

/// The run `to` must lag behind the earlier run `from`. Lists of these are sorted by `from`.
struct Dependence {
    from: usize,
    to: usize,
    lag: Lag,
}

/// Improves `delays`, which has a legal delay in iterations for each of `runs`.
pub fn retime(runs: &[&Run], mut delays: Vec<i64>, direction: i64) -> Vec<i64> {
    let dependences = (0..runs.len())
        .tuple_combinations()
        .filter_map(|(from, to)| {
            let lag = runs[from].lag(runs[to], direction)?;
            Some(Dependence { from, to, lag })
        });
    let dependences = dependences.collect_vec();
    delay_sources(&dependences, &mut delays);
    // One run that reads ahead delays all that follow it. Advancing its few producers may cost less.
    for least in delays.clone().into_iter().sorted().dedup().skip(1) {
        let mut advanced = advance(&dependences, &delays, least);
        delay_sources(&dependences, &mut advanced);
        if slack(&dependences, &advanced) < slack(&dependences, &delays) {
            delays = advanced;
        }
    }
    delays
}

/// The iterations for which values wait longer than they must, over all steady dependences.
fn slack(dependences: &[Dependence], delays: &[i64]) -> i64 {
    let waits = |each: &Dependence| Some(delays[each.to] - delays[each.from] - each.lag.steady?);
    dependences.iter().filter_map(waits).sum()
}

/// Advances by one iteration each run that is delayed by `least` or more, and those that must then
/// go before it.
fn advance(dependences: &[Dependence], delays: &[i64], least: i64) -> Vec<i64> {
    let advanced = delays.iter().map(|&own| own - i64::from(own >= least));
    let mut advanced = advanced.collect_vec();
    for each in dependences.iter().rev() {
        advanced[each.from] = advanced[each.from].min(advanced[each.to] - each.lag.least);
    }
    advanced
}

/// Delays each run that depends on no earlier one for as long as its consumers allow, which shortens
/// the live ranges of its results.
fn delay_sources(dependences: &[Dependence], delays: &mut [i64]) {
    for own in dependences.chunk_by(|a, b| a.from == b.from) {
        let is_source = dependences.iter().all(|each| each.to != own[0].from);
        if is_source && own.iter().any(|each| each.lag.steady.is_some()) {
            let latest = own.iter().map(|each| delays[each.to] - each.lag.least);
            delays[own[0].from] = latest.min().expect("a chunk is not empty");
        }
    }
}
