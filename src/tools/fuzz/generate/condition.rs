//! Generates conditions, and reads that a condition keeps in bounds.

use halocline_core::element::Scalar;
use halocline_dialects::ir::ops::{arith, math, scf};
use itertools::Itertools;

use super::{
    Generator, LIMITS,
    expression::{Context, index, op},
};
use crate::tools::fuzz::tree::{Expr, ExprKind, Mark};

const FLOAT_TESTS: &[&str] = &[math::ISNAN, math::ISINF, math::ISFINITE];
const FLOAT_PREDICATES: &str = "olt ole ogt oge ult ule ugt uge olt ogt oeq one ueq une ord uno";
const INTEGER_PREDICATES: &str = "eq ne slt sle sgt sge slt sge ult ule ugt uge";

impl Generator<'_> {
    pub(super) fn never(&mut self) -> Expr {
        self.random.used.insert("code that is never reached");
        Expr::leaf(Scalar::Bool, ExprKind::Never)
    }

    pub(super) fn axis(&mut self, context: &Context) -> usize {
        self.random.pick(&context.axes.iter().collect_vec())
    }

    pub(super) fn condition(&mut self, context: &Context, depth: usize) -> Expr {
        let named = context
            .variables
            .iter()
            .rfind(|(_, ty)| *ty == Scalar::Bool);
        if let Some(&(id, ty)) = named.filter(|_| self.random.chance(0.5)) {
            return Expr::leaf(ty, ExprKind::Variable(id));
        }
        if depth > 0 && self.random.chance(0.25) {
            let [a, b, c] = [(); 3].map(|()| self.condition(context, depth - 1));
            return match self.random.pick(&[
                arith::ANDI,
                arith::ORI,
                arith::XORI,
                arith::SELECT,
                scf::IF,
            ]) {
                scf::IF => Expr::new(Scalar::Bool, ExprKind::If, [a, b, c]),
                name @ arith::SELECT => op(name, [a, b, c]),
                name => op(name, [a, b]),
            };
        }
        if self.is_bounded || self.random.chance(0.5) {
            let (axis, mark, predicate) = (
                self.axis(context),
                self.mark(),
                self.random.word(INTEGER_PREDICATES),
            );
            let mut test = self.position_test(axis, predicate, mark);
            test.operands.rotate_left(self.random.within(0..=1));
            return test;
        }
        let read = self.read(context);
        if read.ty.is_float() && self.random.chance(0.1) {
            return Expr::new(
                Scalar::Bool,
                ExprKind::Op(self.random.pick(FLOAT_TESTS)),
                [read],
            );
        }
        let predicate = self.random.word(if read.ty.is_float() {
            FLOAT_PREDICATES
        } else {
            INTEGER_PREDICATES
        });
        let other = self.leaf(context, read.ty);
        Expr::new(Scalar::Bool, ExprKind::Compare(predicate), [read, other])
    }

    /// Generates a comparison of the point's coordinate along `axis` with `mark`. The coordinate is
    /// written in one of several equivalent forms, such as `i` or `(i + 2) - 2`.
    pub(super) fn position_test(
        &mut self,
        axis: usize,
        predicate: &'static str,
        mark: Mark,
    ) -> Expr {
        let ty = self
            .random
            .pick(&[Scalar::Index, Scalar::Index, Scalar::I64, Scalar::I32]);
        let shift = self.random.within(LIMITS.offset);
        let coordinate = match self.random.within(0..=5) {
            0 => op(
                arith::SUBI,
                [index(axis, shift).converted(ty), Expr::constant(ty, shift)],
            ),
            1 => op(
                arith::ADDI,
                [Expr::constant(ty, -shift), index(axis, shift).converted(ty)],
            ),
            _ => index(axis, 0).converted(ty),
        };
        Expr::new(
            Scalar::Bool,
            ExprKind::Compare(predicate),
            [coordinate, Expr::leaf(ty, ExprKind::Coordinate(axis, mark))],
        )
    }

    /// Generates an expression that reads at an offset, guarded by a test that keeps the read
    /// inside the domain, such as `if i >= 2 then a[i-2] else b`.
    pub(super) fn guarded(&mut self, context: &Context, ty: Scalar, depth: usize) -> Expr {
        let (axis, distance) = (
            self.axis(context),
            self.random.within(1..=LIMITS.offset.end() + 1),
        );
        let (is_downward, shift) = (self.random.chance(0.5), self.random.within(0..=1));
        let (offset, mark) = match is_downward {
            true => (-distance, Mark::Start(distance - shift)),
            false => (distance, Mark::End(-distance - shift)),
        };
        let mut inner = context.clone();
        inner.guarded[axis] = offset;
        let (far, near) = (self.expr(&inner, ty, depth), self.leaf(context, ty));

        let is_negated = self.random.chance(0.5);
        let predicates = if is_downward == is_negated {
            ["slt", "sle"]
        } else {
            ["sge", "sgt"]
        };
        let mut test = self.position_test(axis, predicates[shift as usize], mark);
        if self.random.chance(0.2) {
            let join = if is_negated { arith::ORI } else { arith::ANDI };
            test = op(join, [test, self.condition(context, 0)]);
        }
        Expr::new(
            ty,
            ExprKind::If,
            if is_negated {
                [test, near, far]
            } else {
                [test, far, near]
            },
        )
    }
}
