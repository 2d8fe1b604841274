//! Linearises each access in a kernel to one index: a base that neighbouring accesses share, plus a
//! constant.
//!
//! LLVM does not reliably factor that constant out of strided indices, and then keeps several
//! addresses for one field in registers.
//!
//! ```text
//! load %a[%j + 1, %i - 1] : memref<8x64xf64>    %shared = %j * 64 + %i
//!                                               load %flat[%shared + 63] : memref<512xf64>
//! ```

use std::collections::HashMap;

use halocline_core::{diagnostic::Result, layout::Memref};
use halocline_dialects::ir::{
    Block, Builder, Module, Op, Rewriter, Value,
    ops::{arith, memref, vector},
};

use super::{
    is_in_kernel_module,
    parallel::{scaled, with_constant},
};
use crate::manager::{Options, Pass};

pub const PASS: Pass = Pass::new(
    "flatten-kernel-accesses",
    "Index every buffer in a kernel by a shared offset plus a constant",
    run,
);

/// A linear combination, as pairs of value and coefficient.
type Terms<'a> = Vec<(Value<'a>, i64)>;

fn run(module: &mut Module, _: &Options) -> Result<()> {
    module.edit(|root, rewriter| {
        let is_kernel = |op: &Op| op.name().ends_with(".func") && is_in_kernel_module(*op);
        let kernels = root.descendants().into_iter().filter(is_kernel);
        kernels.for_each(|kernel| flatten(kernel, rewriter));
        Ok(())
    })?;
    // With no patterns, the greedy driver only erases dead code: here, the old indices.
    module.rewrite(&[])
}

/// Flattens the accesses in `scope`. The one-dimensional views that they use are created in `scope`
/// too.
pub(crate) fn flatten<'a>(scope: Op<'a>, rewriter: &Rewriter<'a>) {
    let mut flattener = Flattener {
        rewriter,
        scope,
        views: HashMap::new(),
        sums: HashMap::new(),
    };
    for op in scope.descendants() {
        let Some(buffer) = buffer_operand(op) else {
            continue;
        };
        let layout = op.operand(buffer).ty().as_memref();
        let is_flat = |layout: &Memref| {
            layout.strides.is_empty() || is_private(op.operand(buffer)) && layout.strides == [1]
        };
        if let Some(layout) = layout.filter(|layout| !is_flat(layout)) {
            flattener.access(op, buffer, &layout);
        }
    }
}

/// Whether `buffer` is thread-private: an `alloca`, or a view of one.
pub(crate) fn is_private(buffer: Value) -> bool {
    buffer.producer().is_some_and(|op| {
        op.is(memref::ALLOCA) || op.is(memref::REINTERPRET_CAST) && is_private(op.operand(0))
    })
}

/// The position of the buffer among the operands of `op`, if it is an access.
pub(crate) fn buffer_operand(op: Op) -> Option<usize> {
    match op.name() {
        memref::LOAD | vector::LOAD | memref::PREFETCH => Some(0),
        memref::STORE | vector::STORE => Some(1),
        _ => None,
    }
}

struct Flattener<'a, 'r> {
    rewriter: &'r Rewriter<'a>,
    scope: Op<'a>,
    /// The one-dimensional view of each buffer.
    views: HashMap<Value<'a>, Value<'a>>,
    /// The base indices that earlier accesses have computed, each with the block that defines it.
    sums: HashMap<Terms<'a>, (Block<'a>, Value<'a>)>,
}

impl<'a> Flattener<'a, '_> {
    /// Rewrites an access whose operands are any value to store, the buffer, and its indices.
    fn access(&mut self, op: Op<'a>, buffer: usize, layout: &Memref) {
        let mut operands = op.operands();
        let (mut terms, mut distance) = (Terms::new(), layout.offset);
        for (index, &stride) in operands.drain(buffer + 1..).zip(&layout.strides) {
            let (variable, constant) = split(index, stride);
            terms.extend(variable);
            distance = distance.wrapping_add(constant);
        }
        let shared = self.shared(op, terms);
        operands[buffer] = self.view(operands[buffer], layout);
        operands.push(match distance {
            0 => shared,
            _ => with_constant(self.rewriter.before(op), arith::ADDI, shared, distance),
        });
        self.rewriter.set_operands(op, &operands);
    }

    /// The sum of `terms`. It is reused from an earlier access if that was in a block enclosing
    /// `op`.
    fn shared(&mut self, op: Op<'a>, terms: Terms<'a>) -> Value<'a> {
        // Accesses are visited in order, so a sum that is out of scope here is never needed again,
        // and may be overwritten.
        let known = self.sums.get(&terms);
        if let Some(&(_, known)) = known.filter(|(block, _)| op.ancestor_in(*block).is_some()) {
            return known;
        }
        let total = sum(self.rewriter.before(op), &terms);
        self.sums.insert(terms, (op.block(), total));
        total
    }

    fn view(&mut self, buffer: Value<'a>, layout: &Memref) -> Value<'a> {
        *self.views.entry(buffer).or_insert_with(|| {
            let at = match buffer.producer() {
                _ if !buffer.is_inside(self.scope) => self.rewriter.at_start(self.scope.body()),
                Some(producer) => self.rewriter.after(producer),
                None => self.rewriter.at_start(buffer.block()),
            };
            let (context, span) = (at.context(), layout.span());
            at.op(memref::REINTERPRET_CAST)
                .segments(&[&[buffer], &[], &[], &[]])
                .attribute("static_offsets", context.integers(&[0]))
                .attribute("static_sizes", context.integers(&[span]))
                .attribute("static_strides", context.integers(&[1]))
                .value(context.parse_type(&format!("memref<{span}x{}>", layout.element)))
        })
    }
}

/// Splits `index * factor` into an optional term `(value, coefficient)` and a constant. For
/// example, `(%j + 1) * 64` gives `(%j, 64)` and 64.
fn split(mut index: Value, mut factor: i64) -> (Option<(Value, i64)>, i64) {
    let known = |value: Value| value.constant()?.as_integer();
    let mut constant = 0i64;
    loop {
        let mut add = |number: i64| constant = constant.wrapping_add(number.wrapping_mul(factor));
        if let Some(number) = known(index) {
            add(number);
            return (None, constant);
        }
        let producer = index.producer().map(|op| (op.name(), op.operands()));
        let Some((name, &[left, right])) = producer.as_ref().map(|(name, all)| (*name, &all[..]))
        else {
            return (Some((index, factor)), constant);
        };
        match (name, known(left), known(right)) {
            (arith::ADDI, _, Some(number)) | (arith::ADDI, Some(number), _) => add(number),
            (arith::SUBI, _, Some(number)) => add(number.wrapping_neg()),
            (arith::SUBI, Some(number), _) => {
                add(number);
                factor = factor.wrapping_neg();
            }
            (arith::MULI, _, Some(number)) | (arith::MULI, Some(number), _) => {
                factor = factor.wrapping_mul(number);
            }
            _ => return (Some((index, factor)), constant),
        }
        index = if known(right).is_some() { left } else { right };
    }
}

fn sum<'a>(at: Builder<'a>, terms: &Terms<'a>) -> Value<'a> {
    let products = terms
        .iter()
        .map(|&(value, factor)| scaled(at, value, factor));
    let total = products.reduce(|a, b| at.compute(arith::ADDI, &[a, b]));
    total.unwrap_or_else(|| at.index(0))
}
