//! Which kernels are cut into an interior and boundary strips.

use halocline_core::geometry::Bounds;
use halocline_dialects::{
    ir::{
        Function, Op, Value,
        ops::{arith, scf, stencil},
    },
    schedule::{SPLIT, Split},
    stencil::{Apply, Stage, Store},
};
use itertools::chain;

use crate::analysis::{domain, flow::Work, interior, is_thin, model_domain};

/// The largest kernel, in operations, that is split unless the `split` key is pinned. Each strip
/// copies nearly all the code, so splitting larger kernels would take long to compile.
pub(crate) const MAX_SPLIT_CODE: f64 = 3000.0;

/// A GPU hides this many guarded reads behind the traffic of each field that a kernel reads or writes.
const GUARDS_PER_FIELD: usize = 2;

/// A stage is not split if the model that it belongs to has this many times as many points. On such a
/// coarse grid, strips would save little of a step, and cost as much to compile as on the finest.
const COARSE: i64 = 64;

/// Whether a stage on `bounds` covers so little of the domain that splitting off its boundary
/// strips would gain nothing.
pub(crate) fn is_marginal(stage: Apply, bounds: Bounds) -> bool {
    let function = Function::around(**stage);
    let whole = |size| Bounds::new([0; 3], size).projected(stage.axes(), stage.axes());
    let is_coarse = |finest| bounds.volume().saturating_mul(COARSE) <= whole(finest).volume();
    is_thin(
        bounds.volume(),
        whole(function.map_or(bounds.size(), domain)),
    ) || function.and_then(model_domain).is_some_and(is_coarse)
}

/// Whether an apply that runs on `bounds` is to be split.
pub(crate) fn may_split(apply: Apply, bounds: Bounds, is_for_gpu: bool) -> bool {
    let code = || {
        let ops = apply.descendants().into_iter();
        let ops = ops.filter(|op| !op.is(arith::CONSTANT));
        ops.map(|op| Work::of_op(op).code).sum::<f64>()
    };
    let by_default = || {
        !is_marginal(apply, bounds)
            && code() <= MAX_SPLIT_CODE
            && !(is_for_gpu && has_cheap_guards(apply, bounds))
    };
    apply
        .schedule()
        .get(SPLIT)
        .map_or_else(by_default, |split| split == Split::Boundary)
}

/// Whether the branches of a stage hold nothing but reads at fixed offsets, as those of a constant
/// boundary do.
pub(crate) fn only_guards_reads(stage: Stage) -> bool {
    let allowed = [
        scf::IF,
        scf::YIELD,
        arith::CMPI,
        arith::CONSTANT,
        stencil::INDEX,
        stencil::ACCESS,
    ];
    let is_allowed =
        |op: Op| allowed.contains(&op.name()) || !is_guarded(op) && !op.is(stencil::DYN_ACCESS);
    stage.descendants().into_iter().all(is_allowed)
}

fn is_guarded(op: Op) -> bool {
    op.ancestors().any(|outer| outer.is(scf::IF))
}

/// Whether an apply would be cut along i only to save a few tests that guard reads. On a GPU those are
/// predicated loads, while a strip at an end of i fetches a cache line of every row and field again.
fn has_cheap_guards(apply: Apply, bounds: Bounds) -> bool {
    let ops = apply.descendants().into_iter();
    let reads = ops.filter(|&op| op.is(stencil::ACCESS) && is_guarded(op));
    let values = chain(apply.inputs(), apply.results());
    let fields = values.filter(|value| {
        value
            .ty()
            .as_grid()
            .is_some_and(|grid| grid.axes == apply.axes())
    });
    only_guards_reads(*apply)
        && !overruns_a_field(apply, bounds)
        && (1..=GUARDS_PER_FIELD * fields.count()).contains(&reads.count())
        && interior(*apply, bounds, &[]).range(0) != bounds.range(0)
}

/// Whether a result is stored to a field that is smaller than `bounds`. Unless the apply is cut, that
/// result needs a temporary and a copy.
fn overruns_a_field(apply: Apply, bounds: Bounds) -> bool {
    let users = apply.results().into_iter().flat_map(Value::users);
    let mut rooms = users.filter_map(|user| Store::of(user)?.field().grid().bounds);
    rooms.any(|room| !room.includes(bounds))
}
