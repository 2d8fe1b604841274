//! Taking `scf.parallel` apart.

use halocline_core::diagnostic::Result;
use halocline_dialects::ir::{Builder, Op, Outcome, Rewriter, Value, require};
use itertools::{Itertools, izip};

use super::{integer::constant_integer, is_in_kernel_module};

/// One dimension of a parallel loop with constant bounds.
#[derive(Clone, Copy)]
pub(crate) struct Dimension {
    first: i64,
    pub step: i64,
    /// The number of its iterations.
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

    /// The first and the last value of the counter, if it had so many iterations.
    pub fn span(self, count: i64) -> [i64; 2] {
        [
            self.first,
            self.first
                .saturating_add(self.step.saturating_mul(count - 1)),
        ]
    }

    /// The loop's counter in the iteration of this number.
    pub fn counter<'a>(self, at: Builder<'a>, iteration: Value<'a>) -> Value<'a> {
        match (scaled(at, iteration, self.step), self.first) {
            (distance, 0) => distance,
            (distance, first) => with_constant(at, "arith.addi", distance, first),
        }
    }
}

/// Whether `op` is a parallel loop that the host would run.
pub(crate) fn is_outermost(op: Op) -> bool {
    let is_parallel = |op: Op| op.is("scf.parallel") || op.is("gpu.launch");
    op.is("scf.parallel") && !op.ancestors().any(is_parallel) && !is_in_kernel_module(op)
}

/// Moves the body of a parallel loop to `at`, with these counters, and erases the loop.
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

/// Upstream would make the first dimension the outermost loop, but it is the one of unit stride.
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

/// The digits of `number`, the lowest first, where digit `n` counts up to `counts[n]`.
pub(crate) fn digits<'a>(at: Builder<'a>, mut number: Value<'a>, counts: &[i64]) -> Vec<Value<'a>> {
    let highest = counts.iter().rposition(|&count| count > 1);
    let digit = |(position, &count): (usize, &i64)| {
        if count == 1 {
            return at.index(0);
        }
        if Some(position) == highest {
            return number;
        }
        let digit = with_constant(at, "arith.remui", number, count);
        number = with_constant(at, "arith.divui", number, count);
        digit
    };
    counts.iter().enumerate().map(digit).collect()
}

pub(crate) fn scaled<'a>(at: Builder<'a>, value: Value<'a>, factor: i64) -> Value<'a> {
    match factor {
        1 => value,
        _ => with_constant(at, "arith.muli", value, factor),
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

/// For numbers that are not negative.
pub(crate) fn ceil_div(a: i64, b: i64) -> i64 {
    (a as u64).div_ceil(b as u64) as i64
}
