//! Value numbering up to a shift: one number, a *form*, stands for an expression at every offset.
//!
//! ```text
//! a[i+1] * b[i+2]  is form 2 at i+1        a[i-1] * b[i]  is form 2 at i-1
//! ```
//!
//! The simplifier's terms and a kernel's flow graph are both built on this. Each describes an
//! operation in its own way, as the first knows algebra and the second looks inside branches.

use std::{array, hash::Hash};

use halocline_core::geometry::{Axes, Point};
use indexmap::{IndexMap, map::Entry};

/// A form at an offset. Equal terms have equal values, and a term sorts after its parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Term<F = usize> {
    /// The number of the form.
    pub form: F,
    /// The offset along each axis on which the value varies.
    pub at: [Option<i64>; 3],
}

/// Which of its parts gives a term its offset, along each axis.
#[derive(Clone, Copy)]
pub enum Anchor {
    /// The part with the least offset.
    Least,
    /// The first part that varies along the axis.
    First,
}

/// The forms of some expressions, each a head `H` over parts, with what the user of this knows of it.
pub struct Forms<H, F, Facts> {
    anchor: Anchor,
    /// The offsets of a form's parts count from its own.
    forms: IndexMap<(H, Vec<Term<F>>), Facts>,
}

impl<F> Term<F> {
    /// `form` at `offset`, if it varies along `axes`.
    pub fn new(form: F, axes: Axes, offset: Point) -> Self {
        let at = array::from_fn(|axis| axes.contains(axis).then_some(offset[axis]));
        Self { form, at }
    }

    /// The same form, for a point that lies `by` further.
    pub fn shifted(self, by: Point) -> Self {
        let at = array::from_fn(|axis| Some(self.at[axis]? + by[axis]));
        Self { at, ..self }
    }

    /// Its offset, which is 0 along the axes on which it does not vary.
    pub fn offset(self) -> Point {
        self.at.map(|at| at.unwrap_or(0))
    }

    /// The axes along which it varies.
    pub fn axes(self) -> Axes {
        (0..3).filter(|&axis| self.at[axis].is_some()).collect()
    }
}

impl<H: Eq + Hash, F: Copy + Eq + Hash, Facts> Forms<H, F, Facts> {
    /// No forms yet.
    pub fn new(anchor: Anchor) -> Self {
        Self {
            anchor,
            forms: IndexMap::new(),
        }
    }

    /// The term for `head` over `parts`, and whether its form is new. A new one gets the next number, and `facts`.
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

    /// The head of a term, and its parts where they lie for that term.
    pub fn get(&self, term: Term) -> (&H, impl Iterator<Item = Term<F>>) {
        let ((head, parts), _) = self.forms.get_index(term.form).expect("it is one of these");
        (
            head,
            parts.iter().map(move |part| part.shifted(term.offset())),
        )
    }

    /// What is known of a form.
    pub fn facts(&self, form: usize) -> &Facts {
        &self.forms[form]
    }
}
