//! Liveness by position: the points at which each value in a stage's body is needed.
//!
//! In an unrolled apply, `cse` may replace one lane's guarded read by another lane's unguarded
//! read. In a partial tile that drops the second lane, the read is needed only where the guard is
//! true, although it stands outside the guard.

use std::collections::HashMap;

use halocline_core::geometry::{Bounds, Region};
use halocline_dialects::ir::{
    Block, Op, Value,
    ops::{arith, scf},
};

use super::Guards;

/// For each value, the points at which a given set of roots depends on it.
#[derive(Default)]
pub struct Liveness<'a> {
    points: HashMap<Value<'a>, Region>,
    guards: Guards<'a>,
}

impl<'a> Liveness<'a> {
    /// Propagates liveness backwards from `roots`, which are needed on `bounds`. The body must
    /// contain no writes.
    pub fn of(body: Block<'a>, roots: &[Value<'a>], bounds: Bounds) -> Self {
        let mut liveness = Self::default();
        liveness.need(roots.iter().copied(), &bounds.into());
        liveness.block(body);
        liveness
    }

    /// The points at which some result of `op` is live.
    pub fn points(&self, op: Op<'a>) -> Region {
        let regions = op
            .results()
            .into_iter()
            .filter_map(|result| self.points.get(&result));
        regions.flat_map(Region::boxes).collect()
    }

    fn need(&mut self, values: impl IntoIterator<Item = Value<'a>>, points: &Region) {
        for value in values {
            self.points.entry(value).or_default().extend(points.boxes());
        }
    }

    fn block(&mut self, block: Block<'a>) {
        for op in block.ops().into_iter().rev() {
            let points = self.points(op);
            if points.is_empty() {
                continue;
            }
            // The canonicaliser turns a guard whose branches have become empty into a select.
            if let (arith::SELECT, &[condition, then, otherwise]) = (op.name(), &op.operands()[..])
            {
                let split = self.guards.split(condition);
                self.need([condition], &points);
                self.need([then], &points.intersection(&split.holds));
                self.need([otherwise], &points.intersection(&split.fails));
                continue;
            }
            self.need(op.operands(), &points);
            let split = op.is(scf::IF).then(|| self.guards.split(op.operand(0)));
            for (number, inner) in op.blocks().into_iter().enumerate() {
                match split
                    .as_ref()
                    .map(|split| [&split.holds, &split.fails][number])
                {
                    Some(taken) => {
                        for (result, value) in op.results().into_iter().zip(inner.yielded()) {
                            let wanted =
                                self.points.get(&result).map(|own| own.intersection(taken));
                            self.need([value], &wanted.unwrap_or_default());
                        }
                    }
                    None => self.need(inner.yielded(), &points),
                }
                self.block(inner);
            }
        }
    }
}
