//! Moves an expression that an apply computes at several offsets into a stage of its own.
//!
//! ```text
//! %r = apply { f(%a[1]) - f(%a[0]) }   ⇒   %t = apply { f(%a[0]) }; %r = apply { %t[1] - %t[0] }
//! ```
//!
//! Only expressions that every point computes are moved, and the bounding box of the reads of each
//! input stays the same. Inlining the new stage restores the original.

use std::{array, collections::BTreeMap};

use halocline_core::{
    diagnostic::Result,
    element::Scalar,
    geometry::{Bounds, Point},
};
use halocline_dialects::{
    ir::{Op, Rewriter, Value},
    schedule::NAME,
    stencil::{Apply, Grid},
};
use itertools::Itertools;

use super::terms::{Term, Terms};
use crate::transform::splice::StageBody;

const MAX_NEW_STAGES: usize = 16;

/// Moves the apply's repeated expressions into new stages where that pays, and returns how many it
/// made.
pub fn extract_stages<'a>(apply: Apply<'a>, rewriter: &Rewriter<'a>) -> Result<usize> {
    let terms = Terms::of(*apply);
    let models = choose(apply, &terms);
    if models.is_empty() {
        return Ok(0);
    }
    let values = apply.body().ops().into_iter().flat_map(Op::results);
    let copies = values.into_group_map_by(|&value| terms.get(value).form);
    // Operands first, so that the later stages read the earlier ones.
    for (number, &model) in (1..).zip(models.iter().rev()) {
        let origin = terms.get(model);
        let offset =
            |copy| array::from_fn(|axis| terms.get(copy).offset()[axis] - origin.offset()[axis]);
        let copies = copies[&origin.form]
            .iter()
            .map(|&copy| (copy, offset(copy)));
        let stage = split_off(apply, model, &copies.collect_vec(), rewriter)?;
        if let Some(name) = apply.schedule().get(NAME) {
            let name = match number {
                1 => format!("{name}.shared"),
                _ => format!("{name}.shared{number}"),
            };
            stage.schedule().set(rewriter, NAME, name.as_str());
        }
    }
    Ok(models.len())
}

/// One representative value of each form that is to become a stage, users before operands.
///
/// A form counts as repeated only if it still occurs at several offsets once the larger expressions
/// that contain it have become stages.
fn choose<'a>(apply: Apply<'a>, terms: &Terms<'a>) -> Vec<Value<'a>> {
    /// For each form, the values of it that are needed, keyed by their term and by the number of
    /// the stage that needs them.
    type Needs<'a> = BTreeMap<usize, BTreeMap<(Term, usize), Value<'a>>>;
    let need = |needs: &mut Needs<'a>, values: Vec<Value<'a>>, stage: usize| {
        for value in values {
            let term = terms.get(value);
            needs
                .entry(term.form)
                .or_default()
                .entry((term, stage))
                .or_insert(value);
        }
    };
    let (mut needs, mut models) = (Needs::new(), Vec::new());
    need(&mut needs, apply.body().yielded(), 0);
    while let Some((_, copies)) = needs.pop_last() {
        let mut kept = copies
            .iter()
            .map(|(&(_, stage), &value)| (value, stage))
            .collect_vec();
        let distance =
            |value: &Value<'a>| terms.get(*value).offset().map(i64::abs).iter().sum::<i64>();
        if let Some(central) = copies.values().copied().min_by_key(distance)
            && !copies.keys().map(|key| key.0).all_equal()
            && models.len() < MAX_NEW_STAGES
            && is_worth_a_stage(apply, terms, central)
        {
            models.push(central);
            kept = vec![(central, models.len())];
        }
        for (value, stage) in kept {
            need(
                &mut needs,
                value.producer().map(Op::captures).unwrap_or_default(),
                stage,
            );
        }
    }
    models
}

fn is_worth_a_stage<'a>(apply: Apply<'a>, terms: &Terms<'a>, value: Value<'a>) -> bool {
    let term = terms.get(value);
    terms.facts(term).is_worth_sharing()
        && value.ty().as_scalar().is_some_and(Scalar::is_float)
        && apply.axes().iter().all(|axis| term.at[axis].is_some())
}

/// Computes `model` in a new apply, and reads that in place of each of the copies.
fn split_off<'a>(
    apply: Apply<'a>,
    model: Value<'a>,
    copies: &[(Value<'a>, Point)],
    rewriter: &Rewriter<'a>,
) -> Result<Apply<'a>> {
    let hull = |own: Bounds| {
        copies
            .iter()
            .map(|copy| own.shifted(copy.1))
            .fold(own, Bounds::hull)
    };
    let grid = Grid::temp(apply.axes(), model.ty()).with_bounds(apply.bounds().map(hull));
    let (stage, body) = rewriter.before(**apply).apply(&[grid.ty()]);
    let computed =
        StageBody::splicer(rewriter, *stage, **apply).evaluate(apply, &[model], [0; 3])?;
    body.stencil_return(&[computed[0].value], [1; 3]);
    // The new stage must not inherit the schedule keys of the apply that it came from.
    for (name, _) in stage.annotations() {
        rewriter.set_attribute(**stage, &name, None);
    }
    let parameter = apply.add_input(rewriter, stage.result(0));
    for &(copy, offset) in copies {
        let place = rewriter.before(copy.producer().expect("it is computed"));
        rewriter.replace_uses(copy, place.access(parameter, offset));
    }
    Ok(stage)
}
