//! Simplifies the arithmetic of each stage, and shares what occurs at several offsets.
//!
//! First [`mod@gather`] joins statements that belong together, [`mod@fold`] drops what the ranges
//! of values make needless, and [`mod@merge`] makes one computation of like branches.
//! [`terms`] names each value by its form and its shift. Each block's [`formula`] is regrouped, in
//! fast mode, and saturated under the [`rules`]. Then [`mod@share`] makes stages of repeated forms.

mod extract;
mod extrema;
mod fold;
mod formula;
mod gather;
mod knowledge;
mod language;
mod merge;
mod numbering;
mod operator;
mod product;
mod range;
mod reciprocal;
mod regroup;
mod rules;
mod saturate;
mod scoped;
mod share;
mod sum;
mod terms;
#[cfg(test)]
mod tests;
mod unify;

use std::{iter::repeat_n, sync::LazyLock};

use halocline_core::{diagnostic::Result, element::Scalar};
use halocline_dialects::{
    ir::{Attribute, Module, Op, Pattern, Rewriter},
    stencil::{Apply, Stage},
};
use itertools::Itertools;

use self::{
    fold::{Extrema, TempRanges},
    formula::Formula,
    language::Rewrite,
    operator::Operator,
    product::merge_products,
    regroup::regroup,
    rules::Fired,
    saturate::saturate,
    terms::Terms,
};
use crate::{
    decisions::{Decisions, FiredRule},
    manager::{Options, Pass},
    transform::{canonicalize::drop_spare_inputs, fast_math},
};

pub(crate) const PASS: Pass = Pass::recording(
    "stencil-simplify",
    "Simplifies arithmetic, and makes a stage of what is computed at several offsets",
    run,
)
.with_options(&[
    (
        "fast",
        "also use the rules that change bits, as it does after `stencil-fast-math`",
    ),
    (
        "fused",
        "leaves the stages and the order of sums as they are, for a run after fusion",
    ),
    (
        "simplify",
        "false makes it do nothing, as `stencil-optimize` may ask",
    ),
]);

/// A larger block is cut into stretches of this many operations, each a formula of its own. That
/// keeps the time linear, and bounds the depth of recursion.
const MAX_OPERATIONS: usize = 2000;

static STRICT: LazyLock<Vec<Rewrite>> =
    LazyLock::new(|| rules::STRICT.iter().map(Rewrite::new).collect());
static FAST: LazyLock<Vec<Rewrite>> =
    LazyLock::new(|| rules::FAST.iter().map(Rewrite::new).collect());
static POWERS: LazyLock<Vec<Rewrite>> =
    LazyLock::new(|| rules::POWERS.iter().map(Rewrite::new).collect());
static FUSED: LazyLock<Vec<Rewrite>> =
    LazyLock::new(|| rules::FUSED.iter().map(Rewrite::new).collect());

/// One stage, as a step finds it.
struct Site<'s, 'a> {
    stage: Stage<'a>,
    rewriter: &'s Rewriter<'a>,
    /// The flags of fast mode, if the stage is in that.
    fast: Option<Attribute<'a>>,
    /// What the step has learnt of the stages before.
    temps: &'s mut TempRanges<'a>,
}

/// Changes one stage.
type StageRewrite = fn(Site) -> Result<Fired>;

fn run(module: &mut Module, options: &Options, decisions: Option<&mut Decisions>) -> Result<()> {
    if options.value("simplify")? == Some(false) {
        return Ok(());
    }
    if options.flag("fast")? {
        fast_math::allow(module)?;
    }
    let mut fired = Fired::new();
    // Each step takes all that it finds to be needed.
    tidy(module)?;
    let steps: &[StageRewrite] = match options.flag("fused")? {
        true => &[fold, merge, reciprocals, simplify_in_order, extrema],
        false => &[
            gather,
            fold,
            merge,
            reciprocals,
            simplify,
            shared_stages,
            fuse,
            extrema,
        ],
    };
    for &step in steps {
        let fresh = each_stage(module, step)?;
        if !fresh.is_empty() {
            tidy(module)?;
        }
        fired.extend(fresh);
    }
    if let Some(decisions) = decisions {
        let counts = fired.iter().counts();
        decisions
            .rules
            .extend(fired.iter().unique().map(|rule| FiredRule {
                name: rule.name,
                text: rule.text(),
                count: counts[rule],
            }));
    }
    Ok(())
}

/// Drops dead operations, and the inputs that only they used.
fn tidy(module: &mut Module) -> Result<()> {
    module.rewrite(
        &["stencil.apply", "stencil.sweep"].map(|root| Pattern::new(root, drop_spare_inputs)),
    )
}

/// An unrolled apply is left alone: which of its reads are made depends on the lane.
fn each_stage(module: &mut Module, step: StageRewrite) -> Result<Fired> {
    module.edit(|root, rewriter| {
        let (flags, mut fired) = (fast_math::flags(root.context()), Fired::new());
        let mut temps = TempRanges::new();
        for stage in Stage::all_in(root) {
            if !Apply::of(*stage).is_some_and(Apply::is_unrolled) {
                let is_fast = fast_math::is_allowed_in(*stage, flags);
                fired.extend(step(Site {
                    stage,
                    rewriter,
                    fast: is_fast.then_some(flags),
                    temps: &mut temps,
                })?);
            }
        }
        Ok(fired)
    })
}

fn gather(site: Site) -> Result<Fired> {
    let count = Apply::of(*site.stage).map_or(Ok(0), |apply| {
        gather::gather(apply, site.rewriter, site.fast.is_some())
    })?;
    Ok(repeat_n(&rules::GATHER, count).collect())
}

fn fold(site: Site) -> Result<Fired> {
    Ok(fold::fold(
        site.stage,
        site.rewriter,
        site.fast,
        site.temps,
        Extrema::Keep,
    ))
}

fn extrema(site: Site) -> Result<Fired> {
    Ok(fold::fold(
        site.stage,
        site.rewriter,
        site.fast,
        site.temps,
        Extrema::Select,
    ))
}

fn merge(site: Site) -> Result<Fired> {
    let count = merge::merge(site.stage, site.rewriter, site.fast);
    Ok(repeat_n(&rules::MERGE_BRANCHES, count).collect())
}

fn reciprocals(site: Site) -> Result<Fired> {
    let share = |flags| reciprocal::reuse_reciprocals(site.stage, site.rewriter, flags);
    Ok(repeat_n(&rules::OUTER_RECIPROCAL, site.fast.map_or(0, share)).collect())
}

fn simplify(site: Site) -> Result<Fired> {
    simplify_with(site, regroup)
}

/// The planner has counted on what neighbouring points share, which another order of sums might lose.
fn simplify_in_order(site: Site) -> Result<Fired> {
    simplify_with(site, |_| ())
}

fn simplify_with(site: Site, regroup: fn(&mut Formula)) -> Result<Fired> {
    let is_fast = site.fast.is_some();
    let rewrites = STRICT.iter().chain(FAST.iter().filter(|_| is_fast));
    let (rewrites, powers) = (rewrites.collect_vec(), POWERS.iter().collect_vec());
    Ok(change_formulas(site, |formula| {
        if is_fast {
            if formula.has_routines() {
                saturate(formula, &powers);
            }
            merge_products(formula);
            regroup(formula);
        }
        saturate(formula, &rewrites);
    }))
}

fn shared_stages(site: Site) -> Result<Fired> {
    let count = Apply::of(*site.stage)
        .map_or(Ok(0), |apply| share::extract_stages(apply, site.rewriter))?;
    Ok(repeat_n(&rules::SHARE, count).collect())
}

fn fuse(site: Site) -> Result<Fired> {
    let change = |formula: &mut Formula| saturate(formula, &FUSED.iter().collect_vec());
    Ok(match site.fast {
        Some(_) => change_formulas(site, change),
        None => Fired::new(),
    })
}

fn change_formulas(site: Site, change: impl Fn(&mut Formula)) -> Fired {
    let (mut terms, mut fired) = (Terms::of(site.stage), Fired::new());
    let blocks = [*site.stage]
        .into_iter()
        .chain(site.stage.descendants())
        .flat_map(Op::blocks);
    // Inner blocks and later stretches first, so that none meets a value that is new to `terms`.
    for block in blocks.rev() {
        for ty in [Scalar::F32, Scalar::F64] {
            let mut ops = block.ops();
            ops.retain(|&op| {
                Operator::of(op).is_some() && op.result(0).ty().as_scalar() == Some(ty)
            });
            for stretch in ops.chunks(MAX_OPERATIONS).rev() {
                let mut formula = Formula::read(&mut terms, stretch, ty, site.rewriter);
                if !formula.roots.is_empty() {
                    change(&mut formula);
                }
                fired.extend(formula.write(site.rewriter, site.fast));
            }
        }
    }
    fired
}
