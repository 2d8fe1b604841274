//! The expressions of a stage as [terms](crate::analysis::forms), with what the rules know of them.
//!
//! `a[i+1] * b[i+2]` and `b[i+1] * a` have one form, and lie one step apart.

use std::collections::HashMap;

use halocline_core::element::Scalar;
use halocline_dialects::{
    ir::{Block, Op, Value},
    stencil::{Buffer, Combine, Reference, Routine, Stage},
};
use itertools::Itertools;

use super::operator::{ADDITION, Operator, cost_of, rounded};
pub use crate::analysis::forms::Term;
use crate::analysis::{
    Guards,
    forms::{Anchor, Forms},
};

#[derive(Clone, PartialEq, Eq, Hash)]
enum Head {
    /// The bits of a float, as an `f64`.
    Number(u64),
    Operator(Operator),
    /// Any other pure operation, with the attribute that tells it from others of its name.
    Other(String, i64),
    /// A read of the stage's input at this position, or that input if it is a scalar.
    Input(usize),
    /// A value of which nothing is known.
    Unknown(usize),
}

/// What holds for a form at every offset.
#[derive(Clone, Copy)]
pub struct Facts {
    /// Whether it is made of constants and scalars alone.
    pub is_uniform: bool,
    /// Whether another stage could compute it.
    pub is_movable: bool,
    /// Its cost, written out as a tree.
    pub work: u32,
}

impl Facts {
    /// A single addition costs no more than fetching its result would.
    pub fn is_worth_sharing(self) -> bool {
        self.is_movable && self.work >= 2 * ADDITION
    }
}

/// The terms of one stage.
pub struct Terms<'a> {
    /// Each head comes with its type, unless the operands tell it.
    forms: Forms<(Head, Option<Scalar>), usize, Facts>,
    values: HashMap<Value<'a>, Term>,
}

impl<'a> Terms<'a> {
    /// Gives a term to each value in a stage.
    pub fn of(stage: Stage<'a>) -> Self {
        let mut terms = Self {
            forms: Forms::new(Anchor::Least),
            values: HashMap::new(),
        };
        terms.visit(stage.body(), &stage.inputs(), &mut Guards::default());
        terms
    }

    /// The term of a value that the stage had at first.
    pub fn get(&self, value: Value<'a>) -> Term {
        self.values[&value]
    }

    pub fn facts(&self, term: Term) -> Facts {
        *self.forms.facts(term.form)
    }

    /// Its value, if it is a constant.
    pub fn as_number(&self, term: Term) -> Option<f64> {
        match *self.forms.get(term).0 {
            (Head::Number(bits), _) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    /// Its operator and operands, if rules know the operator.
    pub fn as_operation(&self, term: Term) -> Option<(Operator, Vec<Term>)> {
        let (&(Head::Operator(operator), _), operands) = self.forms.get(term) else {
            return None;
        };
        Some((operator, operands.collect()))
    }

    pub fn number(&mut self, number: f64, ty: Scalar) -> Term {
        let head = Head::Number(rounded(number, ty).to_bits());
        self.intern(head, Some(ty), Vec::new(), 0)
    }

    pub fn operation(&mut self, operator: Operator, operands: &[Term]) -> Term {
        let mut operands = operands.to_vec();
        if operator.commutes() {
            // Constants last, where upstream puts them.
            operands.sort_by_key(|&operand| (self.as_number(operand).is_some(), operand));
        }
        self.intern(
            Head::Operator(operator),
            None,
            operands,
            operator.cost(false),
        )
    }

    fn intern(&mut self, head: Head, ty: Option<Scalar>, operands: Vec<Term>, cost: u32) -> Term {
        let is_known = !matches!(head, Head::Unknown(_));
        let inner = || operands.iter().map(|&operand| self.facts(operand));
        let facts = Facts {
            is_uniform: is_known && inner().all(|facts| facts.is_uniform),
            is_movable: is_known && inner().all(|facts| facts.is_movable),
            work: inner()
                .map(|facts| facts.work)
                .fold(cost, u32::saturating_add),
        };
        self.forms.intern((head, ty), operands, facts).0
    }

    fn unknown(&mut self) -> Term {
        self.intern(Head::Unknown(self.forms.count()), None, Vec::new(), 0)
    }

    fn visit(&mut self, block: Block<'a>, inputs: &[Value<'a>], guards: &mut Guards<'a>) {
        let is_body = Stage::of(block.parent()).is_some();
        for argument in block.arguments() {
            let term = match argument.ty().as_scalar().filter(|_| is_body) {
                None => self.unknown(),
                ty => self.intern(Head::Input(argument.position()), ty, Vec::new(), 0),
            };
            self.values.insert(argument, term);
        }
        for op in block.ops() {
            for inner in op.blocks() {
                self.visit(inner, inputs, guards);
            }
            for result in op.results() {
                let term = match op.name() {
                    "stencil.access" => self.read(op, inputs),
                    "scf.if" if !guards.confines(op) => self.branch(op, result),
                    _ => self.computed(op),
                };
                let term = term.unwrap_or_else(|| self.unknown());
                self.values.insert(result, term);
            }
        }
    }

    /// Fields and states are memory, so two reads of them need not agree.
    fn read(&mut self, op: Op<'a>, inputs: &[Value<'a>]) -> Option<Term> {
        let read = Reference::of(op).filter(|read| read.data.is_empty())?;
        let (offset, grid, position) = (read.offset()?, read.grid.grid(), read.grid.position());
        let temp = *inputs.get(position).filter(|_| !grid.is_field)?;
        let facts = Facts {
            is_uniform: false,
            is_movable: !may_have_gaps(temp),
            work: 0,
        };
        let head = (Head::Input(position), grid.element.as_scalar());
        let (leaf, _) = self.forms.intern(head, Vec::new(), facts);
        Some(Term::new(leaf.form, grid.axes, offset))
    }

    /// A branch is copied whole, so all that it yields is a part of each result.
    fn branch(&mut self, op: Op<'a>, result: Value<'a>) -> Option<Term> {
        let ty = result.ty().as_scalar()?;
        let yielded = op.blocks().into_iter().flat_map(Block::yielded);
        let operands = op.operands().into_iter().chain(yielded);
        let operands = operands.map(|operand| self.get(operand)).collect();
        let head = Head::Other(op.name().to_owned(), result.position() as i64);
        Some(self.intern(head, Some(ty), operands, ADDITION))
    }

    fn computed(&mut self, op: Op<'a>) -> Option<Term> {
        let (name, &[result]) = (op.name(), &op.results()[..]) else {
            return None;
        };
        let ty = result.ty().as_scalar()?;
        let operands = op
            .operands()
            .into_iter()
            .map(|each| self.get(each))
            .collect_vec();
        if let Some(operator) = Operator::of(op) {
            return Some(self.operation(operator, &operands));
        }
        let (name, detail) = match name {
            "arith.constant" if ty.is_float() => {
                let number = result
                    .constant()?
                    .as_float()
                    .filter(|number| !number.is_nan())?;
                return Some(self.number(number, ty));
            }
            "arith.constant" => (name, op.integer("value")?),
            "arith.cmpf" | "arith.cmpi" => (name, op.integer("predicate")?),
            "stencil.math" => (Routine::of(op)?.function().name(), 0),
            _ if name.starts_with("arith.") || name.starts_with("math.") => (name, 0),
            _ => return None,
        };
        Some(self.intern(
            Head::Other(name.to_owned(), detail),
            Some(ty),
            operands,
            cost_of(op),
        ))
    }
}

/// A new stage runs on the box around its uses, whose corners might fall on a combine's missing side.
fn may_have_gaps(temp: Value) -> bool {
    match Buffer::defining(temp) {
        Some(buffer) => may_have_gaps(buffer.temp()),
        None => Combine::defining(temp).is_some(),
    }
}
