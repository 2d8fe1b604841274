//! Which kernels are cut into an interior and boundary strips.

use halocline_core::{diagnostic::Result, geometry::Bounds};
use halocline_dialects::{
    ir::{Attribute, Function, Op},
    stencil::Apply,
};

use crate::analysis::{domain, flow::Work, is_thin};

/// Whether a kernel's `"boundary"` is compiled apart from its interior, or `"none"` of it is.
pub const SPLIT: &str = "stencil.split";

/// The values of [`SPLIT`].
pub const SPLITS: [&str; 2] = ["boundary", "none"];

/// On a boundary strip: the name of the kernel that it was cut from.
pub const STRIP_OF: &str = "stencil.strip_of";

/// The most operations of a kernel that is split unless a pin says so. Each strip has nearly all of
/// them, with none shared among neighbours, so more would take long to compile.
pub(crate) const MAX_SPLIT_CODE: f64 = 3000.0;

/// What [`SPLIT`] says on a stage: whether it is to be split.
pub(crate) fn pinned(stage: Op) -> Result<Option<bool>> {
    let read = |attribute: Attribute| {
        let word = attribute.as_string().filter(|word| SPLITS.contains(word));
        let needs = || format!("`{SPLIT}` needs \"boundary\" or \"none\", not {attribute}");
        Ok(word.ok_or_else(|| stage.error(needs()))? == SPLITS[0])
    };
    stage.attribute(SPLIT).map(read).transpose()
}

/// Whether a stage on `bounds` covers so little of the domain that its own strips would not count.
pub(crate) fn is_marginal(stage: Apply, bounds: Bounds) -> bool {
    let domain = Function::around(**stage).map_or(bounds.size(), domain);
    let whole = Bounds::new([0; 3], domain).projected(stage.axes(), stage.axes());
    is_thin(bounds.volume(), whole)
}

/// Whether an apply that runs on `bounds` is to be split.
pub(crate) fn may_split(apply: Apply, bounds: Bounds) -> Result<bool> {
    let code = || {
        let ops = apply.descendants().into_iter();
        let ops = ops.filter(|op| !op.is("arith.constant"));
        ops.map(|op| Work::of_op(op).code).sum::<f64>()
    };
    let by_default = || !is_marginal(apply, bounds) && code() <= MAX_SPLIT_CODE;
    Ok(pinned(**apply)?.unwrap_or_else(by_default))
}
