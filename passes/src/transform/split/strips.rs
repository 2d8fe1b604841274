//! Which kernels are cut into an interior and boundary strips.

use halocline_core::geometry::Bounds;
use halocline_dialects::{
    ir::{Function, ops::arith},
    schedule::{SPLIT, Split},
    stencil::Apply,
};

use crate::analysis::{domain, flow::Work, is_thin};

/// The largest kernel, in operations, that is split unless the `split` key is pinned. Each strip
/// copies nearly all the code, so splitting larger kernels would take long to compile.
pub(crate) const MAX_SPLIT_CODE: f64 = 3000.0;

/// Whether a stage on `bounds` covers so little of the domain that splitting off its boundary
/// strips would gain nothing.
pub(crate) fn is_marginal(stage: Apply, bounds: Bounds) -> bool {
    let domain = Function::around(**stage).map_or(bounds.size(), domain);
    let whole = Bounds::new([0; 3], domain).projected(stage.axes(), stage.axes());
    is_thin(bounds.volume(), whole)
}

/// Whether an apply that runs on `bounds` is to be split.
pub(crate) fn may_split(apply: Apply, bounds: Bounds) -> bool {
    let code = || {
        let ops = apply.descendants().into_iter();
        let ops = ops.filter(|op| !op.is(arith::CONSTANT));
        ops.map(|op| Work::of_op(op).code).sum::<f64>()
    };
    let by_default = || !is_marginal(apply, bounds) && code() <= MAX_SPLIT_CODE;
    apply
        .schedule()
        .get(SPLIT)
        .map_or_else(by_default, |split| split == Split::Boundary)
}
