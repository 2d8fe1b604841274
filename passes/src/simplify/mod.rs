//! Simplifies the arithmetic of each stage, and shares expressions that occur at several offsets.
//!
//! First [`mod@gather`] inlines statements that belong together, [`mod@fold`] folds what value
//! ranges decide, and [`mod@merge`] merges the similar sides of branches. [`terms`] then numbers
//! each value by its form, the expression up to a shift, and by its offset. Each block's
//! [`formula`] is reassociated, in fast mode, and goes through equality saturation under the
//! [`rules`]. Then [`mod@share`] makes a new stage of each form that is repeated.

mod counterexample;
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
mod rule_set;
mod rules;
mod saturate;
mod scoped;
mod share;
mod sum;
mod terms;
#[cfg(test)]
mod tests;
mod unify;

use std::iter::repeat_n;

use halocline_core::{diagnostic::Result, element::Scalar};
use halocline_dialects::{
    ir::{Attribute, Module, Op, Rewriter},
    stencil::{Apply, Stage},
};
use itertools::Itertools;

pub use self::rule_set::check_rules;
use self::{
    fold::{Extrema, TempRanges},
    formula::Formula,
    operator::Operator,
    product::merge_products,
    regroup::regroup,
    rule_set::RuleSet,
    rules::Fired,
    saturate::saturate,
    terms::Terms,
};
use crate::{
    decisions::{Decisions, FiredRule},
    manager::{Options, Pass},
    transform::{canonicalize::spare_input_patterns, fast_math},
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

/// The most operations in one formula. A larger block is cut into several, which keeps the time
/// linear and bounds the depth of recursion.
const MAX_OPERATIONS: usize = 2000;

/// The stage that one step of the simplifier is rewriting, with that step's context.
struct Site<'s, 'a> {
    stage: Stage<'a>,
    rewriter: &'s Rewriter<'a>,
    /// The fast-math flags, or `None` if the stage uses strict arithmetic.
    fast: Option<Attribute<'a>>,
    /// The value ranges that this step has inferred for the results of earlier stages.
    temps: &'s mut TempRanges<'a>,
    rules: &'static RuleSet,
}

/// One step of the simplifier: rewrites a stage, and returns the rules that fired.
type StageRewrite = fn(Site) -> Result<Fired>;

fn run(module: &mut Module, options: &Options, decisions: Option<&mut Decisions>) -> Result<()> {
    if options.value("simplify")? == Some(false) {
        return Ok(());
    }
    if options.flag("fast")? {
        fast_math::allow(module)?;
    }
    let rules = RuleSet::of(options.rules.as_deref().unwrap_or_default())?;
    let mut fired = Fired::new();
    // The steps assume that there is no dead code.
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
        let fresh = each_stage(module, step, rules)?;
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
    module.rewrite(&spare_input_patterns())
}

/// Runs `step` on every stage but unrolled applies, in which it depends on the lane which reads are
/// made.
fn each_stage(module: &mut Module, step: StageRewrite, rules: &'static RuleSet) -> Result<Fired> {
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
                    rules,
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
    let reuse = |flags| reciprocal::reuse_reciprocals(site.stage, site.rewriter, flags);
    Ok(repeat_n(&rules::OUTER_RECIPROCAL, site.fast.map_or(0, reuse)).collect())
}

fn simplify(site: Site) -> Result<Fired> {
    simplify_with(site, regroup)
}

/// Simplifies without reassociating sums, for use after fusion. The fusion plan relies on the
/// values that neighbouring points share, which another order of additions might lose.
fn simplify_in_order(site: Site) -> Result<Fired> {
    simplify_with(site, |_| ())
}

fn simplify_with(site: Site, regroup: fn(&mut Formula)) -> Result<Fired> {
    let is_fast = site.fast.is_some();
    let rules = site.rules;
    let rewrites = rules
        .strict
        .iter()
        .chain(rules.fast.iter().filter(|_| is_fast));
    let (rewrites, powers) = (rewrites.collect_vec(), rules.powers.iter().collect_vec());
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
    let rewrites = site.rules.fused.iter().collect_vec();
    let change = |formula: &mut Formula| saturate(formula, &rewrites);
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
    // Go backwards, from inner blocks and later operations, so that no formula uses a value that an
    // earlier rewrite created and that `terms` therefore lacks.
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
