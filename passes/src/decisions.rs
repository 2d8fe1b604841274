//! What the planners decided, as data for `explain`, the tuner and the fuzzer.
//!
//! A pass that decides is handed a [`Decisions`] to add to, if the caller has asked for one. An
//! ordinary compile has none, and so copies and formats nothing.

use std::collections::BTreeMap;

use halocline_dialects::{
    ir::Module,
    schedule::{NAME, Pins},
    stencil::Stage,
};

/// The values of the schedule's keys, by the name of their stage.
pub type StagePins = BTreeMap<String, Pins>;

/// What one run of a pipeline decided. If the pipeline fails, this holds the decisions up to then.
#[derive(Default)]
pub struct Decisions {
    /// The simplifier's rules that fired, in order.
    pub rules: Vec<FiredRule>,
    /// What the user pinned, in the source or in a schedule.
    pub pinned: StagePins,
    /// What the fusion planner decided, if it ran.
    pub fusion: Option<FusionDecisions>,
    /// The program with one scheduled stage for each kernel, if it was bufferised.
    pub kernels: Option<Module>,
}

/// A rule of the simplifier, and how often it fired in one run of the simplifier.
pub struct FiredRule {
    /// The rule's name.
    pub name: &'static str,
    /// The rule as `pattern => replacement`, with its condition.
    pub text: String,
    /// How many times the rule fired.
    pub count: usize,
}

/// Which stages share a kernel, and where each temp lives.
#[derive(Default)]
pub struct FusionDecisions {
    /// The keys of each stage, after the planner's last run.
    pub stages: StagePins,
    /// Pairs of a stage's name and the reason for its `keep` key, from every run of the planner.
    pub reasons: Vec<(String, String)>,
    /// A copy of the program just after it was first planned with all its stages still on temps.
    pub program: Option<Module>,
    /// Whether `stencil-fusion` then applied the plan in `program`.
    pub is_applied: bool,
}

impl Decisions {
    /// Records a copy of a bufferised module as the latest form of the kernels, if it has any
    /// stages.
    pub(crate) fn record_kernels(&mut self, module: &Module) {
        if !Stage::all_in(module.root()).is_empty() {
            self.kernels = Some(module.clone());
        }
    }
}

/// The keys of each stage that has a name.
pub(crate) fn stage_pins(module: &Module) -> StagePins {
    let schedules = Stage::all_in(module.root())
        .into_iter()
        .map(|stage| stage.schedule());
    let named = schedules.filter_map(|each| Some((each.get(NAME)?.to_owned(), each.pins())));
    named.collect()
}
