//! A formula: the arithmetic of one float type in a part of one block, read from the IR as terms
//! and written back once simplified.
//!
//! Other operations stay where they are. No value leaves its block, so guarded reads stay guarded.

use std::collections::{HashMap, HashSet};

use halocline_core::element::Scalar;
use halocline_dialects::ir::{Attribute, Builder, Op, Rewriter, Value};
use itertools::Itertools;

use super::{
    operator::{Operator, ROUTINE},
    rules::{COMMUTE, Rule},
    terms::{Term, Terms},
};

/// Expressions to be simplified together.
pub struct Formula<'t, 'a> {
    pub terms: &'t mut Terms<'a>,
    pub ty: Scalar,
    /// The terms whose values are used outside the formula.
    pub roots: Vec<Term>,
    /// The rules that have changed the formula.
    pub fired: Vec<&'static Rule>,
    /// The operation that each root stands for.
    outputs: Vec<Op<'a>>,
    /// The terms that are defined outside the formula, which it treats as opaque.
    inputs: HashSet<Term>,
    values: HashMap<Term, Value<'a>>,
}

/// The cost of a formula per point, with each distinct value counted once.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    /// The cost if each point computes everything itself.
    pub alone: u32,
    /// The cost if an expression that occurs at several offsets is computed only once.
    pub shared: u32,
}

impl Cost {
    /// The figure to minimise. Both costs count, as the fusion planner shares values only where
    /// that pays.
    pub fn score(self) -> u32 {
        self.alone + self.shared
    }

    pub fn is_no_worse_than(self, other: Self) -> bool {
        self.alone <= other.alone && self.score() <= other.score()
    }
}

impl<'t, 'a> Formula<'t, 'a> {
    /// Builds a formula from `ops`, which are operators of type `ty` in one block. Operations that
    /// compute the same term are merged in the IR on the way.
    pub fn read(
        terms: &'t mut Terms<'a>,
        ops: &[Op<'a>],
        ty: Scalar,
        rewriter: &Rewriter<'a>,
    ) -> Self {
        let (mut inputs, mut values, mut fired) = (HashSet::new(), HashMap::new(), Vec::new());
        let operands = |op: Op<'a>| op.operands().into_iter().map(|each| terms.get(each));
        for &op in ops {
            for (operand, term) in op.operands().into_iter().zip(operands(op)) {
                values.entry(term).or_insert_with(|| {
                    inputs.insert(term);
                    operand
                });
            }
            let result = op.result(0);
            let first = *values.entry(terms.get(result)).or_insert(result);
            if let Some(earlier) = first.producer().filter(|&earlier| earlier != op) {
                fired.extend(operands(op).ne(operands(earlier)).then_some(&COMMUTE));
                rewriter.replace_uses(result, first);
            }
        }
        let own: HashSet<Op> = ops.iter().copied().collect();
        let is_output = |op: &Op<'a>| op.result(0).users().iter().any(|user| !own.contains(user));
        let outputs = ops.iter().copied().filter(is_output).collect_vec();
        let roots = outputs.iter().map(|op| terms.get(op.result(0))).collect();
        Self {
            terms,
            ty,
            roots,
            fired,
            outputs,
            inputs,
            values,
        }
    }

    /// The operator and operands of a term that the formula computes itself.
    pub fn open(&self, term: Term) -> Option<(Operator, Vec<Term>)> {
        let operation = self.terms.as_operation(term);
        operation.filter(|_| !self.inputs.contains(&term))
    }

    /// The operations needed to compute `roots`, operands before users. Terms in `given` count as
    /// already available.
    pub fn steps(&self, roots: &[Term], given: &HashSet<Term>) -> Vec<(Term, Operator, Vec<Term>)> {
        let (mut pending, mut seen, mut steps) = (roots.to_vec(), HashSet::new(), Vec::new());
        while let Some(term) = pending.pop() {
            if !given.contains(&term)
                && seen.insert(term)
                && let Some((operator, operands)) = self.open(term)
            {
                pending.extend(&operands);
                steps.push((term, operator, operands));
            }
        }
        steps.sort_by_key(|step| step.0);
        steps
    }

    /// The cost of computing `roots`, if the terms in `given` are already available.
    pub fn cost(&self, roots: &[Term], given: &HashSet<Term>) -> Cost {
        let (mut cost, mut last) = (Cost::default(), None);
        let mut needed: HashSet<Term> = roots.iter().copied().collect();
        for (term, operator, operands) in self.steps(roots, given).into_iter().rev() {
            let facts = self.terms.facts(term);
            let own = operator.cost(facts.is_uniform);
            cost.alone += own;
            if needed.contains(&term)
                && (last.replace(term.form) != Some(term.form) || !facts.is_worth_sharing())
            {
                cost.shared += own;
                needed.extend(operands);
            }
        }
        cost
    }

    /// Whether the formula computes a power, an exponential or a logarithm.
    pub fn has_routines(&self) -> bool {
        let steps = self.steps(&self.roots, &HashSet::new());
        steps.iter().any(|step| step.1.cost(false) >= ROUTINE)
    }

    /// Replaces the formula's roots by the equivalent `roots`, if those are cheaper, and then
    /// records that `rules` fired.
    pub fn offer(&mut self, roots: Vec<Term>, rules: Vec<&'static Rule>) {
        if roots == self.roots {
            return;
        }
        let [new, old] = [&roots, &self.roots].map(|roots| self.cost(roots, &HashSet::new()));
        if new.is_no_worse_than(old) && new.score() < old.score() {
            self.roots = roots;
            self.fired.extend(rules);
        }
    }

    /// Writes the changed roots to the IR, with the fast-math `flags` if any, and returns the rules
    /// that fired. The replaced operations are left as dead code.
    pub fn write(
        mut self,
        rewriter: &Rewriter<'a>,
        flags: Option<Attribute<'a>>,
    ) -> Vec<&'static Rule> {
        for (op, root) in self.outputs.clone().into_iter().zip(self.roots.clone()) {
            if root != self.terms.get(op.result(0)) {
                let value = self.value(root, op, rewriter.before(op), flags);
                rewriter.replace_uses(op.result(0), value);
            }
        }
        self.fired
    }

    /// A value for `term` that dominates `user`: an existing one, or else a newly built one.
    fn value(
        &mut self,
        term: Term,
        user: Op<'a>,
        builder: Builder<'a>,
        flags: Option<Attribute<'a>>,
    ) -> Value<'a> {
        let is_visible = |value: &&Value<'a>| {
            value
                .producer()
                .is_none_or(|op| op != user && !user.is_before(op))
        };
        if let Some(&value) = self.values.get(&term).filter(is_visible) {
            return value;
        }
        let value = match self.terms.as_operation(term) {
            Some((operator, operands)) => {
                let operands = operands
                    .into_iter()
                    .map(|each| self.value(each, user, builder, flags));
                operator.build(builder, &operands.collect_vec(), flags)
            }
            None => {
                let number = self.terms.as_number(term);
                builder.float(number.expect("rules add no inputs but numbers"), self.ty)
            }
        };
        self.values.insert(term, value);
        value
    }
}
