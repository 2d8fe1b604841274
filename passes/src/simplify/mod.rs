//! Simplifies the arithmetic of each stage, and shares what occurs at several offsets.
//!
//! First [`mod@gather`] joins statements that belong together.
//! [`terms`] names each value by its form and its shift. Each block's [`formula`] is regrouped, in
//! fast mode, and saturated under the [`rules`]. Then [`mod@share`] makes stages of repeated forms.

mod extract;
mod formula;
mod gather;
mod language;
mod operator;
mod regroup;
mod rules;
mod saturate;
mod share;
mod sum;
mod terms;
#[cfg(test)]
mod tests;

use std::{iter::repeat_n, sync::LazyLock};

use halocline_dialects::{
    diagnostic::Result,
    ir::{Attribute, Module, Op, Pattern, Remark, Rewriter, Scalar},
    stencil::{Apply, Stage},
};
use itertools::Itertools;

use self::{
    formula::Formula, language::Rewrite, regroup::regroup, rules::Rule, saturate::saturate,
    terms::Terms,
};
use crate::{
    manager::{Options, Pass},
    rewrite::{canonicalize::drop_spare_inputs, fast_math},
};

const NAME: &str = "stencil-simplify";

pub(crate) const PASS: Pass = Pass::new(
    NAME,
    "Simplifies arithmetic, and makes a stage of what is computed at several offsets",
    run,
)
.with_options(&[
    (
        "fast",
        "also use the rules that change bits, as it does after `stencil-fast-math`",
    ),
    (
        "simplify",
        "false makes it do nothing, as `stencil-optimize` may ask",
    ),
]);

/// Larger blocks are left as they are, which bounds the time and the depth of recursion.
const MAX_OPERATIONS: usize = 2000;

static STRICT: LazyLock<Vec<Rewrite>> =
    LazyLock::new(|| rules::STRICT.iter().map(Rewrite::new).collect());
static FAST: LazyLock<Vec<Rewrite>> =
    LazyLock::new(|| rules::FAST.iter().map(Rewrite::new).collect());
static FUSED: LazyLock<Vec<Rewrite>> =
    LazyLock::new(|| rules::FUSED.iter().map(Rewrite::new).collect());

type Fired = Vec<&'static Rule>;

/// Changes one stage. It gets the flags of fast mode, if the stage is in that.
type Step = for<'a> fn(Stage<'a>, &Rewriter<'a>, Option<Attribute<'a>>) -> Result<Fired>;

fn run(module: &mut Module, options: &Options) -> Result<()> {
    if options.value("simplify")? == Some(false) {
        return Ok(());
    }
    if options.flag("fast")? {
        fast_math::allow(module)?;
    }
    let mut fired = Fired::new();
    // Each step takes all that it finds to be needed.
    tidy(module)?;
    for step in [gather as Step, simplify, share, fuse] {
        let fresh = each_stage(module, step)?;
        if !fresh.is_empty() {
            tidy(module)?;
        }
        fired.extend(fresh);
    }
    let counts = fired.iter().counts();
    let remarks = fired.iter().unique().map(|rule| Remark {
        pass: NAME,
        subject: rule.name.to_owned(),
        text: rule.text(),
        count: counts[rule],
    });
    module.remarks.extend(remarks);
    Ok(())
}

/// Drops dead operations, and the inputs that only they used.
fn tidy(module: &mut Module) -> Result<()> {
    module.rewrite(
        &["stencil.apply", "stencil.sweep"].map(|root| Pattern::new(root, drop_spare_inputs)),
    )
}

/// An unrolled apply is left alone: which of its reads are made depends on the lane.
fn each_stage(module: &mut Module, step: Step) -> Result<Fired> {
    module.edit(|root, rewriter| {
        let (flags, mut fired) = (fast_math::flags(root.context()), Fired::new());
        for stage in Stage::all_in(root) {
            if !Apply::of(*stage).is_some_and(Apply::is_unrolled) {
                let is_fast = fast_math::is_allowed_in(*stage, flags);
                fired.extend(step(stage, rewriter, is_fast.then_some(flags))?);
            }
        }
        Ok(fired)
    })
}

fn gather<'a>(
    stage: Stage<'a>,
    rewriter: &Rewriter<'a>,
    fast: Option<Attribute<'a>>,
) -> Result<Fired> {
    let count = Apply::of(*stage).map_or(Ok(0), |apply| {
        gather::gather(apply, rewriter, fast.is_some())
    })?;
    Ok(repeat_n(&rules::GATHER, count).collect())
}

fn simplify<'a>(
    stage: Stage<'a>,
    rewriter: &Rewriter<'a>,
    fast: Option<Attribute<'a>>,
) -> Result<Fired> {
    let rewrites = STRICT
        .iter()
        .chain(fast.iter().flat_map(|_| FAST.iter()))
        .collect_vec();
    Ok(change_formulas(stage, rewriter, fast, |formula| {
        if fast.is_some() {
            regroup(formula);
        }
        saturate(formula, &rewrites);
    }))
}

fn share<'a>(stage: Stage<'a>, rewriter: &Rewriter<'a>, _: Option<Attribute<'a>>) -> Result<Fired> {
    let count = Apply::of(*stage).map_or(Ok(0), |apply| share::share(apply, rewriter))?;
    Ok(repeat_n(&rules::SHARE, count).collect())
}

fn fuse<'a>(
    stage: Stage<'a>,
    rewriter: &Rewriter<'a>,
    fast: Option<Attribute<'a>>,
) -> Result<Fired> {
    let change = |formula: &mut Formula| saturate(formula, &FUSED.iter().collect_vec());
    Ok(match fast {
        Some(_) => change_formulas(stage, rewriter, fast, change),
        None => Fired::new(),
    })
}

fn change_formulas<'a>(
    stage: Stage<'a>,
    rewriter: &Rewriter<'a>,
    flags: Option<Attribute<'a>>,
    change: impl Fn(&mut Formula),
) -> Fired {
    let (mut terms, mut fired) = (Terms::of(stage), Fired::new());
    let blocks = [*stage]
        .into_iter()
        .chain(stage.descendants())
        .flat_map(Op::blocks);
    // Inner blocks first, so that none meets a value that is new to `terms`.
    for block in blocks
        .filter(|block| block.ops().len() <= MAX_OPERATIONS)
        .rev()
    {
        for ty in [Scalar::F32, Scalar::F64] {
            let mut formula = Formula::read(&mut terms, block, ty, rewriter);
            if !formula.roots.is_empty() {
                change(&mut formula);
            }
            fired.extend(formula.write(rewriter, flags));
        }
    }
    fired
}
