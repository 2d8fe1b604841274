//! Reassociates sums and products in fast mode, by way of a normal form.
//!
//! Rules for associativity would give a sum of n terms 2^n e-classes. Instead each sum is flattened
//! into weighted terms, and [`Sum`] proposes the few orders of addition that are worth comparing.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::{
    formula::Formula,
    operator::{ADDITION, Operator},
    rules::{FACTOR, REASSOCIATE, Rule, SEPARATE},
    sum::{Part, Sum, Weight},
    terms::Term,
};

/// The deepest nesting of sums over which a weight is distributed, as in `a * (x + b * (y + z))`.
const MAX_NESTING: usize = 4;

/// A product of scalars that costs no more than this is flattened even if it has other users.
const SMALL_PRODUCT: u32 = 4 * ADDITION;

struct Regrouping<'f, 't, 'a> {
    formula: &'f mut Formula<'t, 'a>,
    /// The terms with several users. They are not flattened, since that would duplicate their work.
    shared: HashSet<Term>,
    images: HashMap<Term, Term>,
    rules: HashMap<Term, &'static Rule>,
}

/// A sum, flattened into weighted terms.
#[derive(Default)]
struct Summands {
    parts: Vec<Part>,
    /// The terms that every order of addition needs, which are left out when costs are compared.
    given: HashSet<Term>,
}

/// Regroups the sums and products of a formula, if that makes it cheaper.
pub fn regroup(formula: &mut Formula) {
    let (roots, nothing) = (formula.roots.clone(), HashSet::new());
    let operands = formula
        .steps(&roots, &nothing)
        .into_iter()
        .flat_map(|step| step.2);
    let mut regrouping = Regrouping {
        shared: operands.chain(roots.iter().copied()).duplicates().collect(),
        formula,
        images: HashMap::new(),
        rules: HashMap::new(),
    };
    let roots = roots
        .into_iter()
        .map(|root| regrouping.image(root))
        .collect_vec();
    let rules = regrouping.rules;
    let steps = formula.steps(&roots, &nothing);
    let fired = steps.iter().filter_map(|step| rules.get(&step.0).copied());
    formula.offer(roots, fired.collect());
}

impl Regrouping<'_, '_, '_> {
    /// The cheapest form found for `term`. Results are memoised.
    fn image(&mut self, term: Term) -> Term {
        if let Some(&image) = self.images.get(&term) {
            return image;
        }
        let mut image = self.as_written(term);
        if self.linear(term).is_some() && !self.is_uniform(term) {
            let mut summands = Summands::default();
            self.split(term, Weight::from(1.0), 0, &mut summands);
            image = self.best(image, summands);
        }
        self.images.insert(term, image);
        image
    }

    /// Rebuilds `term` in its original order of operations, from the cheapest forms of its
    /// operands.
    fn as_written(&mut self, term: Term) -> Term {
        let Some((operator, operands)) = self.formula.open(term) else {
            return term;
        };
        let is_sum = |operator| matches!(operator, Operator::Add | Operator::Sub);
        let operands = operands
            .into_iter()
            .map(|operand| match self.private(operand) {
                Some((inner, _)) if inner == operator || is_sum(inner) && is_sum(operator) => {
                    self.as_written(operand)
                }
                _ => self.image(operand),
            });
        let operands = operands.collect_vec();
        self.formula.terms.operation(operator, &operands)
    }

    /// The cheapest of a sum as `written`, its factored form and its separated form. A tie goes to
    /// the normal form, in which equal sums become the same term.
    fn best(&mut self, written: Term, Summands { parts, given }: Summands) -> Term {
        let formula = &mut *self.formula;
        let Some(sum) = Sum::new(parts, formula.ty) else {
            return written;
        };
        let (factored, separated) = (sum.factored(formula.terms), sum.separated(formula.terms));
        let products = |term| {
            let steps = formula.steps(&[term], &given).into_iter();
            steps
                .filter(|step| matches!(step.1, Operator::Mul | Operator::Div))
                .count()
        };
        if factored == written && separated.is_none() {
            return written;
        }
        let rule = if products(factored) < products(written) {
            &FACTOR
        } else {
            &REASSOCIATE
        };
        let limit = formula.cost(&[written], &given);
        let proposals = [(factored, rule)]
            .into_iter()
            .chain(separated.map(|term| (term, &SEPARATE)));
        let best = proposals
            .map(|(term, rule)| (formula.cost(&[term], &given), term, rule))
            .filter(|(cost, ..)| cost.is_no_worse_than(limit))
            .min_by_key(|(cost, ..)| cost.score());
        match best {
            Some((_, term, rule)) if term != written => {
                self.rules.insert(term, rule);
                term
            }
            _ => written,
        }
    }

    fn is_uniform(&self, term: Term) -> bool {
        self.formula.terms.facts(term).is_uniform
    }

    /// The operator and operands of `term`, if it is a sum, difference, negation or product, or a
    /// division by a uniform value.
    fn linear(&self, term: Term) -> Option<(Operator, Vec<Term>)> {
        self.formula
            .open(term)
            .filter(|(operator, operands)| match operator {
                Operator::Add | Operator::Sub | Operator::Neg | Operator::Mul => true,
                Operator::Div => self.is_uniform(operands[1]),
                _ => false,
            })
    }

    /// Like [`Self::linear`], but only if the term may be flattened: it has one user, or is a cheap
    /// product of scalars.
    fn private(&self, term: Term) -> Option<(Operator, Vec<Term>)> {
        let is_small =
            self.is_uniform(term) && self.formula.terms.facts(term).work <= SMALL_PRODUCT;
        self.linear(term)
            .filter(|_| is_small || !self.shared.contains(&term))
    }

    /// Flattens `term`, a sum or a product, and adds it to `summands` with the given `weight`.
    fn split(&mut self, term: Term, mut weight: Weight, nesting: usize, summands: &mut Summands) {
        let (operator, operands) = self.linear(term).expect("it is a sum or a product");
        if let Operator::Add | Operator::Sub = operator {
            let sign = if operator == Operator::Sub { -1.0 } else { 1.0 };
            self.add(vec![operands[0]], weight.clone(), nesting, summands);
            weight.number *= sign;
            self.add(vec![operands[1]], weight, nesting, summands);
        } else {
            let factors = self.factors(operator, operands, &mut weight);
            self.add(factors, weight, nesting + 1, summands);
        }
    }

    /// Adds `weight` times the product of `pending` to `summands`.
    fn add(
        &mut self,
        mut pending: Vec<Term>,
        mut weight: Weight,
        mut nesting: usize,
        summands: &mut Summands,
    ) {
        // Drop the zero from which a running sum starts.
        if let [only] = pending[..]
            && self.formula.terms.as_number(only) == Some(0.0)
            && weight.factors.is_empty()
        {
            return;
        }
        let (mut varying, outer) = (Vec::new(), nesting);
        while let Some(factor) = pending.pop() {
            match (self.formula.terms.as_number(factor), self.private(factor)) {
                (Some(number), _) => weight.scale(number),
                (
                    _,
                    Some((operator @ (Operator::Mul | Operator::Div | Operator::Neg), operands)),
                ) => {
                    pending.extend(self.factors(operator, operands, &mut weight));
                    nesting = outer + 1;
                }
                _ if self.is_uniform(factor) => weight.factors.push(factor),
                _ => varying.push(factor),
            }
        }
        if let [sum] = varying[..]
            && nesting <= MAX_NESTING
            && self.private(sum).is_some()
        {
            return self.split(sum, weight, nesting, summands);
        }
        let varying = varying
            .into_iter()
            .map(|factor| self.image(factor))
            .sorted();
        summands.given.extend(varying.as_slice());
        let terms = &mut *self.formula.terms;
        let term = varying.reduce(|a, b| terms.operation(Operator::Mul, &[a, b]));
        summands.parts.push(Part { weight, term });
    }

    /// The factors of a product, quotient or negation. A divisor or a sign is moved into `weight`
    /// instead.
    fn factors(
        &mut self,
        operator: Operator,
        mut operands: Vec<Term>,
        weight: &mut Weight,
    ) -> Vec<Term> {
        let terms = &mut *self.formula.terms;
        if operator == Operator::Neg {
            weight.scale(-1.0);
        } else if operator == Operator::Div {
            let divisor = operands.remove(1);
            match terms.as_number(divisor) {
                Some(number) => weight.scale(1.0 / number),
                None => {
                    let one = terms.number(1.0, self.formula.ty);
                    weight
                        .factors
                        .push(terms.operation(Operator::Div, &[one, divisor]));
                }
            }
        }
        operands
    }
}
