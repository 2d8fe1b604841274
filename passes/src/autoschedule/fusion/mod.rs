//! Decides which stages share a kernel, and where each temp lives until it is read.
//!
//! Every stage gets a `stencil.keep`, and each stage that a kernel stores gets a `stencil.kernel`.
//! `stencil-fusion` obeys these keys. Keys that a stage already has are pins, and stay.
//!
//! The search looks for the shortest time and not the fewest operations: a box filter's tilings
//! with fewer additions are slower.

mod change;
mod clusters;
mod draft;
mod estimate;
mod graph;
mod kernel;
mod order;
mod report;
mod reuse;
mod search;
mod traffic;

use halocline_core::diagnostic::Result;
use halocline_dialects::{
    ir::{Function, Module},
    schedule::{KEEP, KERNEL, MARCH, SPLIT, Split},
    stencil::{Apply, Stage},
};
use itertools::Itertools;

use self::{estimate::CostModel, graph::Graph, search::Search};
use crate::{
    analysis::{InferredBounds, target},
    decisions::{Decisions, stage_pins},
    manager::{Options, Pass},
};

pub(crate) const PASS: Pass = Pass::recording(
    "stencil-plan-fusion",
    "Chooses the kernels, and for each temp whether to compute it again, keep it on chip or store it",
    run,
)
.with_options(&[
    ("target", "cpu, cuda, rocm or vulkan: whose cost model to use"),
    (
        "budget",
        "operations a point that one kernel may spend on computing values again (1000; 2000 on a GPU)",
    ),
]);

/// The operations per point that a kernel may spend on recomputation. The cost model seldom wants
/// more, and the limit bounds compile time.
const CPU_BUDGET: usize = 1000;
const GPU_BUDGET: usize = 2000;

fn run(module: &mut Module, options: &Options, decisions: Option<&mut Decisions>) -> Result<()> {
    let machine = options.target()?;
    let default = if machine.is_gpu() {
        GPU_BUDGET
    } else {
        CPU_BUDGET
    };
    let budget = options.value("budget")?.unwrap_or(default);
    let hardware = target::hardware(module.root(), machine)?;
    let reasons = module.edit(|root, rewriter| {
        let mut reasons = Vec::new();
        for function in Function::all_in(root) {
            let (inferred, stages) = (InferredBounds::of(function), Stage::all_in(*function));
            let names = stages
                .iter()
                .copied()
                .zip(super::pin::names(&stages))
                .collect();
            for block in stages.iter().map(|stage| stage.block()).unique() {
                let graph = Graph::of(block, &inferred, &names);
                let model = CostModel::new(&graph, machine, hardware, budget);
                let mut search = Search::new(&graph, model)?;
                search.improve();
                // A CPU's sliding buffers already save the traffic between neighbouring kernels.
                if machine.is_gpu() && search.merge_clusters() {
                    search.improve();
                }
                for (node, decision) in graph.stages.iter().zip(search.decisions()) {
                    let schedule = node.stage.schedule();
                    schedule.set(rewriter, KEEP, decision.keep);
                    schedule.set(rewriter, KERNEL, decision.kernel.as_deref());
                    let march = decision.march.filter(|_| Apply::of(*node.stage).is_some());
                    schedule.fill(rewriter, MARCH, march);
                    schedule.fill(
                        rewriter,
                        SPLIT,
                        decision.is_split.then_some(Split::Boundary),
                    );
                    reasons.push((node.name.clone(), decision.why));
                }
            }
        }
        Ok(reasons)
    })?;
    if let Some(decisions) = decisions {
        let plan = decisions.fusion.get_or_insert_default();
        plan.stages = stage_pins(module);
        plan.reasons.extend(reasons);
        if !Stage::all_in(module.root())
            .into_iter()
            .any(Stage::writes_fields)
        {
            plan.program.get_or_insert_with(|| module.clone());
        }
    }
    Ok(())
}
