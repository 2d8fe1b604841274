//! The dataflow graph of a kernel, in which one node stands for an expression at every offset.
//!
//! The autoschedule builds such a graph from stages, and the lowering builds one from operations.
//! Both use it to find which values a thread must compute, at which offsets, and which it can reuse
//! from its previous step or from a neighbouring thread.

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

/// A dataflow graph whose nodes are in topological order: each follows its operands.
#[derive(Clone, Default)]
pub struct Flow {
    /// The nodes.
    pub nodes: Vec<Node>,
}

/// An expression that has a value at every point, such as a load or a Laplacian.
#[derive(Clone)]
pub struct Node {
    /// The work of computing the node at one point, excluding its operands.
    pub work: Work,
    /// The size of its value in bytes.
    pub bytes: usize,
    /// The axes along which it varies.
    pub axes: Axes,
    /// Whether it is loaded, computed or rematerialised.
    pub kind: NodeKind,
    /// Its operands, with offsets relative to the node's own point.
    pub uses: Vec<Instance>,
}

/// How a thread obtains the value of a [`Node`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum NodeKind {
    /// Loaded from memory.
    Load,
    /// Computed from loaded data.
    Computed,
    /// Recomputed wherever it is needed, and never kept between steps or passed between threads. It
    /// depends on no loaded data, as with index arithmetic, or has no scalar type.
    Rematerialised,
}

/// The value of a node at a given offset from the current point, such as `lap[j+1]`.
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

    /// Shifts an instance by `by`, along the axes on which its node varies.
    pub fn shifted(&self, instance: Instance, by: Point) -> Instance {
        let (axes, moved) = (self.nodes[instance.node].axes, add(instance.offset, by));
        Instance {
            node: instance.node,
            offset: [0, 1, 2].map(|axis| if axes.contains(axis) { moved[axis] } else { 0 }),
        }
    }

    /// The operands of `instance`, with offsets relative to the current point.
    pub fn uses(&self, instance: Instance) -> impl DoubleEndedIterator<Item = Instance> + '_ {
        let uses = self.nodes[instance.node].uses.iter();
        uses.map(move |&used| self.shifted(used, instance.offset))
    }
}
