//! Changing the IR: the rewriter, and patterns for MLIR's greedy driver.

use std::{
    cell::RefCell,
    collections::HashSet,
    marker::PhantomData,
    panic::{AssertUnwindSafe, catch_unwind},
    rc::Rc,
};

use halocline_core::diagnostic::{Diagnostic, Result};
use itertools::Itertools;
use melior::{
    RewriterBase,
    ir::{ValueLike, operation::OperationMutLike},
};

use super::{
    Attribute, Block, Builder, Op, Type, Use, Value,
    builder::{bare, mutable},
    ops::builtin,
};

/// Why a pattern left the IR as it was.
#[derive(Debug)]
pub enum Refusal {
    /// The pattern does not apply here. `HALOCLINE_TRACE_PATTERNS=1` prints these reasons.
    Declined(&'static str),
    /// The program is at fault, and the pass stops.
    Failed(Diagnostic),
}

/// What a pattern returns: `Ok` if, and only if, it changed the IR.
pub type Outcome<T = ()> = std::result::Result<T, Refusal>;

impl From<Diagnostic> for Refusal {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Failed(diagnostic)
    }
}

/// Declines, for the reason given, unless `condition` holds.
pub fn require(condition: bool, otherwise: &'static str) -> Outcome {
    condition.then_some(()).or_decline(otherwise)
}

/// Lets a pattern decline on `None`.
pub trait OrDecline<T> {
    /// The value, or a refusal for the reason given.
    fn or_decline(self, reason: &'static str) -> Outcome<T>;
}

impl<T> OrDecline<T> for Option<T> {
    fn or_decline(self, reason: &'static str) -> Outcome<T> {
        self.ok_or(Refusal::Declined(reason))
    }
}

type Rewrite = dyn for<'a> Fn(Op<'a>, &Rewriter<'a>) -> Outcome;

/// A rewrite pattern, which matches operations of one name.
#[derive(Clone)]
pub struct Pattern {
    pub(super) root: &'static str,
    pub(super) rewrite: Rc<Rewrite>,
}

impl Pattern {
    /// A pattern that is tried on every operation named `root`, and again after each change
    /// inside that operation. Work on a whole function therefore belongs in `Module::edit`.
    pub fn new(
        root: &'static str,
        rewrite: impl for<'a> Fn(Op<'a>, &Rewriter<'a>) -> Outcome + 'static,
    ) -> Self {
        let rewrite = Rc::new(rewrite);
        Self { root, rewrite }
    }
}

/// The handle through which all changes to the IR are made.
///
/// Erased operations stay in place, and count as users, until the pattern or edit returns.
pub struct Rewriter<'a> {
    base: RewriterBase<'a, 'a>,
    erased: RefCell<Vec<Op<'a>>>,
}

impl<'a> Rewriter<'a> {
    pub(super) fn new(base: RewriterBase<'a, 'a>) -> Self {
        let erased = RefCell::default();
        Self { base, erased }
    }

    /// Builds before `op`, with its location.
    pub fn before(&self, op: Op<'a>) -> Builder<'a> {
        self.at_end(op.block()).before(op).at(op.location())
    }

    /// Builds after `op`, with its location.
    pub fn after(&self, op: Op<'a>) -> Builder<'a> {
        let anchor = op.following().next();
        Builder {
            anchor,
            ..self.before(op)
        }
    }

    /// Builds at the start of a block.
    pub fn at_start(&self, block: Block<'a>) -> Builder<'a> {
        let anchor = block.iter().next();
        Builder {
            anchor,
            ..self.at_end(block)
        }
    }

    /// Builds at the end of a block.
    pub fn at_end(&self, block: Block<'a>) -> Builder<'a> {
        Builder {
            rewriter: self.base,
            block,
            anchor: None,
            location: block.parent().location(),
            brand: PhantomData,
        }
    }

    /// Makes every user of `old` use `new`.
    pub fn replace_uses(&self, old: Value<'a>, new: Value<'a>) {
        self.base.replace_all_uses_with(old.0, new.0);
    }

    /// Makes one use refer to another value.
    pub fn replace_use(&self, Use { user, operand }: Use<'a>, new: Value<'a>) {
        if user.operand(operand) != new {
            self.modify(user, || mutable(user).set_operand(operand, new.0));
        }
    }

    /// Replaces the results of `op`, one value each, and erases it.
    pub fn replace(&self, op: Op<'a>, values: &[Value<'a>]) {
        for (old, &new) in op.results().into_iter().zip_eq(values) {
            self.replace_uses(old, new);
        }
        self.erase(op);
    }

    /// Erases `op`. By the end of the rewrite, only erased operations may use its results.
    pub fn erase(&self, op: Op<'a>) {
        self.erased.borrow_mut().push(op);
    }

    /// Moves `op` to the insertion point of `builder`.
    pub fn move_to(&self, op: Op<'a>, builder: Builder<'a>) {
        assert!(builder.block.parent().ancestor_in(op.block()) != Some(op));
        let marker = builder.op(builtin::UNREALIZED_CONVERSION_CAST).build();
        self.base.move_op_before(op.0, marker.0);
        self.base.erase_op(marker.0);
    }

    /// Replaces all operands of `op`.
    pub fn set_operands(&self, op: Op<'a>, values: &[Value<'a>]) {
        self.modify(op, || mutable(op).set_operands(&bare(values)));
    }

    /// Sets an attribute of `op`; `None` removes it.
    pub fn set_attribute(&self, op: Op<'a>, name: &str, value: impl Into<Option<Attribute<'a>>>) {
        self.modify(op, || match value.into() {
            Some(value) => mutable(op).set_attribute(name, value.0),
            None => drop(mutable(op).remove_attribute(name)),
        });
    }

    /// Gives a value another type.
    pub fn set_type(&self, value: Value<'a>, ty: Type<'a>) {
        value.0.set_type(ty.0);
    }

    fn modify(&self, op: Op<'a>, change: impl FnOnce()) {
        self.base.start_op_modification(op.0);
        change();
        self.base.finalize_op_modification(op.0);
    }

    /// Performs the deferred erasures. It fails if a surviving operation still uses an erased
    /// value.
    pub(super) fn finish(self) -> Result<()> {
        let marked = self.erased.into_inner();
        if marked.iter().any(|op| op.ancestors().next().is_none()) {
            return Err(Diagnostic::new("a rewrite erased the module itself"));
        }
        let erased: HashSet<Op> = marked.iter().copied().collect();
        let inside_erased = |op: Op| op.ancestors().any(|outer| erased.contains(&outer));
        let outermost = marked.into_iter().unique().filter(|&op| !inside_erased(op));
        let outermost = outermost.collect_vec();
        let doomed = outermost
            .iter()
            .flat_map(|&op| [op].into_iter().chain(op.descendants()));
        let doomed: HashSet<Op> = doomed.collect();
        let defined = |op: &Op<'a>| {
            let arguments = op.blocks().into_iter().flat_map(Block::arguments);
            op.results().into_iter().chain(arguments)
        };
        let mut users = doomed.iter().flat_map(defined).flat_map(Value::users);
        if let Some(user) = users.find(|user| !doomed.contains(user)) {
            let name = user.name();
            return Err(user.error(format!("a rewrite erased a value that this `{name}` uses")));
        }
        // Erased operations may use one another in any order, so drop those uses before erasing.
        for &op in &doomed {
            let operands = op.operands();
            let outlives = |value: &Value| {
                !doomed.contains(&value.producer().unwrap_or(value.block().parent()))
            };
            if !operands.iter().all(outlives) {
                mutable(op)
                    .set_operands(&bare(&operands.into_iter().filter(outlives).collect_vec()));
            }
        }
        outermost
            .into_iter()
            .for_each(|op| self.base.erase_op(op.0));
        Ok(())
    }
}

/// Turns a panic in `call` into an error. Callbacks from C++ need this, since a panic must not
/// unwind through C++ frames.
pub(crate) fn catch_panic<T>(call: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).map_err(|panic| {
        let literal = panic.downcast_ref::<&str>().copied();
        let cause = literal.or(panic.downcast_ref::<String>().map(String::as_str));
        Diagnostic::new(format!("internal error: {}", cause.unwrap_or("a panic")))
    })
}
