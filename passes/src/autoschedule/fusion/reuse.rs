//! Predicts which accesses hit a CPU's cache once adjacent applies share a loop, as
//! `autoschedule/sliding` will later arrange.

use std::collections::{HashMap, HashSet};

use halocline_core::{geometry::Axes, target::Hardware};
use halocline_dialects::stencil::Apply;

use super::graph::{Graph, StageId, TempId};
use crate::autoschedule::sliding::enough_tasks;

/// The reads and writes that do not reach main memory. Empty on a GPU.
#[derive(Default)]
pub struct Reuse {
    /// The stages whose readers all take their results from sliding buffers.
    buffered: HashSet<StageId>,
    /// The pairs of a reader and a temp that an earlier stage of the same loop has produced or
    /// read.
    cached: HashSet<(StageId, TempId)>,
}

impl Reuse {
    pub fn on_cpu(graph: &Graph, hardware: &Hardware) -> Self {
        let mut reuse = Self::default();
        // The stages of the current loop, and the temps that they have read.
        let (mut members, mut touched) = (HashSet::new(), HashSet::new());
        let mut is_always_in_loop = HashMap::new();
        for (id, node) in graph.stages.iter().enumerate() {
            let levels = node.bounds.size()[2] as f64;
            if Apply::of(*node.stage).is_none() {
                (members, touched) = Default::default();
            }
            if Apply::of(*node.stage).is_none()
                || node.axes != Axes::ALL
                || levels < enough_tasks(hardware)
            {
                is_always_in_loop.extend(
                    graph
                        .reads(id)
                        .filter_map(|read| graph.temps[read.temp].maker)
                        .map(|maker| (maker, false)),
                );
                continue;
            }
            for read in graph.reads(id) {
                let maker = graph.temps[read.temp].maker;
                let is_in_loop =
                    maker.is_some_and(|maker| members.contains(&maker) && read.offset[2] == 0);
                if let Some(maker) = maker {
                    *is_always_in_loop.entry(maker).or_insert(true) &= is_in_loop;
                }
                if is_in_loop || touched.contains(&read.temp) {
                    reuse.cached.insert((id, read.temp));
                }
            }
            touched.extend(graph.reads(id).map(|read| read.temp));
            members.insert(id);
        }
        reuse.buffered.extend(
            is_always_in_loop
                .into_iter()
                .filter(|each| each.1)
                .map(|each| each.0),
        );
        reuse
    }

    pub fn is_buffered(&self, stage: StageId) -> bool {
        self.buffered.contains(&stage)
    }

    pub fn is_cached(&self, reader: StageId, temp: TempId) -> bool {
        self.cached.contains(&(reader, temp))
    }
}
