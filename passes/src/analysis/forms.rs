//! Value numbering up to a shift: one number, a *form*, stands for an expression at every offset.
//!
//! ```text
//! a[i+1] * b[i+2]  is form 2 at i+1        a[i-1] * b[i]  is form 2 at i-1
//! ```
//!
//! The simplifier's terms and a kernel's dataflow graph are both built on this module. They use
//! different keys for an operation, because the simplifier applies algebraic identities and the
//! dataflow graph looks inside branches.

use std::{array, hash::Hash};

use halocline_core::geometry::{Axes, Point};
use indexmap::{IndexMap, map::Entry};

/// A form at an offset. Equal terms have equal values, and a term sorts after its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Term<F = usize> {
    /// The number of the form.
    pub form: F,
    /// The offset along each axis on which the value varies.
    pub at: [Option<i64>; 3],
}

/// The rule that derives a term's offset from the offsets of its operands, axis by axis.
#[derive(Clone, Copy)]
pub enum Anchor {
    /// Take the lowest offset of any operand.
    Least,
    /// Take the offset of the first operand that varies along the axis.
    First,
}

/// A value-numbering table. Each form is a head `H`, such as an operator, applied to operands of
/// type `Term<F>`. The caller can attach `Facts` to each form.
pub struct Forms<H, F, Facts> {
    anchor: Anchor,
    /// The offsets of a form's operands are relative to the form's own.
    forms: IndexMap<(H, Vec<Term<F>>), Facts>,
}

impl<F> Term<F> {
    /// The term for `form` at `offset`, keeping the offset only along the `axes` on which it
    /// varies.
    pub fn new(form: F, axes: Axes, offset: Point) -> Self {
        let at = array::from_fn(|axis| axes.contains(axis).then_some(offset[axis]));
        Self { form, at }
    }

    /// Shifts the term by `by`, along the axes on which it varies.
    pub fn shifted(self, by: Point) -> Self {
        let at = array::from_fn(|axis| Some(self.at[axis]? + by[axis]));
        Self { at, ..self }
    }

    /// The term's offset, with 0 along the axes on which it does not vary.
    pub fn offset(self) -> Point {
        self.at.map(|at| at.unwrap_or(0))
    }

    /// The axes along which the term varies.
    pub fn axes(self) -> Axes {
        (0..3).filter(|&axis| self.at[axis].is_some()).collect()
    }
}

impl<H: Eq + Hash, F: Copy + Eq + Hash, Facts> Forms<H, F, Facts> {
    /// Creates an empty table.
    pub fn new(anchor: Anchor) -> Self {
        Self {
            anchor,
            forms: IndexMap::new(),
        }
    }

    /// Returns the term for `head` applied to the operands `parts`, and whether its form is new. A
    /// new form gets the next number and stores `facts`.
    pub fn intern(&mut self, head: H, mut parts: Vec<Term<F>>, facts: Facts) -> (Term, bool) {
        let at = array::from_fn(|axis| {
            let mut offsets = parts.iter().filter_map(|part| part.at[axis]);
            match self.anchor {
                Anchor::Least => offsets.min(),
                Anchor::First => offsets.next(),
            }
        });
        let back = at.map(|at| -at.unwrap_or(0));
        parts.iter_mut().for_each(|part| *part = part.shifted(back));
        let entry = self.forms.entry((head, parts));
        let (form, is_new) = (entry.index(), matches!(entry, Entry::Vacant(_)));
        entry.or_insert(facts);
        (Term { form, at }, is_new)
    }

    /// How many forms there are.
    pub fn count(&self) -> usize {
        self.forms.len()
    }

    /// The head of a term, and its operands shifted to the term's offset.
    pub fn get(&self, term: Term) -> (&H, impl Iterator<Item = Term<F>>) {
        let ((head, parts), _) = self.forms.get_index(term.form).expect("it is one of these");
        (
            head,
            parts.iter().map(move |part| part.shifted(term.offset())),
        )
    }

    /// The facts that were stored when the form was first interned.
    pub fn facts(&self, form: usize) -> &Facts {
        &self.forms[form]
    }
}
