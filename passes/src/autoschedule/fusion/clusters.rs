//! Merges a kernel with all of its neighbours at once.
//!
//! The greedy search merges two kernels at a time. It stops short where the first merge pays for
//! recomputing a producer, and only the later ones save the traffic.

use indexmap::{IndexMap, IndexSet};

use super::{change::Change, graph::StageId, search::Search};

/// The most neighbours that a kernel merges with at once.
const MAX_NEIGHBOURS: usize = 8;

/// The most time that a merged cluster may take, as a fraction of its kernels'. The cost model is
/// least exact for large kernels, so the gain must be clear.
const CLEAR_GAIN: f64 = 0.9;

impl Search<'_, '_> {
    /// Merges the clusters that pay, and returns whether there were any.
    pub fn merge_clusters(&mut self) -> bool {
        let mut neighbours = IndexMap::<StageId, IndexSet<StageId>>::new();
        for change in self.changes() {
            if let Change::Merge(a, b) = change
                && let Some((a, b)) = self.first_root(a).zip(self.first_root(b))
                && a != b
            {
                neighbours.entry(a).or_default().insert(b);
                neighbours.entry(b).or_default().insert(a);
            }
        }
        neighbours.retain(|_, others| (2..=MAX_NEIGHBOURS).contains(&others.len()));
        let mut has_changed = false;
        for (centre, others) in neighbours {
            let before = self.plan.clone();
            match self.merge_all(centre, Vec::from_iter(others)) {
                Some(true) => has_changed = true,
                _ => self.plan = before,
            }
        }
        has_changed
    }

    /// Merges as many of `others` as it can into the kernel of `centre`. Returns whether that pays.
    fn merge_all(&mut self, centre: StageId, mut others: Vec<StageId>) -> Option<bool> {
        let (mut apart, mut count) = (self.cost_of(centre)?.seconds, 0);
        // A merge may clear the way for one that another kernel had separated.
        while let Some((place, change, outcome)) =
            others.iter().enumerate().find_map(|(place, &other)| {
                let change = Change::Merge(centre, other);
                Some((place, change, self.outcome(change)?)).filter(|_| self.is_in_order(change))
            })
        {
            apart += self.cost_of(others.remove(place))?.seconds;
            self.apply(change, outcome);
            count += 1;
        }
        let merged = (count > 1).then(|| self.cost_of(centre))??;
        Some(merged.excess.is_none() && merged.seconds < CLEAR_GAIN * apart)
    }
}
