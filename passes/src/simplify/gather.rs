//! Inlines small producers into their only reader, where later steps can then simplify across what
//! the user wrote as separate statements.
//!
//! ```text
//! %e = apply { f(%a[1]) }; %w = apply { f(%a[0]) }; %r = apply { %e[0] - %w[0] }
//!   ⇒   %r = apply { f(%a[1]) - f(%a[0]) }
//! ```
//!
//! It inlines only producers that one apply reads at offset zero, so it recomputes nothing.

use halocline_core::{
    diagnostic::Result,
    geometry::{Point, add},
};
use halocline_dialects::{
    ir::{
        Op, Rewriter, Value,
        ops::{arith, stencil},
    },
    stencil::{Apply, Reference},
};
use itertools::Itertools;

use crate::transform::splice::{StageBody, movable_producer};

/// The most operations in a producer that is inlined. Each link of a chain of statements copies all
/// earlier ones, so without a limit the time would be quadratic.
const MAX_OPERATIONS: usize = 500;

/// A temp and an offset.
type Read<'a> = (Value<'a>, Point);

/// An apply that merely names a subexpression of its only reader, and so may be inlined.
struct Statement<'a> {
    apply: Apply<'a>,
    /// The reader's accesses to this apply's result.
    accesses: Vec<Op<'a>>,
    reads: Vec<Read<'a>>,
}

/// Inlines into `reader` the producers that are shifted copies of one another or, in fast mode,
/// parts of one weighted sum. Returns how many it inlined.
pub fn gather<'a>(reader: Apply<'a>, rewriter: &Rewriter<'a>, is_fast: bool) -> Result<usize> {
    let bindings = reader.bindings().into_iter();
    let statements = bindings
        .filter_map(|(parameter, temp)| Statement::of(reader, parameter, temp))
        .collect_vec();
    let (own, is_sum) = (reads(reader), is_fast && is_linear(reader));
    let is_wanted = |one: &&Statement<'a>| {
        let mut others = statements.iter().filter(|other| other.apply != one.apply);
        let filtered = one.filtered().filter(|_| is_fast);
        let is_neighbour = |read: &Read| Some(read.0) == filtered && read.1 != [0; 3];
        others.any(|other| {
            one.is_shift_of(other) || filtered.is_some() && other.filtered() == filtered
        }) || filtered.is_some() && own.iter().any(is_neighbour)
            || is_sum && one.accumulates(&own)
    };
    let wanted = statements.iter().filter(is_wanted).collect_vec();
    for Statement {
        apply, accesses, ..
    } in &wanted
    {
        let value = StageBody::splicer(rewriter, *reader, **reader)
            .within(rewriter.at_start(reader.body()), |splicer| {
                splicer.evaluate(*apply, &apply.body().yielded(), [0; 3])
            })?[0]
            .value;
        accesses
            .iter()
            .for_each(|access| rewriter.replace_uses(access.result(0), value));
    }
    Ok(wanted.len())
}

/// The distinct reads of an apply that have fixed offsets and whose results are used.
fn reads(apply: Apply<'_>) -> Vec<Read<'_>> {
    let (inputs, references) = (apply.inputs(), apply.references().into_iter());
    let used = references.filter(|(op, _)| op.result(0).is_used());
    let fixed = used.filter_map(|(_, read)| Some((inputs[read.grid.position()], read.offset()?)));
    fixed.unique().collect()
}

impl<'a> Statement<'a> {
    fn of(reader: Apply<'a>, parameter: Value<'a>, temp: Value<'a>) -> Option<Self> {
        let (apply, accesses) = (movable_producer(temp)?, parameter.users());
        let is_plain = |access: &Op<'a>| {
            access.block() == reader.body()
                && Reference::of(*access).and_then(|read| read.offset()) == Some([0; 3])
        };
        let is_private =
            temp.uses().len() == 1 && apply.results().len() == 1 && !apply.schedule().is_pinned();
        let is_alike = apply.axes() == reader.axes() && apply.block() == reader.block();
        let fits = is_private
            && is_alike
            && accesses.iter().all(is_plain)
            && apply.descendants().len() <= MAX_OPERATIONS;
        let reads = fits.then(|| reads(apply))?;
        Some(Self {
            apply,
            accesses,
            reads,
        })
    }

    /// Whether this statement has the same reads as `other`, shifted by one non-zero offset.
    fn is_shift_of(&self, other: &Self) -> bool {
        let corner = |reads: &[Read]| reads.iter().map(|read| read.1).min().unwrap_or_default();
        let shift = add(corner(&other.reads), corner(&self.reads).map(|at| -at));
        let moved = |&(temp, offset): &Read<'a>| {
            let axes = temp.grid().axes;
            (temp, axes.spread(&axes.pick(add(offset, shift)), 0))
        };
        shift != [0; 3]
            && self.reads.len() == other.reads.len()
            && self.reads.len() > 1
            && self
                .reads
                .iter()
                .all(|read| other.reads.contains(&moved(read)))
    }

    /// If the statement is a linear filter, a weighted sum of several points of one temp, that
    /// temp.
    fn filtered(&self) -> Option<Value<'a>> {
        let temp = self
            .reads
            .iter()
            .map(|read| read.0)
            .all_equal_value()
            .ok()?;
        (self.reads.len() > 1 && is_linear(self.apply)).then_some(temp)
    }

    /// Whether the statement is a partial sum, to which a reader with the reads `further` adds more
    /// points of the same temp.
    fn accumulates(&self, further: &[Read<'a>]) -> bool {
        let goes_on = |own: &Read| {
            further
                .iter()
                .any(|next| next.0 == own.0 && next.1 != own.1)
        };
        is_linear(self.apply) && (self.reads.is_empty() || self.reads.iter().any(goes_on))
    }
}

/// Whether an apply is a weighted sum of what it reads.
fn is_linear(apply: Apply) -> bool {
    let is_weight = |value: Value| value.producer().is_none_or(|op| op.is(arith::CONSTANT));
    apply.body().ops().into_iter().all(|op| match op.name() {
        arith::MULF => op.operands().into_iter().any(is_weight),
        arith::DIVF => is_weight(op.operand(1)),
        arith::ADDF | arith::SUBF | arith::NEGF | arith::CONSTANT => true,
        name => matches!(
            name,
            stencil::ACCESS | stencil::STORE_RESULT | stencil::RETURN
        ),
    })
}
