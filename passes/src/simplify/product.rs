//! Merges the divisions of a product into one, and likewise its exponentials, in fast mode.
//!
//! ```text
//! a / b * exp(x) * (c / d) / exp(y)   ⇒   a * c * exp(x - y) / (b * d)
//! ```
//!
//! Like a sum, a product is flattened into its factors, since rules for associativity would blow up
//! the e-graph.

use std::{
    collections::{HashMap, HashSet},
    f64::consts::LOG2_E,
};

use halocline_core::element::Scalar;
use itertools::Itertools;

use super::{
    formula::Formula,
    operator::Operator,
    rules::{Fired, MERGE_DIVISIONS, MERGE_EXPONENTIALS},
    terms::Term,
};

struct Merging<'f, 't, 'a> {
    formula: &'f mut Formula<'t, 'a>,
    /// The terms with several users. They are not flattened, since that would duplicate their work.
    shared: HashSet<Term>,
    /// The divisors whose reciprocal is worth keeping: several divisions use it, or it is the same
    /// at all points.
    reciprocals: HashSet<Term>,
    images: HashMap<Term, Term>,
    fired: Fired,
}

/// A flattened product. Each pair of lists holds the numerator's factors, then the denominator's.
#[derive(Default)]
struct Factors {
    plain: [Vec<Term>; 2],
    /// The `exp` and `exp2` factors, each as its operator and its argument.
    exponents: [Vec<(Operator, Term)>; 2],
    /// The divisors that keep a division of their own.
    apart: Vec<Term>,
    /// The number of divisions in the original product that merging can remove or combine.
    divisions: usize,
}

/// Merges the divisions and the exponentials of each product of a formula.
pub fn merge_products(formula: &mut Formula) {
    let roots = formula.roots.clone();
    let steps = formula.steps(&roots, &HashSet::new());
    let is_costly = |operator| matches!(operator, Operator::Div | Operator::Exp | Operator::Exp2);
    if steps.iter().filter(|step| is_costly(step.1)).count() < 2 {
        return;
    }
    let operands = steps.iter().flat_map(|step| &step.2);
    let divisions = steps.iter().filter(|step| step.1 == Operator::Div);
    let divisors = divisions.map(|step| step.2[1]);
    let uniform = (divisors.clone()).filter(|&each| formula.terms.facts(each).is_uniform);
    let mut merging = Merging {
        shared: operands.chain(&roots).copied().duplicates().collect(),
        reciprocals: divisors.duplicates().chain(uniform).collect(),
        formula,
        images: HashMap::new(),
        fired: Fired::new(),
    };
    let roots = roots.into_iter().map(|root| merging.image(root)).collect();
    let fired = merging.fired;
    formula.offer(roots, fired);
}

impl Merging<'_, '_, '_> {
    /// The rewritten form of `term`, with the products in it merged. Results are memoised.
    fn image(&mut self, term: Term) -> Term {
        if let Some(&image) = self.images.get(&term) {
            return image;
        }
        let image = match self.formula.open(term) {
            None => term,
            Some((operator, operands)) => self.merged(operator, &operands).unwrap_or_else(|| {
                let operands = operands.iter().map(|&each| self.image(each)).collect_vec();
                self.formula.terms.operation(operator, &operands)
            }),
        };
        self.images.insert(term, image);
        image
    }

    /// Rebuilds a product or quotient with fewer divisions or exponentials. `None` if it is another
    /// operation, or nothing would be saved.
    fn merged(&mut self, operator: Operator, operands: &[Term]) -> Option<Term> {
        if !matches!(operator, Operator::Mul | Operator::Div) {
            return None;
        }
        let mut factors = Factors::default();
        self.split(operator, operands, 0, &mut factors);
        let saves_division = factors.divisions > usize::from(!factors.plain[1].is_empty());
        let saves_exponential = factors.exponents.iter().flatten().count() > 1;
        if !saves_division && !saves_exponential {
            return None;
        }
        self.fired
            .extend(saves_division.then_some(&MERGE_DIVISIONS));
        self.fired
            .extend(saves_exponential.then_some(&MERGE_EXPONENTIALS));

        let [above, below] = factors.plain.map(|all| self.product(all));
        let above = above.into_iter().chain(self.exponential(factors.exponents));
        let mut product = above.reduce(|a, b| self.operation(Operator::Mul, &[a, b]))?;
        let apart = factors.apart.into_iter().map(|each| self.image(each));
        for divisor in below.into_iter().chain(apart.collect_vec()) {
            product = self.operation(Operator::Div, &[product, divisor]);
        }
        Some(product)
    }

    /// Adds the operands of a product or quotient to `factors`. `side` is 0 if it stands in the
    /// numerator, and 1 in the denominator.
    fn split(&self, operator: Operator, operands: &[Term], side: usize, factors: &mut Factors) {
        self.add(operands[0], side, factors);
        // In `f32` divisors stay separate: the product of two plausible ones, such as 1e-20, can
        // underflow.
        let is_narrow = self.formula.ty == Scalar::F32;
        if operator == Operator::Mul {
            self.add(operands[1], side, factors);
        } else if side == 0 && (is_narrow || self.reciprocals.contains(&operands[1])) {
            factors.apart.push(operands[1]);
        } else {
            factors.divisions += usize::from(!self.reciprocals.contains(&operands[1]));
            self.add(operands[1], 1 - side, factors);
        }
    }

    fn add(&self, term: Term, side: usize, factors: &mut Factors) {
        let is_private = !self.shared.contains(&term) && !self.formula.terms.facts(term).is_uniform;
        match self.formula.open(term).filter(|_| is_private) {
            Some((operator @ (Operator::Mul | Operator::Div), operands)) => {
                self.split(operator, &operands, side, factors);
            }
            Some((base @ (Operator::Exp | Operator::Exp2), operands)) => {
                factors.exponents[side].push((base, operands[0]))
            }
            _ => factors.plain[side].push(term),
        }
    }

    /// One exponential equal to the quotient of the given ones, as in
    /// `exp(x) / exp(y) = exp(x - y)`. `None` if there are none.
    fn exponential(&mut self, exponents: [Vec<(Operator, Term)>; 2]) -> Option<Term> {
        let bases = exponents.iter().flatten().map(|each| each.0);
        let base = bases
            .into_iter()
            .all_equal_value()
            .unwrap_or(Operator::Exp2);
        let mut sum = None;
        for (side, operator) in exponents.into_iter().zip([Operator::Add, Operator::Sub]) {
            for (own, exponent) in side {
                let mut exponent = self.image(exponent);
                if own != base {
                    let scale = self.formula.terms.number(LOG2_E, self.formula.ty);
                    exponent = self.operation(Operator::Mul, &[exponent, scale]);
                }
                sum = Some(match sum {
                    Some(sum) => self.operation(operator, &[sum, exponent]),
                    None if operator == Operator::Sub => self.operation(Operator::Neg, &[exponent]),
                    None => exponent,
                });
            }
        }
        Some(self.operation(base, &[sum?]))
    }

    /// The product of the rewritten forms of `terms`, or `None` if there are none.
    fn product(&mut self, terms: Vec<Term>) -> Option<Term> {
        let images = terms.into_iter().map(|each| self.image(each)).collect_vec();
        images
            .into_iter()
            .reduce(|a, b| self.operation(Operator::Mul, &[a, b]))
    }

    fn operation(&mut self, operator: Operator, operands: &[Term]) -> Term {
        self.formula.terms.operation(operator, operands)
    }
}
