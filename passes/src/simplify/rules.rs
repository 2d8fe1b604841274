//! Every rule, one a line.
//!
//! A rule matches with the operands of `+`, `*`, `min` and `max` in either order. None may drop
//! an operand unless it leaves another as the result: `x - x` and `0 * x` are NaN for an infinity.

use halocline_dialects::ir::Scalar;

use super::operator::rounded;

/// A rewrite, as `explain` shows it.
#[derive(PartialEq, Eq, Hash)]
pub struct Rule {
    pub name: &'static str,
    pub line: &'static str,
    pub condition: Condition,
}

/// What a rule asks of its variables `?c` and `?d`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Condition {
    Always,
    Constant,
    ExactReciprocal,
    BothEnlarge,
}

const fn rule(name: &'static str, line: &'static str) -> Rule {
    rule_if(name, line, Condition::Always)
}

const fn rule_if(name: &'static str, line: &'static str, condition: Condition) -> Rule {
    Rule {
        name,
        line,
        condition,
    }
}

/// These keep every bit.
#[rustfmt::skip]
pub static STRICT: &[Rule] = &[
    rule("times-one",            "(* ?x 1) => ?x"),
    rule("times-minus-one",      "(* ?x -1) => (neg ?x)"),
    rule("plus-minus-zero",      "(+ ?x -0) => ?x"),
    rule("minus-zero",           "(- ?x 0) => ?x"),
    rule("from-minus-zero",      "(- -0 ?x) => (neg ?x)"),
    rule_if("divide-exactly",    "(/ ?x ?c) => (* ?x (/ 1 ?c))", Condition::ExactReciprocal),
    rule_if("scale-once",        "(* (* ?x ?c) ?d) => (* ?x (* ?c ?d))", Condition::BothEnlarge),
    rule("negate-twice",         "(neg (neg ?x)) => ?x"),
    rule("add-negated",          "(+ ?x (neg ?y)) => (- ?x ?y)"),
    rule("subtract-negated",     "(- ?x (neg ?y)) => (+ ?x ?y)"),
    rule("sign-out-of-product",  "(* (neg ?x) ?y) => (neg (* ?x ?y))"),
    rule("signs-of-product",     "(* (neg ?x) (neg ?y)) => (* ?x ?y)"),
    rule("signs-of-quotient",    "(/ (neg ?x) (neg ?y)) => (/ ?x ?y)"),
    rule_if("sign-into-constant", "(neg (* ?x ?c)) => (* ?x (neg ?c))", Condition::Constant),
    rule("abs-of-negated",       "(abs (neg ?x)) => (abs ?x)"),
    rule("abs-twice",            "(abs (abs ?x)) => (abs ?x)"),
    rule("square-of-abs",        "(* (abs ?x) (abs ?x)) => (* ?x ?x)"),
    rule("min-of-same",          "(min ?x ?x) => ?x"),
    rule("max-of-same",          "(max ?x ?x) => ?x"),
    rule("select-same",          "(select ?p ?x ?x) => ?x"),
    rule("select-negated",       "(select ?p (neg ?x) (neg ?y)) => (neg (select ?p ?x ?y))"),
    rule("select-summand",       "(select ?p (+ ?a ?x) (+ ?a ?y)) => (+ ?a (select ?p ?x ?y))"),
    rule("select-factor",        "(select ?p (* ?a ?x) (* ?a ?y)) => (* ?a (select ?p ?x ?y))"),
    rule("select-quotient",      "(select ?p (/ ?x ?a) (/ ?y ?b)) => (/ (select ?p ?x ?y) (select ?p ?a ?b))"),
];

/// These hold for real numbers.
#[rustfmt::skip]
pub static FAST: &[Rule] = &[
    rule("plus-zero",            "(+ ?x 0) => ?x"),
    rule("from-zero",            "(- 0 ?x) => (neg ?x)"),
    rule("swap-difference",      "(neg (- ?x ?y)) => (- ?y ?x)"),
    rule("share-reciprocal",     "(/ ?x ?y) => (* ?x (/ 1 ?y))"),
    rule("factor-sum",           "(+ (* ?a ?x) (* ?a ?y)) => (* ?a (+ ?x ?y))"),
    rule("factor-difference",    "(- (* ?a ?x) (* ?a ?y)) => (* ?a (- ?x ?y))"),
    rule("divide-sum",           "(+ (/ ?x ?a) (/ ?y ?a)) => (/ (+ ?x ?y) ?a)"),
    rule("divide-difference",    "(- (/ ?x ?a) (/ ?y ?a)) => (/ (- ?x ?y) ?a)"),
];

/// Fast too, and used last: they would hide a product that is shared.
#[rustfmt::skip]
pub static FUSED: &[Rule] = &[
    rule("fuse-add",             "(+ (* ?x ?y) ?z) => (fma ?x ?y ?z)"),
    rule("fuse-subtract",        "(- (* ?x ?y) ?z) => (fma ?x ?y (neg ?z))"),
    rule("fuse-subtract-from",   "(- ?z (* ?x ?y)) => (fma ?x (neg ?y) ?z)"),
];

// These have no pattern: they follow from the normal forms.
pub static COMMUTE: Rule = rule("commute", "y + x => x + y, and so for *, min and max");
pub static FOLD: Rule = rule("fold-constants", "an operation on constants => its result");
pub static GATHER: Rule = rule(
    "gather-statements",
    "t = f(a), r = g(t) => r = g(f(a)), where r has more of the same",
);
pub static SHARE: Rule = rule(
    "share-shifted",
    "f(a[p]), f(a[q]) => t[p], t[q], with a new stage t = f(a)",
);
pub static REASSOCIATE: Rule = rule(
    "reassociate",
    "a sum or a product => the same by planes and rows",
);
pub static FACTOR: Rule = rule("factor-weights", "w * x + ... + w * y => w * (x + y) + ...");
pub static SEPARATE: Rule = rule(
    "separate-filter",
    "the sum of v[q] * w[p] * a[p, q] => the sum of v[q] * row[q]",
);

impl Rule {
    /// Its line, with its condition.
    pub fn text(&self) -> String {
        let condition = match self.condition {
            Condition::Always => "",
            Condition::Constant => " if ?c is a constant",
            Condition::ExactReciprocal => " if ?c is a power of two",
            Condition::BothEnlarge => " if ?c is a power of two, and neither it nor ?d is below 1",
        };
        format!("{}{condition}", self.line)
    }
}

impl Condition {
    /// Whether it holds, given `?c` and `?d` where they are constants.
    pub fn holds(self, ty: Scalar, c: Option<f64>, d: Option<f64>) -> bool {
        let is_power_of_two = |c: f64| c.is_normal() && c.to_bits() << 12 == 0;
        let fits = |number: f64| number.is_normal() && rounded(number, ty) == number;
        match (self, c, d) {
            (Self::Always, ..) | (Self::Constant, Some(_), _) => true,
            (Self::ExactReciprocal, Some(c), _) => is_power_of_two(c) && fits(1.0 / c),
            (Self::BothEnlarge, Some(c), Some(d)) => {
                is_power_of_two(c) && c.abs() >= 1.0 && d.abs() >= 1.0 && fits(c * d)
            }
            _ => false,
        }
    }
}
