//! What a thread computes in each step as it marches, and what it keeps from the step before.
//!
//! ```text
//! needed     lap[j-1]  lap[j]  lap[j+1]
//!            carried   carried computed     the next step finds each one place further left
//! ```

use std::{collections::BTreeSet, mem::take};

use halocline_dialects::geometry::{Point, add, step};
use itertools::Itertools;

use super::{Flow, Instance, Kind};

/// The most steps for which a value waits in a register between two uses.
const MAX_WAIT: i64 = 4;

/// The effort that a value must save for each step that it waits.
const EFFORT_PER_WAIT: f64 = 3.0;

/// How a thread goes from one tile to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct March {
    /// The axis.
    pub axis: usize,
    /// The length of the tile along it.
    pub stride: i64,
    /// The tiles in a row of the whole kernel. What waits for longer, no point would compute.
    pub tiles: i64,
}

/// The instances that one step needs, by where it gets them. Each list is sorted.
#[derive(Default)]
pub struct Window {
    /// Those that it loads or computes.
    pub computed: Vec<Instance>,
    /// Those that the step before had one stride further on.
    pub carried: Vec<Instance>,
    /// Those that are the same in all steps.
    pub fixed: Vec<Instance>,
}

impl March {
    /// The way from one step to the next.
    pub fn step(self) -> Point {
        step(self.axis, self.stride)
    }

    /// Offsets that are a whole number of steps apart have the same line.
    fn line(self, mut offset: Point) -> Point {
        offset[self.axis] = offset[self.axis].rem_euclid(self.stride);
        offset
    }
}

impl Window {
    /// What it takes to have `roots` in each step. Without a march, all of it is computed.
    pub fn of(flow: &Flow, roots: &[Instance], march: Option<March>) -> Self {
        let mut needed = vec![BTreeSet::new(); flow.nodes.len()];
        for root in roots {
            needed[root.node].insert(root.offset);
        }
        let (mut window, savings) = (Self::default(), savings(flow));
        for (number, node) in flow.nodes.iter().enumerate().rev() {
            let instance = |offset| Instance {
                node: number,
                offset,
            };
            let mut offsets = take(&mut needed[number]);
            if let Some(march) = march {
                if !node.axes.contains(march.axis) {
                    window.fixed.extend(offsets.into_iter().map(instance));
                    continue;
                }
                let wait = match node.kind {
                    Kind::Load => MAX_WAIT,
                    Kind::Computed => (savings[number] / EFFORT_PER_WAIT) as i64,
                    Kind::Fleeting => 0,
                };
                let carried = carry(&mut offsets, march, wait);
                window.carried.extend(carried.into_iter().map(instance));
            }
            for computed in offsets.into_iter().map(instance) {
                for used in flow.uses(computed) {
                    needed[used.node].insert(used.offset);
                }
                window.computed.push(computed);
            }
        }
        for list in [&mut window.computed, &mut window.carried, &mut window.fixed] {
            list.sort_unstable();
        }
        window
    }
}

/// Leaves in `offsets` those that lead their lines, and returns all that follow behind them.
fn carry(offsets: &mut BTreeSet<Point>, march: March, wait: i64) -> Vec<Point> {
    let March { axis, stride, .. } = march;
    let reach = wait.min(march.tiles) * stride;
    let along_lines = offsets
        .iter()
        .copied()
        .sorted_by_key(|&offset| (march.line(offset), offset[axis]));
    let mut carried = Vec::new();
    for (behind, ahead) in along_lines.tuple_windows() {
        let gap = ahead[axis] - behind[axis];
        if march.line(behind) == march.line(ahead) && gap <= reach {
            offsets.remove(&behind);
            let distances = (0..gap).step_by(stride as usize);
            carried.extend(distances.map(|distance| add(behind, step(axis, distance))));
        }
    }
    carried
}

/// For each node, roughly the effort that having it at hand saves.
fn savings(flow: &Flow) -> Vec<f64> {
    let mut savings: Vec<f64> = Vec::new();
    for node in &flow.nodes {
        let behind: f64 = node.uses.iter().map(|used| savings[used.node]).sum();
        savings.push((node.work.effort + behind).min(MAX_WAIT as f64 * EFFORT_PER_WAIT));
    }
    savings
}

#[cfg(test)]
mod tests {
    use halocline_dialects::geometry::Axes;

    use super::*;
    use crate::flow::{Node, Work};

    fn at(node: usize, j: i64) -> Instance {
        let offset = [0, j, 0];
        Instance { node, offset }
    }

    /// A load, then two differences along j, each of the one before.
    fn second_difference() -> Flow {
        let node = |kind, uses| Node {
            work: Work {
                effort: 10.0,
                ..Work::default()
            },
            bytes: 8,
            axes: Axes::ALL,
            kind,
            uses,
        };
        let difference = |of| node(Kind::Computed, vec![at(of, -1), at(of, 1)]);
        let nodes = vec![node(Kind::Load, vec![]), difference(0), difference(1)];
        Flow { nodes }
    }

    fn march(tiles: i64) -> Window {
        let march = March {
            axis: 1,
            stride: 1,
            tiles,
        };
        Window::of(&second_difference(), &[at(2, 0)], Some(march))
    }

    #[test]
    fn a_march_computes_each_node_once_a_step() {
        let window = march(100);
        assert_eq!(window.computed, [at(0, 2), at(1, 1), at(2, 0)]);
        assert_eq!(window.carried, [at(0, 0), at(0, 1), at(1, -1), at(1, 0)]);
    }

    #[test]
    fn nothing_waits_for_longer_than_the_kernel_is() {
        let flat = Window::of(&second_difference(), &[at(2, 0)], None);
        assert_eq!(march(1).computed, flat.computed);
    }
}
