//! Decides which stages share a kernel, and where each temp lives until it is read.
//!
//! Every stage gets a `stencil.keep`, and each that a kernel stores gets a `stencil.kernel`.
//! `stencil-fusion` obeys them. Those that are there already are pins, and stay.

mod change;
mod estimate;
mod graph;
mod order;
mod report;
mod reuse;
mod search;

use halocline_core::diagnostic::Result;
use halocline_dialects::{
    ir::{Function, Module, Remark},
    stencil::{Apply, Stage},
};
use itertools::Itertools;

use self::{estimate::CostModel, graph::Graph, search::Search};
use super::{
    keep::{KEEP, KERNEL},
    schedule::{MARCH, fill, target},
};
use crate::{
    analysis::{InferredBounds, target},
    manager::{Options, Pass},
    transform::split::strips::{SPLIT, SPLITS},
};

const NAME: &str = "stencil-plan-fusion";

pub(crate) const PASS: Pass = Pass::new(
    NAME,
    "Chooses the kernels, and for each temp whether to compute it again, keep it on chip or store it",
    run,
)
.with_options(&[
    ("target", "cpu or cuda: whose costs to weigh"),
    (
        "budget",
        "operations a point that one kernel may spend on computing values again (1000)",
    ),
]);

/// The model seldom wants more, and it bounds the time to compile.
const DEFAULT_BUDGET: usize = 1000;

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let budget = options.value("budget")?.unwrap_or(DEFAULT_BUDGET);
    let machine = target(options)?;
    let hardware = target::hardware(module.root(), machine)?;
    let remarks = module.edit(|root, rewriter| {
        let (context, mut remarks) = (root.context(), Vec::new());
        for function in Function::all_in(root) {
            let (inferred, stages) = (InferredBounds::of(function), Stage::all_in(*function));
            let names = stages
                .iter()
                .copied()
                .zip(super::pin::names(&stages))
                .collect();
            for block in stages.iter().map(|stage| stage.block()).unique() {
                let graph = Graph::of(block, &inferred, &names)?;
                let model = CostModel::new(&graph, machine, hardware, budget);
                let mut search = Search::new(&graph, model)?;
                search.improve();
                for (node, decision) in graph.stages.iter().zip(search.decisions()) {
                    let (op, kernel) = (*node.stage, decision.kernel.as_deref());
                    rewriter.set_attribute(op, KEEP, context.string(decision.keep.name()));
                    rewriter.set_attribute(op, KERNEL, kernel.map(|name| context.string(name)));
                    let march = decision.march.filter(|_| Apply::of(op).is_some());
                    fill(rewriter, op, MARCH, march.map(|it| context.integers(&it)));
                    let split = decision.is_split.then(|| context.string(SPLITS[0]));
                    fill(rewriter, op, SPLIT, split);
                    remarks.push(Remark {
                        pass: NAME,
                        subject: node.name.clone(),
                        text: decision.why,
                        count: 1,
                    });
                }
            }
        }
        Ok(remarks)
    })?;
    module.remarks.extend(remarks);
    Ok(())
}
