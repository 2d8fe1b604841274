//! What a finished search has decided about each stage, and why.

use std::collections::{HashMap, HashSet};

use halocline_core::geometry::Point;
use halocline_dialects::schedule::Keep;
use itertools::Itertools;

use super::{
    change::Change,
    estimate::{KernelCost, Obstacle},
    graph::StageId,
    search::{KernelId, Search},
};
use crate::autoschedule::choices::Breadth;

/// The most kernels that a reason lists by name. Beyond this it gives only their number.
const MAX_LISTED: usize = 3;

pub struct Decision {
    pub keep: Keep,
    /// The name of the kernel that stores the stage, or `None` if the stage is inlined.
    pub kernel: Option<String>,
    /// The march that the stage's kernel must have, if `keep` pins constrain it.
    pub march: Option<Point>,
    /// Whether the plan assumes that the stage's kernel is split into an interior and boundary
    /// strips.
    pub is_split: bool,
    pub why: String,
}

type Names = HashMap<KernelId, String>;
type Costs = HashMap<KernelId, KernelCost>;

fn listed(names: &Names, kernels: impl IntoIterator<Item = KernelId>) -> String {
    let all = kernels
        .into_iter()
        .map(|id| format!("`{}`", names[&id]))
        .collect_vec();
    match all.len() > MAX_LISTED {
        true => format!("{} kernels", all.len()),
        false => all.join(" and "),
    }
}

impl Search<'_, '_> {
    /// The decision about each stage of the graph.
    pub fn decisions(&mut self) -> Vec<Decision> {
        let (names, count) = (self.kernel_names(), self.graph.stages.len());
        let estimate =
            |(&id, kernel)| Some((id, self.model.estimate_among(kernel, Breadth::Some)?));
        let costs: Costs = self.plan.kernels.iter().filter_map(estimate).collect();
        let decide = |stage: StageId| {
            let (home, pinned) = (self.plan.homes[stage], self.graph.stages[stage].pins.keep);
            let (keep, why) = match home {
                Some(home) => (Keep::Memory, self.why_in_memory(stage, home, &names)),
                None => self.why_inlined(stage, &names, &costs),
            };
            Decision {
                keep: pinned.unwrap_or(keep),
                kernel: home.map(|home| names[&home].clone()),
                march: home.and_then(|home| costs.get(&home)?.march),
                is_split: home.is_some_and(|home| costs.get(&home).is_some_and(|w| w.is_split)),
                why: pinned.map_or(why, |_| "it is pinned".to_owned()),
            }
        };
        (0..count).map(decide).collect()
    }

    /// Names each kernel: by its `kernel` pin, or else after the last stage that it stores.
    fn kernel_names(&self) -> Names {
        let stages = &self.graph.stages;
        let pinned: HashSet<&str> = stages
            .iter()
            .filter_map(|stage| stage.pins.kernel)
            .collect();
        let name = |roots: Vec<StageId>| {
            let mut own = stages[roots[roots.len() - 1]].name.clone();
            while pinned.contains(own.as_str()) {
                own.push('_');
            }
            let stated = roots.iter().find_map(|&root| stages[root].pins.kernel);
            stated.map_or(own, str::to_owned)
        };
        let kernels = self.plan.kernels.iter();
        kernels
            .map(|(&id, kernel)| (id, name(kernel.root_ids().collect())))
            .collect()
    }

    fn why_in_memory(&mut self, stage: StageId, home: KernelId, names: &Names) -> String {
        if let Some(why) = self.graph.stages[stage].stored {
            return why.to_owned();
        }
        let Some(outcome) = self.outcome(Change::Inline(stage)) else {
            return "it is pinned".to_owned();
        };
        let readers = listed(
            names,
            self.readers(stage).into_iter().filter(|&id| id != home),
        );
        let result = match self.seconds(&outcome) {
            Ok((before, after)) if after < 1.005 * before => "would gain nothing".to_owned(),
            Ok((before, after)) => {
                format!("would take {:.0}% longer", 100.0 * (after / before - 1.0))
            }
            Err(Obstacle::Budget) => "would pass the budget for computing values again".to_owned(),
            Err(Obstacle::Shapes) => "would join results of unlike shapes".to_owned(),
        };
        format!("computing it in {readers} {result}")
    }

    fn why_inlined(&self, stage: StageId, names: &Names, costs: &Costs) -> (Keep, String) {
        let (mut shared, mut apart) = (0.0, 0);
        for host in &self.plan.hosts[stage] {
            let cost = costs.get(host);
            let copies = cost.map_or((1.0, 1), |cost| cost.copies[&stage]);
            // A stage that is read only under guards appears in no window. Count it once.
            let copies = if copies.1 == 0 { (1.0, 1) } else { copies };
            (shared, apart) = (shared + copies.0, apart + copies.1);
        }
        let hosts = listed(names, self.plan.hosts[stage].iter().copied());
        if apart <= 1 {
            (Keep::Chip, format!("{hosts} uses it where it is computed"))
        } else if shared < apart as f64 {
            let times = format!("about {shared:.1} times a point, not {apart}");
            (
                Keep::Chip,
                format!("neighbours in {hosts} share it, and compute it {times}"),
            )
        } else {
            let cost = format!("computing it {apart} times a point in {hosts}");
            (
                Keep::Recompute,
                format!("{cost} is cheaper than storing it"),
            )
        }
    }
}
