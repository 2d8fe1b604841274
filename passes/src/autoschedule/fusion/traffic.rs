//! The bytes that a planned kernel would move.

use std::collections::{HashMap, HashSet};

use halocline_core::geometry::{Bounds, Point};
use halocline_dialects::stencil::Sweep;
use indexmap::IndexMap;
use itertools::Itertools;

use super::{
    graph::{Graph, StageId, TempId, View},
    kernel::PlannedKernel,
    reuse::Reuse,
};

/// The box on which a kernel stores one of its [roots](PlannedKernel::roots).
pub fn stored_extent(graph: &Graph, &(root, is_exported): &(StageId, bool)) -> Bounds {
    let stage = &graph.stages[root];
    stage
        .extent
        .filter(|_| !is_exported)
        .unwrap_or(stage.bounds)
}

/// The bytes that a kernel reads from main memory. Each loaded temp counts once, scaled by the
/// fraction of points whose guards let them read it.
pub fn bytes_read(
    graph: &Graph,
    reuse: &Reuse,
    kernel: &PlannedKernel,
    view: View,
    bounds: Bounds,
) -> f64 {
    let mut computing: HashMap<StageId, f64> = kernel.root_ids().map(|root| (root, 1.0)).collect();
    let mut loading = IndexMap::<TempId, f64>::new();
    for member in kernel.members.iter().rev() {
        let own = computing
            .get(member)
            .map_or(0.0, |frequency| frequency.min(1.0));
        for scope in &graph.stages[*member].body(view).scopes {
            for &read in scope.reads.iter().unique_by(|read| read.temp) {
                *match kernel.computes(read) {
                    Some(producer) => computing.entry(producer).or_default(),
                    None if reuse.is_cached(*member, read.temp) => continue,
                    None => loading.entry(read.temp).or_default(),
                } += own * scope.frequency;
            }
        }
    }
    let bytes = loading.into_iter().map(|(temp, frequency)| {
        let temp = &graph.temps[temp];
        temp.bytes as f64 * temp.volume.min(frequency.min(1.0) * bounds.volume() as f64)
    });
    bytes.sum()
}

/// The bytes that a kernel writes to main memory, and those that it writes to sliding buffers.
pub fn bytes_written(graph: &Graph, reuse: &Reuse, kernel: &PlannedKernel) -> (f64, f64) {
    let stages = &graph.stages;
    let (mut written, mut buffered) = (0.0, 0.0);
    for root @ &(stage, is_exported) in &kernel.roots {
        let bytes = stages[stage].bytes as f64 * stored_extent(graph, root).volume() as f64;
        let is_buffered = is_exported && reuse.is_buffered(stage);
        let stores = match stages[stage].is_accumulated {
            true => usize::from(is_exported),
            false => {
                (usize::from(is_exported) + usize::from(stages[stage].stored.is_some())).max(1)
            }
        };
        written += (stores - usize::from(is_buffered)) as f64 * bytes;
        buffered += f64::from(is_buffered) * bytes;
    }
    (written, buffered)
}

/// The stages whose results bufferisation would write to a temporary and then copy to their field.
/// This happens if the field's old values are still to be read, by a later kernel or by a neighbouring
/// point of this one; or if the field is smaller than `uncut`, the bounds of a kernel that is not split.
pub fn copied_results(
    graph: &Graph,
    kernel: &PlannedKernel,
    view: View,
    uncut: Option<Bounds>,
) -> Vec<StageId> {
    let stages = &graph.stages;
    let last = kernel.roots[kernel.roots.len() - 1].0;
    // A sweep may read all of its own column before it writes there.
    let column = Sweep::of(*stages[last].stage).map(Sweep::axis);
    let beside = |offset: Point| (0..3).any(|axis| offset[axis] != 0 && Some(axis) != column);
    let mut displaced = HashSet::new();
    let mut copied = Vec::new();
    for &member in kernel.members.iter().rev() {
        for read in stages[member].body(view).reads() {
            let is_displaced = beside(read.offset) || displaced.contains(&member);
            if let Some(producer) = kernel.computes(read) {
                displaced.extend(is_displaced.then_some(producer));
            } else if let Some(writer) = graph.temps[read.temp].successor {
                let is_own = kernel.root_ids().contains(&writer);
                copied
                    .extend((if is_own { is_displaced } else { writer < last }).then_some(writer));
            }
        }
    }
    let is_cramped = |&root: &StageId| {
        stages[root]
            .room
            .zip(uncut)
            .is_some_and(|(room, bounds)| !room.includes(bounds))
    };
    copied.extend(kernel.root_ids().filter(is_cramped));
    copied.into_iter().unique().collect()
}

/// The loaded temps that a kernel would read after their fields have changed.
pub fn expired_loads(graph: &Graph, kernel: &PlannedKernel) -> Vec<TempId> {
    let last = kernel.roots[kernel.roots.len() - 1].0;
    let reads = kernel
        .members
        .iter()
        .flat_map(|&member| graph.reads(member));
    let has_expired = |&temp: &TempId| graph.temps[temp].expiry.is_some_and(|first| first <= last);
    reads
        .map(|read| read.temp)
        .filter(has_expired)
        .unique()
        .collect()
}
