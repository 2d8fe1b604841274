//! Chooses each node's origin along i, so that the threads of a warp tile exchange few values.
//!
//! A value with one user is placed at that user's point. Any other value is placed midway between
//! the values that it is computed from.

use itertools::Itertools;

use super::{Flow, Instance};

impl Flow {
    /// Re-centres the nodes along i. Returns, for each node, the amount to add to the i offset of
    /// its existing instances.
    pub(super) fn centre(&mut self, roots: &[Instance]) -> Vec<i64> {
        let count = self.nodes.len();
        let moving = |node: usize| {
            let uses = self.nodes[node].uses.iter();
            let uses = uses.filter(|used| self.nodes[used.node].axes.contains(0));
            uses.map(|used| (used.node, used.offset[0])).unique()
        };
        let readers = (0..count).flat_map(moving).counts_by(|(node, _)| node);
        let mut shifts: Vec<Option<i64>> = vec![None; count];
        for root in roots {
            shifts[root.node].get_or_insert(-root.offset[0]);
        }

        // For each node, the lowest and highest i offset of the already placed nodes that it
        // depends on.
        let mut spans: Vec<[i64; 2]> = Vec::with_capacity(count);
        for node in 0..count {
            let ends = moving(node).flat_map(|(used, offset)| {
                let span = shifts[used].map_or(spans[used], |shift| [shift; 2]);
                span.map(|end| end + offset)
            });
            match ends.minmax().into_option() {
                Some((first, last)) => {
                    spans.push([first, last]);
                    if readers.get(&node) != Some(&1) {
                        shifts[node].get_or_insert((first + last).div_euclid(2));
                    }
                }
                // A node with no operand that varies along i, such as a load, keeps its origin.
                None => {
                    spans.push([0; 2]);
                    shifts[node] = Some(0);
                }
            }
        }
        for node in (0..count).rev() {
            let own = shifts[node].unwrap_or(0);
            for (used, offset) in moving(node) {
                shifts[used].get_or_insert(own - offset);
            }
        }

        let shifts = shifts
            .into_iter()
            .map(Option::unwrap_or_default)
            .collect_vec();
        let varies = self
            .nodes
            .iter()
            .map(|node| node.axes.contains(0))
            .collect_vec();
        for (node, own) in self.nodes.iter_mut().zip(&shifts) {
            for used in node.uses.iter_mut().filter(|used| varies[used.node]) {
                used.offset[0] += shifts[used.node] - own;
            }
        }
        shifts
    }
}
