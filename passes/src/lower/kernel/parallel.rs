//! Helpers to analyse and dismantle `scf.parallel` loops.

use halocline_core::diagnostic::Result;
use halocline_dialects::ir::{
    Builder, Op, Outcome, Rewriter, Value,
    ops::{arith, gpu, scf},
    require,
};
use itertools::{Itertools, izip};

use super::{integer::constant_integer, is_in_kernel_module};

/// One dimension of a parallel loop with constant bounds.
#[derive(Clone, Copy)]
pub(crate) struct Dimension {
    first: i64,
    pub step: i64,
    /// The trip count.
    pub count: i64,
}

impl Dimension {
    /// The dimensions of a loop that is to become a kernel, the fastest first.
    pub fn all_of(parallel: Op) -> Result<Vec<Self>> {
        if !parallel.results().is_empty() {
            return Err(parallel.error("a parallel loop that reduces cannot become a kernel"));
        }
        let [firsts, ends, steps] = [0, 1, 2].map(|group| parallel.segment(group));
        let dimensions = izip!(firsts, ends, steps).map(|(first, end, step)| {
            let (first, end) = (constant_integer(first)?, constant_integer(end)?);
            let step = constant_integer(step).filter(|&step| step > 0)?;
            let count = ceil_div(end.checked_sub(first)?.max(0), step);
            Some(Self { first, step, count })
        });
        let dimensions: Option<Vec<Self>> = dimensions.collect();
        let countable = |all: &Vec<Self>| {
            let mut counts = all.iter().map(|dimension| dimension.count);
            counts.try_fold(1, i64::checked_mul).is_some()
        };
        dimensions.filter(countable).ok_or_else(|| {
            parallel.error("an outermost parallel loop needs constant bounds, within 64 bits")
        })
    }

    /// The first and last values of the induction variable, for a trip count of `count`.
    pub fn span(self, count: i64) -> [i64; 2] {
        [
            self.first,
            self.first
                .saturating_add(self.step.saturating_mul(count - 1)),
        ]
    }

    /// The induction variable in a given iteration: `first + iteration * step`.
    pub fn counter<'a>(self, at: Builder<'a>, iteration: Value<'a>) -> Value<'a> {
        match (scaled(at, iteration, self.step), self.first) {
            (distance, 0) => distance,
            (distance, first) => with_constant(at, arith::ADDI, distance, first),
        }
    }
}

/// Whether `op` is an outermost parallel loop of a host function, and so is to become a kernel.
pub(crate) fn is_outermost(op: Op) -> bool {
    let is_parallel = |op: Op| op.is(scf::PARALLEL) || op.is(gpu::LAUNCH);
    op.is(scf::PARALLEL) && !op.ancestors().any(is_parallel) && !is_in_kernel_module(op)
}

/// Inlines the body of a parallel loop at `at`, with `counters` as its induction variables, and
/// erases the loop.
pub(crate) fn dissolve<'a>(
    parallel: Op<'a>,
    counters: &[Value<'a>],
    at: Builder<'a>,
    rewriter: &Rewriter<'a>,
) {
    let body = parallel.body();
    for (old, &new) in body.arguments().into_iter().zip_eq(counters) {
        rewriter.replace_uses(old, new);
    }
    for op in body.ops().into_iter().dropping_back(1) {
        rewriter.move_to(op, at);
    }
    rewriter.erase(parallel);
}

/// Turns a parallel loop inside a kernel into nested `scf.for` loops. The first dimension has unit
/// stride and so goes innermost; MLIR's own lowering would put it outermost.
pub(crate) fn serialise<'a>(parallel: Op<'a>, rewriter: &Rewriter<'a>) -> Outcome {
    require(is_in_kernel_module(parallel), "the host is not compiled")?;
    require(parallel.results().is_empty(), "it reduces")?;
    let limits = [0, 1, 2].map(|group| parallel.segment(group));
    let (mut at, mut counters) = (rewriter.before(parallel), parallel.body().arguments());
    for (dimension, counter) in counters.iter_mut().enumerate().rev() {
        (*counter, at) = at.serial_loop(limits.each_ref().map(|group| group[dimension]));
    }
    dissolve(parallel, &counters, at, rewriter);
    Ok(())
}

/// Delinearises `number` into mixed-radix digits, least significant first, where digit `n` is below
/// `counts[n]`. For example, 7 with counts `[3, 4]` gives `[1, 2]`.
pub(crate) fn digits<'a>(at: Builder<'a>, mut number: Value<'a>, counts: &[i64]) -> Vec<Value<'a>> {
    let highest = counts.iter().rposition(|&count| count > 1);
    let digit = |(position, &count): (usize, &i64)| {
        if count == 1 {
            return at.index(0);
        }
        if Some(position) == highest {
            return number;
        }
        let digit = with_constant(at, arith::REMUI, number, count);
        number = with_constant(at, arith::DIVUI, number, count);
        digit
    };
    counts.iter().enumerate().map(digit).collect()
}

pub(crate) fn scaled<'a>(at: Builder<'a>, value: Value<'a>, factor: i64) -> Value<'a> {
    match factor {
        1 => value,
        _ => with_constant(at, arith::MULI, value, factor),
    }
}

pub(crate) fn with_constant<'a>(
    at: Builder<'a>,
    name: &str,
    left: Value<'a>,
    right: i64,
) -> Value<'a> {
    at.compute(name, &[left, at.index(right)])
}

/// Divides, rounding up. Neither operand may be negative.
pub(crate) fn ceil_div(a: i64, b: i64) -> i64 {
    (a as u64).div_ceil(b as u64) as i64
}
