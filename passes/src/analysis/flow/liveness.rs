//! Estimates the register pressure of one step of a thread, in the order in which the lowering
//! emits it: loads first, and then the operands of each root, depth first.

use super::{Flow, Instance, NodeKind, Window};

/// The most loads that are issued at the start of a step, so that their latencies overlap. More
/// would need too many registers.
pub const EARLY_LOADS: usize = 96;

impl Flow {
    /// The number of 32-bit registers that an instance occupies. A value that is the same at all
    /// points counts as 0.
    pub fn words(&self, instance: Instance) -> f64 {
        let node = &self.nodes[instance.node];
        (node.bytes.div_ceil(4) * node.axes.rank().min(1)) as f64
    }
}

impl Window {
    /// The peak number of 32-bit registers that the computed instances occupy at once. The `roots`
    /// stay live until the end of the step.
    pub fn peak_words(&self, flow: &Flow, roots: &[Instance]) -> f64 {
        let position = |instance: Instance| self.computed.binary_search(&instance).ok();
        let (mut order, mut is_seen) = (Vec::new(), vec![false; self.computed.len()]);
        let mut users = vec![0; self.computed.len()];
        let roots = roots.iter().rev().filter_map(|&root| position(root));
        let mut stack: Vec<_> = roots.map(|root| (root, None)).collect();
        while let Some((next, uses)) = stack.pop() {
            if let Some(uses) = uses {
                order.push((next, uses));
                continue;
            }
            users[next] += 1;
            if !std::mem::replace(&mut is_seen[next], true) {
                let uses: Vec<_> = flow
                    .uses(self.computed[next])
                    .filter_map(position)
                    .collect();
                let first = stack.len();
                stack.extend(uses.iter().rev().map(|&used| (used, None)));
                stack.insert(first, (next, Some(uses)));
            }
        }

        let words = |position: usize| flow.words(self.computed[position]);
        let is_load =
            |position: usize| flow.nodes[self.computed[position].node].kind == NodeKind::Load;
        let early = order
            .extract_if(.., |each| is_load(each.0))
            .take(EARLY_LOADS);
        let mut live: f64 = early.map(|(position, _)| words(position)).sum();
        let mut peak = live;
        for (position, uses) in order {
            live += words(position);
            peak = peak.max(live);
            for used in uses {
                users[used] -= 1;
                live -= if users[used] == 0 { words(used) } else { 0.0 };
            }
        }
        peak
    }
}
