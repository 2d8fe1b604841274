//! A kernel in a fusion plan, represented by the stages that it would compute.

use super::graph::{Read, StageId};

/// The stages of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PlannedKernel {
    /// The stages that the kernel stores, in program order, each with whether another kernel reads
    /// it.
    pub roots: Vec<(StageId, bool)>,
    /// All stages that the kernel computes, roots included, in program order.
    pub members: Vec<StageId>,
}

impl PlannedKernel {
    pub fn root_ids(&self) -> impl Iterator<Item = StageId> + '_ {
        self.roots.iter().map(|root| root.0)
    }

    pub fn has(&self, stage: StageId) -> bool {
        self.members.binary_search(&stage).is_ok()
    }

    /// The member stage that is inlined at `read`, or `None` if the kernel loads the value.
    pub fn computes(&self, read: Read) -> Option<StageId> {
        read.producer.filter(|&producer| self.has(producer))
    }
}
