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

/// What one run of a pipeline decided. If the pipeline fails, this holds what came before.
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

/// A rule of the simplifier, and how often one run of that used it.
pub struct FiredRule {
    /// Its name.
    pub name: &'static str,
    /// What it rewrites, and to what.
    pub text: String,
    /// How many times it fired.
    pub count: usize,
}

/// Which stages share a kernel, and where each temp lives.
#[derive(Default)]
pub struct FusionDecisions {
    /// The keys of each stage, after the planner's last run.
    pub stages: StagePins,
    /// The name of a stage, and why its results live where they do; for each run of the planner.
    pub reasons: Vec<(String, String)>,
    /// The program with the first plan that was made for stages on temps.
    pub program: Option<Module>,
    /// Whether fusion went on to obey that plan.
    pub is_applied: bool,
}

impl Decisions {
    /// Takes a module on fields as the latest form of the kernels.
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
