//! Simplifies the body of an apply for the box on which it runs: tests of position become
//! constants, for `canonicalize` to fold, and indices that neither wrap nor clamp there become
//! fixed offsets.

use halocline_core::{
    element::Scalar,
    geometry::{Bounds, Region, step},
};
use halocline_dialects::{
    ir::{
        Block, Op, Rewriter, Use,
        ops::{arith, scf},
    },
    stencil::{Apply, Reference},
};

use super::strips::is_marginal;
use crate::analysis::{Guards, Unwrapped, fixed_offset, interior};

pub(super) fn specialise<'a>(rewriter: &Rewriter<'a>, apply: Apply<'a>, bounds: Bounds) {
    // Skip a large apply that still contains boundary strips. A test would be folded at some
    // offsets but not at others, which would keep neighbouring points from sharing the values that
    // it guards.
    if interior(*apply, bounds, &[]) != bounds && !is_marginal(apply, bounds) {
        return;
    }
    let mut specialiser = Specialiser {
        rewriter,
        guards: Guards::default(),
    };
    specialiser.block(apply.body(), &bounds.into());
}

struct Specialiser<'r, 'a> {
    rewriter: &'r Rewriter<'a>,
    guards: Guards<'a>,
}

impl<'a> Specialiser<'_, 'a> {
    fn block(&mut self, block: Block<'a>, points: &Region) {
        let Some(hull) = points.hull() else { return };
        for op in block.ops() {
            let split = op.is(scf::IF).then(|| self.guards.split(op.operand(0)));
            self.fold_conditions(op, points);
            self.fix_index(op, hull);
            for (side, inner) in op.blocks().into_iter().enumerate() {
                match &split {
                    Some(split) => {
                        let taken = [&split.holds, &split.fails][side];
                        self.block(inner, &points.intersection(taken));
                    }
                    None => self.block(inner, points),
                }
            }
        }
    }

    /// Replaces each boolean operand of `op` by a constant if it has the same value at all
    /// `points`.
    fn fold_conditions(&mut self, op: Op<'a>, points: &Region) {
        for (operand, value) in op.operands().into_iter().enumerate() {
            if value.ty().as_scalar() != Some(Scalar::Bool) || value.constant().is_some() {
                continue;
            }
            if let Some(holds) = self.guards.split(value).value_on(points) {
                let constant = self.rewriter.before(op).integer(holds.into(), Scalar::Bool);
                self.rewriter
                    .replace_use(Use { user: op, operand }, constant);
            }
        }
    }

    fn fix_index(&self, op: Op<'a>, points: Bounds) {
        let at = self.rewriter.before(op);
        if let Some(read) = Reference::of(op)
            && let Some((offset, fixed)) = fixed_offset(&read)
            && fixed.includes(points)
        {
            let read = Reference {
                data: read.data,
                ..Reference::at(read.grid, offset)
            };
            self.rewriter.replace(op, &at.reference(&read).results());
        } else if op.is(arith::REMUI)
            && op.result(0).ty().as_scalar() == Some(Scalar::Index)
            && let Some(index) = Unwrapped::of(op.result(0))
            && index.points().includes(points)
        {
            let coordinate = at.coordinate(index.axis, step(index.axis, index.offset));
            self.rewriter.replace(op, &[coordinate]);
        }
    }
}
