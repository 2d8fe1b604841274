//! A kernel that the plan may have, as the stages that it would compute.

use super::graph::{Read, StageId};

/// The stages of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PlannedKernel {
    /// Those that it stores, in order, each with whether another kernel reads it.
    pub roots: Vec<(StageId, bool)>,
    /// All that it computes, in order.
    pub members: Vec<StageId>,
}

impl PlannedKernel {
    pub fn root_ids(&self) -> impl Iterator<Item = StageId> + '_ {
        self.roots.iter().map(|root| root.0)
    }

    pub fn has(&self, stage: StageId) -> bool {
        self.members.binary_search(&stage).is_ok()
    }

    /// The member that takes the place of a read, if one does.
    pub fn computes(&self, read: Read) -> Option<StageId> {
        read.producer.filter(|&producer| self.has(producer))
    }
}
