//! The threads of a warp, side by side along i, each of which computes only what lies in its own
//! tile and takes the rest from its neighbours.
//!
//! ```text
//! thread    0       1     2    ...    30     31
//!           ghost | stores its tile        | ghost     the next warp starts 30 tiles further on
//! ```

use halocline_core::geometry::{add, step};

use super::{Flow, Instance, NodeKind};

/// A warp whose threads pass values to one another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WarpTile {
    /// The length of a tile along i.
    pub width: i64,
    /// The threads at each end that lack neighbours, and so only compute for the others.
    pub ghosts: [i64; 2],
}

impl WarpTile {
    /// The threads of a warp.
    pub const THREADS: i64 = 32;

    /// The warp tile in which each thread computes `roots` for a tile of this width. There is none if
    /// nothing would be passed, if no thread would store, or if there is a loop, which might never
    /// end on what a ghost makes up.
    pub fn of(flow: &Flow, roots: &[Instance], width: i64) -> Option<Self> {
        let mut reach: Vec<Option<[i64; 2]>> = vec![None; flow.nodes.len()];
        let widen = |reach: &mut Option<[i64; 2]>, [lo, hi]: [i64; 2]| {
            *reach = Some(reach.map_or([lo, hi], |own| [own[0].min(lo), own[1].max(hi)]));
        };
        for root in roots {
            widen(&mut reach[root.node], [root.offset[0]; 2]);
        }
        let mut ghosts = [0, 0];
        for (number, node) in flow.nodes.iter().enumerate().rev() {
            let Some(own) = reach[number] else { continue };
            if node.work.loops > 0.0 {
                return None;
            }
            if is_passed(flow, number) {
                let [lo, hi] = own.map(|offset| offset.div_euclid(width));
                ghosts = [ghosts[0].max(-lo), ghosts[1].max(hi)];
            }
            for used in &node.uses {
                widen(&mut reach[used.node], own.map(|end| end + used.offset[0]));
            }
        }
        let warp_tile = Self { width, ghosts };
        (1..Self::THREADS)
            .contains(&warp_tile.owners())
            .then_some(warp_tile)
    }

    /// The threads that store their tiles.
    pub fn owners(self) -> i64 {
        Self::THREADS - self.ghosts[0] - self.ghosts[1]
    }

    /// The threads of all warp tiles that it takes to cover a row.
    pub fn threads(self, length: i64) -> i64 {
        let covered = self.owners() * self.width;
        (length + covered - 1) / covered * Self::THREADS
    }

    /// If another thread computes `instance`: what it is to that thread, and how far on that is.
    pub fn source(self, flow: &Flow, instance: Instance) -> Option<(Instance, i64)> {
        let distance = instance.offset[0].div_euclid(self.width);
        let offset = add(instance.offset, step(0, -distance * self.width));
        (distance != 0 && is_passed(flow, instance.node))
            .then_some((Instance { offset, ..instance }, distance))
    }
}

fn is_passed(flow: &Flow, node: usize) -> bool {
    let node = &flow.nodes[node];
    node.kind != NodeKind::Rematerialised && node.axes.contains(0)
}
