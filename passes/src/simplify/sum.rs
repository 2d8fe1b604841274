//! A sum of weighted terms in normal form, and the orders in which it can be added up.

use std::cmp::Reverse;

use halocline_core::{element::Scalar, geometry::step};
use itertools::Itertools;

use super::{
    operator::{Operator, rounded},
    terms::{Term, Terms},
};

/// Two weights count as equal if they differ by no more than this many rounding errors. This
/// decides whether a filter is separable.
const ROUNDINGS: f64 = 8.0;

/// The coefficient of a summand: a constant times some terms that are the same at all points.
#[derive(Clone)]
pub struct Weight {
    pub number: f64,
    pub factors: Vec<Term>,
}

/// One summand, `weight * term`. Without a term it is just the weight.
#[derive(Clone)]
pub struct Part {
    pub weight: Weight,
    pub term: Option<Term>,
}

pub struct Sum {
    /// The summands, sorted by form, then by offset along k, j and i.
    parts: Vec<Part>,
    ty: Scalar,
}

/// A term with a pending sign, which a later addition can absorb by becoming a subtraction.
#[derive(Clone, Copy)]
struct Signed {
    term: Term,
    is_negative: bool,
}

impl From<f64> for Weight {
    fn from(number: f64) -> Self {
        let factors = Vec::new();
        Self { number, factors }
    }
}

impl Weight {
    /// Multiplies the weight by `by`. A product that is not a normal float becomes NaN, so that
    /// [`Sum::new`] rejects the sum rather than lose digits.
    pub fn scale(&mut self, by: f64) {
        let product = self.number * by;
        self.number = if product.is_normal() {
            product
        } else {
            f64::NAN
        };
    }

    /// Removes one occurrence of each of `factors` from the weight, and returns those that it
    /// found.
    fn take(&mut self, factors: &[Term]) -> Vec<Term> {
        let mut take = |factor| {
            Some(
                self.factors
                    .remove(self.factors.binary_search(factor).ok()?),
            )
        };
        factors.iter().filter_map(&mut take).collect()
    }
}

impl Part {
    fn form(&self) -> Option<usize> {
        Some(self.term?.form)
    }

    fn at(&self, axis: usize) -> Option<i64> {
        self.term?.at[axis]
    }

    fn order(&self) -> impl Ord + use<> {
        let place = [2, 1, 0].map(|axis| self.at(axis));
        (
            self.term.is_none(),
            self.form(),
            Reverse(place),
            self.weight.factors.clone(),
        )
    }
}

/// Divides the weights of `parts` by their common factors and by `number`, and returns that
/// divisor.
fn take_common(parts: &mut [Part], number: f64) -> Weight {
    let first = parts[0].weight.factors.clone();
    let factors = parts
        .iter()
        .fold(first, |common, part| part.weight.clone().take(&common));
    for part in parts {
        part.weight.take(&factors);
        part.weight.number /= number;
    }
    Weight { number, factors }
}

impl Sum {
    /// Collects like terms. `None` if a weight is so large or small that a ratio might overflow.
    pub fn new(mut parts: Vec<Part>, ty: Scalar) -> Option<Self> {
        parts.iter_mut().for_each(|part| part.weight.factors.sort());
        parts.sort_by_cached_key(Part::order);
        parts.dedup_by(|next, first| {
            let is_like = next.term == first.term && next.weight.factors == first.weight.factors;
            if is_like {
                first.weight.number += next.weight.number;
            }
            is_like
        });
        let is_moderate = |part: &Part| {
            let square = part.weight.number.powi(2);
            part.weight.number == 0.0
                || [square, 1.0 / square]
                    .iter()
                    .all(|&each| rounded(each, ty).is_finite())
        };
        parts.iter().all(is_moderate).then_some(Self { parts, ty })
    }

    /// The sum with one multiplication for each distinct weight.
    pub fn factored(&self, terms: &mut Terms) -> Term {
        let sum = self.by_weights(self.parts.clone(), terms);
        self.resolve(sum, terms)
    }

    /// The sum with each separable filter in it rewritten as nested one-dimensional filters, such
    /// as a 3 x 3 box as a sum of three row sums. `None` if it has no such filter.
    pub fn separated(&self, terms: &mut Terms) -> Option<Term> {
        let filters = self.parts.chunk_by(|a, b| a.form() == b.form());
        let parts = filters
            .flat_map(|filter| self.separate(filter, terms))
            .collect_vec();
        (parts.len() < self.parts.len()).then(|| {
            let sum = self.by_weights(parts, terms);
            self.resolve(sum, terms)
        })
    }

    /// Replaces the summands of a filter by one per slice, if its slices along some axis are
    /// multiples of one another. Otherwise returns them unchanged.
    fn separate(&self, filter: &[Part], terms: &mut Terms) -> Vec<Part> {
        let mut axes = (0..3).rev();
        let separated = axes.find_map(|axis| self.separate_along(axis, filter, terms));
        separated.unwrap_or_else(|| filter.to_vec())
    }

    fn separate_along(&self, axis: usize, filter: &[Part], terms: &mut Terms) -> Option<Vec<Part>> {
        let mut slices = grouped(filter.to_vec(), |part| part.at(axis));
        let has_zero = filter.iter().any(|part| part.weight.number == 0.0);
        if slices.len() < 2 || slices[0].len() < 2 || has_zero {
            return None;
        }
        let scales = slices.iter_mut().map(|slice| {
            let number = slice[0].weight.number;
            take_common(slice, number)
        });
        let (scales, model) = (scales.collect_vec(), &slices[0]);
        let is_alike = |slice: &Vec<Part>| {
            slice.len() == model.len()
                && slice.iter().zip(model).all(|(a, b)| {
                    (0..3).all(|other| other == axis || a.at(other) == b.at(other))
                        && self.agree(&a.weight, &b.weight)
                })
        };
        if !slices.iter().all(is_alike) {
            return None;
        }
        let inner = self.separate(model, terms);
        let row = self.by_weights(inner, terms);
        let parts = slices.iter().zip(scales).map(|(slice, mut weight)| {
            let distance = slice[0].at(axis)? - model[0].at(axis)?;
            weight.number *= if row.is_negative { -1.0 } else { 1.0 };
            let term = Some(row.term.shifted(step(axis, distance)));
            Some(Part { weight, term })
        });
        parts.collect()
    }

    fn agree(&self, a: &Weight, b: &Weight) -> bool {
        let epsilon = if self.ty == Scalar::F32 {
            f32::EPSILON.into()
        } else {
            f64::EPSILON
        };
        a.factors == b.factors
            && (a.number - b.number).abs() <= ROUNDINGS * epsilon / 2.0 * a.number.abs()
    }

    fn by_weights(&self, mut parts: Vec<Part>, terms: &mut Terms) -> Signed {
        let size = |part: &Part| rounded(part.weight.number.abs(), self.ty);
        let common = parts.iter().map(size).all_equal_value().ok();
        let weight = take_common(
            &mut parts,
            common.filter(|&size| size != 0.0).unwrap_or(1.0),
        );
        let groups = match parts.iter().all(|part| part.weight.factors.is_empty()) {
            true if common.is_some() => {
                // A weight that cancelled to 0 is still multiplied in, so that an infinite term
                // gives NaN.
                let weight = Weight {
                    number: common.unwrap_or(1.0),
                    ..weight
                };
                return self.weighted(weight, &parts, terms);
            }
            true => grouped(parts, size),
            false => grouped(parts, |part| part.weight.factors.clone()),
        };
        let groups = groups
            .into_iter()
            .map(|group| self.by_weights(group, terms));
        let sum = add_up(groups.collect(), terms);
        self.times(Some(sum), weight, terms)
    }

    /// Builds `weight` times the sum of `parts`, whose own weights only give their signs.
    fn weighted(&self, mut weight: Weight, parts: &[Part], terms: &mut Terms) -> Signed {
        if let [
            Part {
                weight: sign,
                term: None,
            },
        ] = parts
        {
            weight.number = weight.number.copysign(sign.number);
            return self.times(None, weight, terms);
        }
        let forms = parts.chunk_by(|a, b| a.form() == b.form());
        let forms = forms.map(|form| self.by_places(form, 3, terms)).collect();
        let sum = add_up(forms, terms);
        self.times(Some(sum), weight, terms)
    }

    /// Adds `parts` along i first, then j, then k, so that equal rows and planes get the same form
    /// and can be shared.
    fn by_places(&self, parts: &[Part], axes: usize, terms: &mut Terms) -> Signed {
        let Some(axis) = axes.checked_sub(1) else {
            let term = parts[0].term.unwrap_or_else(|| terms.number(1.0, self.ty));
            let is_negative = parts[0].weight.number < 0.0;
            return Signed { term, is_negative };
        };
        let slices = parts.chunk_by(|a, b| a.at(axis) == b.at(axis));
        let slices = slices.map(|slice| self.by_places(slice, axis, terms));
        add_up(slices.collect(), terms)
    }

    fn times(&self, value: Option<Signed>, weight: Weight, terms: &mut Terms) -> Signed {
        let size = weight.number.abs();
        let number = (size != 1.0).then(|| terms.number(size, self.ty));
        let factors = weight
            .factors
            .into_iter()
            .chain(number)
            .chain(value.map(|value| value.term));
        let product = factors.reduce(|a, b| terms.operation(Operator::Mul, &[a, b]));
        Signed {
            term: product.unwrap_or_else(|| terms.number(1.0, self.ty)),
            is_negative: value.is_some_and(|value| value.is_negative) != (weight.number < 0.0),
        }
    }

    /// Applies a pending sign. Where possible it negates a constant factor or swaps a subtraction,
    /// instead of adding a negation.
    fn resolve(&self, Signed { term, is_negative }: Signed, terms: &mut Terms) -> Term {
        let is_own = self
            .parts
            .iter()
            .all(|part| part.term != Some(term) && part.weight.factors != [term]);
        let operation = terms.as_operation(term).filter(|_| is_own);
        let number = operation
            .as_ref()
            .and_then(|(_, x)| terms.as_number(*x.last()?));
        match (operation, number) {
            _ if !is_negative => term,
            (Some((Operator::Mul, x)), Some(number)) => {
                let number = terms.number(-number, self.ty);
                terms.operation(Operator::Mul, &[x[0], number])
            }
            (Some((Operator::Sub, x)), _) => terms.operation(Operator::Sub, &[x[1], x[0]]),
            _ => terms.operation(Operator::Neg, &[term]),
        }
    }
}

/// Groups `parts` by `key`. The groups are in order of first appearance.
fn grouped<K: PartialEq>(parts: Vec<Part>, key: impl Fn(&Part) -> K) -> Vec<Vec<Part>> {
    let mut groups: Vec<(K, Vec<Part>)> = Vec::new();
    for part in parts {
        let key = key(&part);
        match groups.iter_mut().find(|group| group.0 == key) {
            Some(group) => group.1.push(part),
            None => groups.push((key, vec![part])),
        }
    }
    groups.into_iter().map(|group| group.1).collect()
}

/// Adds up `summands`. The result has the pending sign of the first, so that a sum and its negative
/// have the same form.
fn add_up(summands: Vec<Signed>, terms: &mut Terms) -> Signed {
    let sum = summands.into_iter().reduce(|sum, next| {
        let operator = if sum.is_negative == next.is_negative {
            Operator::Add
        } else {
            Operator::Sub
        };
        let term = terms.operation(operator, &[sum.term, next.term]);
        Signed { term, ..sum }
    });
    sum.expect("a sum has a part")
}
