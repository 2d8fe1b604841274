//! The expressions of a stage as [terms](crate::analysis::forms), with the facts that rules need.
//!
//! A term is a form, which is an expression up to a shift, at an offset. For example,
//! `a[i+1] * b[i+2]` and `b[i+1] * a` have the same form, at offsets that differ by one along i.

use std::collections::HashMap;

use halocline_core::element::Scalar;
use halocline_dialects::{
    ir::{
        Block, Op, Value,
        ops::{arith, scf, stencil},
    },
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
    /// Any other pure operation: its name, and a distinguishing integer such as a comparison's
    /// predicate.
    Other(String, i64),
    /// A read of the stage's input at this position, or that input if it is a scalar.
    Input(usize),
    /// An opaque value, numbered so that it equals no other.
    Unknown(usize),
}

/// What holds for a form at every offset.
#[derive(Clone, Copy)]
pub struct Facts {
    /// Whether the form depends only on constants and scalars, and so is the same at all points.
    pub is_uniform: bool,
    /// Whether the form could be computed in a separate stage.
    pub is_movable: bool,
    /// The cost of the form as a tree, in which a shared operand counts once per use.
    pub work: u32,
}

impl Facts {
    /// Whether computing the form once for several offsets can pay. It takes at least two
    /// additions, as one costs no more than fetching its result.
    pub fn is_worth_sharing(self) -> bool {
        self.is_movable && self.work >= 2 * ADDITION
    }
}

/// The terms of one stage.
pub struct Terms<'a> {
    /// The interned forms. A head is paired with its result type, unless the operands determine
    /// that.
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

    /// The term of `value`, which must have been in the stage when these terms were built.
    pub fn get(&self, value: Value<'a>) -> Term {
        self.values[&value]
    }

    pub fn facts(&self, term: Term) -> Facts {
        *self.forms.facts(term.form)
    }

    /// The value of `term`, if it is a constant.
    pub fn as_number(&self, term: Term) -> Option<f64> {
        match *self.forms.get(term).0 {
            (Head::Number(bits), _) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    /// The operator and operands of `term`, if it is an [`Operator`] that the rules know.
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
            // Put constants last, as upstream MLIR's canonical form does.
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
                    stencil::ACCESS => self.read(op, inputs),
                    scf::IF if !guards.confines(op) => self.branch(op, result),
                    _ => self.computed(op),
                };
                let term = term.unwrap_or_else(|| self.unknown());
                self.values.insert(result, term);
            }
        }
    }

    /// The term of a read of a temp at a fixed offset. Fields and states are mutable memory, so two
    /// reads of one need not agree, and they get no term here.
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

    /// The term of one result of a branch. A branch is only ever copied whole, so every value that
    /// it yields is an operand of each result's term.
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
            arith::CONSTANT if ty.is_float() => {
                let number = result
                    .constant()?
                    .as_float()
                    .filter(|number| !number.is_nan())?;
                return Some(self.number(number, ty));
            }
            arith::CONSTANT => (name, op.integer("value")?),
            arith::CMPF | arith::CMPI => (name, op.integer("predicate")?),
            stencil::MATH => (Routine::of(op)?.function().name(), 0),
            _ if op.is_arith_or_math() => (name, 0),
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

/// Whether a temp comes from a `stencil.combine`, and so may be undefined in places. A new stage
/// runs on the bounding box of its uses, whose corners might fall in such a gap.
fn may_have_gaps(temp: Value) -> bool {
    match Buffer::defining(temp) {
        Some(buffer) => may_have_gaps(buffer.temp()),
        None => Combine::defining(temp).is_some(),
    }
}
