//! What a kernel computes, as a graph of values that are the same up to a shift.
//!
//! The planner builds one from stages and the lowering from operations. Both then ask the same
//! question: which values at which offsets does a thread compute, and which can it keep?

mod body;
mod centre;
mod liveness;
mod prologue;
mod warp_tile;
mod window;
mod work;

pub use body::{BodyFlow, Origin};
use halocline_core::geometry::{Axes, Point, add};
pub use liveness::EARLY_LOADS;
pub use prologue::Prologue;
pub use warp_tile::WarpTile;
pub use window::{March, Window};
pub use work::{BlockFrequencies, Work, element_bytes};

/// The nodes of a graph, each after those that it uses.
#[derive(Clone, Default)]
pub struct Flow {
    /// The nodes.
    pub nodes: Vec<Node>,
}

/// A value that every point has.
#[derive(Clone)]
pub struct Node {
    /// What it takes to compute, given its uses.
    pub work: Work,
    /// The bytes of registers that it fills.
    pub bytes: usize,
    /// The axes along which it varies.
    pub axes: Axes,
    /// How it comes about.
    pub kind: NodeKind,
    /// What it is computed from, at offsets from its own.
    pub uses: Vec<Instance>,
}

/// How a [`Node`] comes about.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum NodeKind {
    /// It is read from memory.
    Load,
    /// It is computed from what is read.
    Computed,
    /// It is not worth a register, or cannot be held in one, from one step to the next.
    Rematerialised,
}

/// A node at an offset from the point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Instance {
    /// The node's position in its [`Flow`].
    pub node: usize,
    /// The offset, which is 0 along the axes on which the node does not vary.
    pub offset: Point,
}

impl Flow {
    /// Adds a node, and returns its position.
    pub fn push(&mut self, node: Node) -> usize {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// The same node, for a point that lies `by` further.
    pub fn shifted(&self, instance: Instance, by: Point) -> Instance {
        let (axes, moved) = (self.nodes[instance.node].axes, add(instance.offset, by));
        Instance {
            node: instance.node,
            offset: [0, 1, 2].map(|axis| if axes.contains(axis) { moved[axis] } else { 0 }),
        }
    }

    /// What `instance` is computed from.
    pub fn uses(&self, instance: Instance) -> impl DoubleEndedIterator<Item = Instance> + '_ {
        let uses = self.nodes[instance.node].uses.iter();
        uses.map(move |&used| self.shifted(used, instance.offset))
    }
}
