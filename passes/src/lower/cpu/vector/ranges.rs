//! Interval analysis of the indices in a loop. It proves accesses in bounds in every lane, and
//! finds redundant clamps, which would turn a contiguous access into a gather.

use std::collections::HashMap;

use halocline_core::element::Scalar;
use halocline_dialects::ir::{
    Op, Rewriter, Value,
    ops::{arith, scf},
};
use itertools::{Itertools, iproduct};

use crate::lower::kernel::flatten::buffer_operand;

/// An inclusive range: the minimum and the maximum.
type Interval = [i64; 2];

const ANY: Interval = [i64::MIN, i64::MAX];

/// The intervals of the 64-bit integers that a loop uses. They ignore branch conditions, so they
/// hold in inactive lanes too.
pub struct Ranges<'a>(HashMap<Value<'a>, Interval>);

/// Whether `value` is an `index` or an `i64`, and so wraps at the width of an address.
pub fn is_address(value: Value) -> bool {
    matches!(value.ty().as_scalar(), Some(Scalar::Index | Scalar::I64))
}

impl<'a> Ranges<'a> {
    /// Analyses a parallel loop whose first counter takes the values of `lanes`.
    pub fn of(parallel: Op<'a>, lanes: Interval) -> Self {
        let mut ranges = Self(HashMap::from([(parallel.body().argument(0), lanes)]));
        // Visit operations in program order, so that the recursion stays shallow.
        for op in parallel.descendants() {
            for value in op.operands().into_iter().chain(op.results()) {
                ranges.analyse(value);
            }
        }
        ranges
    }

    /// Bypasses each `minsi` and `maxsi` that selects the same operand in all iterations.
    pub fn drop_redundant_clamps(&self, parallel: Op<'a>, rewriter: &Rewriter<'a>) {
        for op in parallel.descendants() {
            let [a, b] = op.operands()[..] else { continue };
            let ([a_least, a_most], [b_least, b_most]) = (self.get(a), self.get(b));
            let same = match op.name() {
                arith::MINSI if a_most <= b_least => a,
                arith::MINSI if b_most <= a_least => b,
                arith::MAXSI if a_least >= b_most => a,
                arith::MAXSI if b_least >= a_most => b,
                _ => continue,
            };
            rewriter.replace_uses(op.result(0), same);
        }
    }

    /// For each access, the indices that are not proven to be in bounds. In an inactive lane they
    /// may lie outside the buffer.
    pub fn unproven_indices(&self, parallel: Op<'a>) -> HashMap<Op<'a>, Vec<Value<'a>>> {
        let unproven = |op: Op<'a>| {
            let operands = op.operands().split_off(buffer_operand(op)?);
            let sizes = operands[0].ty().as_memref()?.sizes;
            let indices = operands[1..].iter().zip(sizes).filter(|&(&index, size)| {
                let [least, most] = self.get(index);
                least < 0 || most >= size
            });
            Some((op, indices.map(|(&index, _)| index).collect()))
        };
        parallel
            .descendants()
            .into_iter()
            .filter_map(unproven)
            .collect()
    }

    /// Whether `value` has a known interval, which implies that computing it did not overflow.
    pub fn is_bounded(&self, value: Value<'a>) -> bool {
        self.get(value) != ANY
    }

    fn get(&self, value: Value<'a>) -> Interval {
        self.0.get(&value).copied().unwrap_or(ANY)
    }

    fn analyse(&mut self, value: Value<'a>) -> Interval {
        if is_address(value) && !self.0.contains_key(&value) {
            let interval = match value.producer() {
                Some(op) => self.result(op),
                None => self.counter(value),
            };
            self.0.insert(value, interval.unwrap_or(ANY));
        }
        self.get(value)
    }

    fn counter(&mut self, argument: Value<'a>) -> Option<Interval> {
        let (op, position) = (argument.block().parent(), argument.position());
        let (first, end) = match op.name() {
            scf::FOR if position == 0 => (op.operand(0), op.operand(1)),
            scf::PARALLEL => (op.segment(0)[position], op.segment(1)[position]),
            _ => return None,
        };
        // An inactive lane's counter is reset to its start, which may lie past the loop's end.
        let ([least, most], end) = (self.analyse(first), self.analyse(end)[1]);
        Some([least, end.saturating_sub(1).max(most)])
    }

    fn result(&mut self, op: Op<'a>) -> Option<Interval> {
        if op.dialect() != arith::DIALECT {
            return None;
        }
        let name = op.name();
        let operands = op.operands().into_iter().map(|each| self.analyse(each));
        let at_corners = |a: Interval, b: Interval, apply: fn(i64, i64) -> Option<i64>| {
            let corners: Option<Vec<_>> = iproduct!(a, b).map(|(a, b)| apply(a, b)).collect();
            corners?
                .into_iter()
                .minmax()
                .into_option()
                .map(Interval::from)
        };
        match (name, &operands.collect_vec()[..]) {
            (arith::CONSTANT, _) => Some([op.result(0).constant()?.as_integer()?; 2]),
            (arith::INDEX_CAST, &[x]) => Some(x),
            (arith::ADDI, &[a, b]) => at_corners(a, b, i64::checked_add),
            (arith::SUBI, &[a, b]) => at_corners(a, b, i64::checked_sub),
            (arith::MULI, &[a, b]) => at_corners(a, b, i64::checked_mul),
            (arith::MINSI, &[a, b]) => Some([a[0].min(b[0]), a[1].min(b[1])]),
            (arith::MAXSI, &[a, b]) => Some([a[0].max(b[0]), a[1].max(b[1])]),
            (arith::REMUI, &[_, [least, most]]) if least > 0 => Some([0, most - 1]),
            (arith::ANDI, &[_, [least, most]]) if least >= 0 => Some([0, most]),
            (arith::SELECT, &[_, a, b]) => Some([a[0].min(b[0]), a[1].max(b[1])]),
            _ => None,
        }
    }
}
