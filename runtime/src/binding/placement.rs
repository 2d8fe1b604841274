//! Checks that the origins inferred for arrays are unambiguous, and guesses the intended domain
//! when the sizes of arrays disagree.

use std::{array, cmp::Reverse};

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    geometry::{AXIS_NAMES, Bounds, Point},
    signature::{FieldParameter, Outline},
};
use itertools::{Itertools, izip};

use super::arrays::{Argument, View};

/// One dimension of an array whose field the program accesses.
#[derive(Clone, Copy)]
struct Span<'a> {
    name: &'a str,
    field: &'a FieldParameter,
    touched: Bounds,
    view: &'a View,
    dimension: usize,
}

impl Span<'_> {
    fn size(self) -> i64 {
        self.view.shape[self.dimension]
    }
}

/// For each accessed array that has the grid axis `axis`, its dimension along that axis.
fn spans<'a>(
    outline: &'a Outline,
    arguments: &'a [Argument],
    axis: usize,
) -> impl Iterator<Item = Span<'a>> + Clone {
    let all = izip!(&outline.signature.parameters, arguments, &outline.touched);
    all.filter_map(move |(parameter, argument, &touched)| {
        let (Some(field), Argument::Array(view)) = (&parameter.field, argument) else {
            return None;
        };
        let dimension = field.axes.iter().position(|own| own == axis)?;
        Some(Span {
            name: &parameter.name,
            field,
            touched: touched?,
            view,
            dimension,
        })
    })
}

/// Rejects two arrays of equal length along an axis that would get different origins, since the
/// caller probably means index n of both to be the same grid point. The pair is accepted if one
/// origin is explicit, and the other is either explicit too or forced by an exact fit.
///
/// If `are_bounds_stated`, as in MLIR programs, an array of exactly its field's size counts as
/// having an explicit origin.
pub fn check(
    outline: &Outline,
    arguments: &[Argument],
    may_be_wider: bool,
    are_bounds_stated: bool,
) -> Result<()> {
    let is_open =
        |argument: &Argument| matches!(argument, Argument::Array(View { origin: None, .. }));
    if !arguments.iter().any(is_open) {
        return Ok(());
    }
    for (axis, axis_name) in AXIS_NAMES.iter().enumerate() {
        let origin = |span: Span| {
            let (along, boxes) = ((span.dimension, axis), (span.field.bounds, span.touched));
            span.view
                .origin_along(along, boxes, outline.signature.domain, may_be_wider)
                .unwrap_or(0)
        };
        let is_exact = |span: Span| span.size() == span.field.bounds.size()[axis];
        let is_stated =
            |span: Span| span.view.origin.is_some() || are_bounds_stated && is_exact(span);
        let is_meant = |a: Span, b: Span| is_stated(a) && (is_stated(b) || is_exact(b));
        let mut pairs = spans(outline, arguments, axis).tuple_combinations();
        let clash = pairs.find(|&(a, b)| {
            a.size() == b.size() && !is_meant(a, b) && !is_meant(b, a) && origin(a) != origin(b)
        });
        if let Some((a, b)) = clash {
            let (size, [first, second]) = (a.size(), [a, b].map(origin));
            let (a, b) = (a.name, b.name);
            return Err(Diagnostic::new(format!(
                "`{a}` and `{b}` both have {size} points along {axis_name}, but the domain would begin at \
                 index {first} of `{a}` and at index {second} of `{b}`"
            ))
            .note("if their indices go together, give both the same `origin`")
            .note(format!("if they are shifted so, give `{a}` the origin {first} and `{b}` the origin {second} along {axis_name}")));
        }
    }
    Ok(())
}

/// Chooses the domain by majority vote among the arrays with no explicit origin; the smallest size
/// wins a tie. Also returns, for each axis on which they disagree, a note that names the majority.
pub fn vote(outline: &Outline, arguments: &[Argument]) -> (Point, Vec<String>) {
    let mut notes = Vec::new();
    let domain = array::from_fn(|axis| {
        let own = outline.signature.domain[axis];
        let open = spans(outline, arguments, axis).filter(|span| span.view.origin.is_none());
        let votes = open.map(|span| {
            (
                own + span.size() - span.field.bounds.size()[axis],
                span.name,
            )
        });
        let votes = votes.into_group_map();
        let winner = votes
            .iter()
            .max_by_key(|&(&size, names)| (size > 0, names.len(), Reverse(size)));
        let Some((&size, names)) = winner.filter(|&(&size, _)| size > 0 && votes.len() > 1) else {
            return own;
        };
        let names = names.iter().map(|name| format!("`{name}`")).join(", ");
        notes.push(format!(
            "the domain has {size} points along {}, by {names}",
            AXIS_NAMES[axis]
        ));
        size
    });
    (domain, notes)
}
