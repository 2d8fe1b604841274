//! Generates the expression patterns that `stencil-simplify` rewrites, and near misses that it must
//! leave alone.

use halocline_core::{
    element::Scalar,
    geometry::{Point, add, step},
};
use halocline_dialects::ir::ops::{arith, math};
use itertools::Itertools;

use super::{
    Generator, LIMITS,
    expression::{Context, index, op},
};
use crate::tools::fuzz::tree::{Expr, ExprKind, Grid};

const ADDITIVE: &[&str] = &[arith::ADDF, arith::ADDF, arith::SUBF];
const COMMUTATIVE: [&str; 4] = [arith::ADDF, arith::MULF, arith::MINIMUMF, arith::MAXIMUMF];

/// Constant weights in quarters (4 means 1.0): powers of two and other values, of both signs.
const WEIGHTS: &[i64] = &[4, 4, 4, -4, 1, 2, 8, -8, 16, 24, 3, -7, 0];

const ORDERINGS: &str = "olt ole ogt oge oeq ult ule ugt uge une";

impl Generator<'_> {
    /// Generates a float expression that matches, or nearly matches, a pattern of the simplifier.
    pub(super) fn simplifiable(&mut self, context: &Context, ty: Scalar, depth: usize) -> Expr {
        match self.random.within(0..=9) {
            0 | 1 if !context.is_pointwise => self.repeated(context, ty, depth),
            2 if !context.is_pointwise => self.filter(context, ty),
            3 => self.shared_operand(context, ty, depth),
            4 | 5 => self.like_branches(context, ty, depth),
            6 | 7 => self.ranged(context, ty, depth),
            _ => self.signed(context, ty, depth),
        }
    }

    /// Generates an operation whose rounding error can be bounded: it is continuous, and divisors
    /// and function arguments are exact (free of rounding error).
    pub(super) fn bounded(&mut self, context: &Context, [a, b, c]: [Expr; 3]) -> Expr {
        match self.random.within(0..=7) {
            0 => op(math::FMA, [a, b, c]),
            1 => op(self.random.pick(&[arith::NEGF, math::ABSF]), [a]),
            2 => op(
                self.random.pick(&[arith::MINIMUMF, arith::MAXIMUMF]),
                [a, b],
            ),
            3 => op(arith::MULF, [a, b]),
            4 => op(arith::MULF, [a, self.approximated(context, b.ty)]),
            _ => op(arith::DIVF, [a, self.divisor(context, b.ty)]),
        }
    }

    /// Generates a call, on an exact argument, of a function that fast mode approximates.
    fn approximated(&mut self, context: &Context, ty: Scalar) -> Expr {
        let x = op(math::ABSF, [self.divisor(context, ty)]);
        match self.random.word("sqrt pow exp exp2 log log2 log10") {
            "sqrt" => op(math::SQRT, [x]),
            "pow" => Expr::new(ty, ExprKind::Routine("pow"), [x, self.parameter(ty)]),
            name => Expr::new(ty, ExprKind::Routine(name), [x]),
        }
    }

    fn divisor(&mut self, context: &Context, ty: Scalar) -> Expr {
        let one = Expr::constant(Scalar::Index, 1);
        match self.random.within(0..=2) {
            0 => self.parameter(ty),
            1 => op(arith::ORI, [index(self.axis(context), 0), one]).converted(ty),
            _ => Expr::constant(ty, self.random.pick(&[1, 2, 3, -8, 12, 16])),
        }
    }

    fn weight(&mut self, ty: Scalar) -> Expr {
        if self.random.chance(0.25) {
            self.parameter(ty)
        } else if self.random.feature("extreme constants", 0.1) {
            self.extreme(ty)
        } else {
            Expr::constant(ty, self.random.pick(WEIGHTS))
        }
    }

    /// Generates a sum of copies of one expression, at different offsets and with commuted
    /// operands.
    fn repeated(&mut self, context: &Context, ty: Scalar, depth: usize) -> Expr {
        let [a, b] = self.operands(context, ty, depth);
        let inner = self.mixed(context, a);
        let model = op(self.mixer(ty), [inner, b]);
        let copies = (0..self.random.within(LIMITS.copies)).map(|_| {
            let offset = [(); 3].map(|()| self.random.within(-1..=1));
            self.shifted(&model, offset)
        });
        let copies = copies.collect();
        self.summed(copies)
    }

    /// Generates a 2D convolution: a weighted sum of the reads in a rectangle. It is usually
    /// separable, each weight being a row weight times a column weight.
    fn filter(&mut self, context: &Context, ty: Scalar) -> Expr {
        let read = self.read(context).converted(ty);
        let [rows, columns] = [(); 2].map(|()| {
            let (axis, palette) = (self.axis(context), [(); 2].map(|()| self.weight(ty)));
            let size = self.random.within(LIMITS.copies) as i64;
            let taps = (0..size).map(|tap| (step(axis, tap - 1), self.random.pick(&palette)));
            taps.collect_vec()
        });
        let mut terms = Vec::new();
        for ((down, v), (across, w)) in rows.into_iter().cartesian_product(columns) {
            let v = if self.random.chance(0.04) {
                self.weight(ty)
            } else {
                v
            };
            let mut factors = vec![v, w, self.shifted(&read, add(down, across))];
            self.random.shuffle(&mut factors);
            terms.extend(factors.into_iter().reduce(|a, b| op(arith::MULF, [a, b])));
        }
        self.random.shuffle(&mut terms);
        let sum = terms.into_iter().reduce(|a, b| op(arith::ADDF, [a, b]));
        sum.expect("a filter has taps")
    }

    /// Generates two like operations that share an operand, and combines them or selects between
    /// them, as in `x * c + y * c`.
    fn shared_operand(&mut self, context: &Context, ty: Scalar, depth: usize) -> Expr {
        let [mut shared, x, y] = self.operands(context, ty, depth);
        let name = self
            .random
            .pick(&[arith::ADDF, arith::MULF, arith::MULF, arith::DIVF]);
        if name == arith::DIVF && self.is_bounded {
            shared = self.divisor(context, ty);
        }
        let [x, y] = [x, y].map(|own| self.shifted(&op(name, [own, shared.clone()]), [0; 3]));
        match self.random.within(0..=2) {
            0 => op(arith::SELECT, [self.condition(context, 0), x, y]),
            _ => op(self.mixer(ty), [x, y]),
        }
    }

    /// Generates a branch, or an else-if chain, whose arms are slight variations of one expression.
    fn like_branches(&mut self, context: &Context, ty: Scalar, depth: usize) -> Expr {
        let [a, b] = self.operands(context, ty, depth);
        let inner = op(self.mixer(ty), [self.mixed(context, a), b]);
        let mut model = op(
            self.mixer(ty),
            [inner.clone(), self.wrapped(context, inner)],
        );
        if !self.is_bounded && self.random.chance(0.4) {
            model = op(arith::DIVF, [self.leaf(context, ty), model]);
        }
        let mut chain = self.varied(context, &model);
        for _ in 0..self.random.few(1..=3) {
            let kinds = [
                ExprKind::If,
                ExprKind::If,
                ExprKind::If,
                ExprKind::Op(arith::SELECT),
            ];
            let (kind, side) = (self.random.pick(&kinds), self.varied(context, &model));
            chain = Expr::new(ty, kind, [self.condition(context, 0), side, chain]);
        }
        chain
    }

    /// Copies `model` with its reads shifted, and some of its signs and float constants changed.
    fn varied(&mut self, context: &Context, model: &Expr) -> Expr {
        let distance = self.random.within(-1..=1) * i64::from(!context.is_pointwise);
        let by = step(self.axis(context), distance);
        let mut copy = self.shifted(model, by);
        copy.visit(&mut |part| {
            if part.ty.is_float() && self.random.chance(0.15) {
                match part.kind {
                    ExprKind::Op(arith::ADDF) => part.kind = ExprKind::Op(arith::SUBF),
                    ExprKind::Op(arith::SUBF) => part.kind = ExprKind::Op(arith::ADDF),
                    ExprKind::Constant(quarters) => part.kind = ExprKind::Constant(-3 * quarters),
                    _ => {}
                }
            }
        });
        copy
    }

    /// Generates clamps, comparisons and arithmetic with signed zeros, on a value whose range is
    /// partly known from its form (such as `abs(x)`) or from an enclosing test. This exercises
    /// range analysis.
    fn ranged(&mut self, context: &Context, ty: Scalar, depth: usize) -> Expr {
        let [x, other] = self.operands(context, ty, depth);
        let mut value = x.clone();
        for _ in 0..self.random.within(1..=5) {
            let mut operands = [value.clone(), self.limit(ty)];
            self.random.shuffle(&mut operands);
            value = match self.random.within(0..=9) {
                0 => op(math::ABSF, [value]),
                1 => op(arith::MULF, [value.clone(), value]),
                2..=4 => op(
                    self.random.pick(&[arith::MINIMUMF, arith::MAXIMUMF]),
                    operands,
                ),
                5 => op(self.random.pick(&COMMUTATIVE), [value, other.clone()]),
                6 if !self.is_bounded => op(arith::DIVF, operands),
                7 if !self.is_bounded => {
                    let sides = [self.test(value), self.limit(ty), self.limit(ty)];
                    let name = self.random.word("exp log exp2 log2");
                    Expr::new(ty, ExprKind::Routine(name), [op(arith::SELECT, sides)])
                }
                _ => op(self.mixer(ty), operands),
            };
        }
        while !self.is_bounded && self.random.chance(0.5) {
            let mut sides = [value, self.limit(ty)];
            self.random.shuffle(&mut sides);
            let [then, otherwise] = sides;
            value = Expr::new(ty, ExprKind::If, [self.test(x.clone()), then, otherwise]);
        }
        value
    }

    /// Generates a constant that commonly bounds a value range, such as 0, -0 or 1.
    fn limit(&mut self, ty: Scalar) -> Expr {
        match self.random.within(0..=7) {
            0 => Expr::leaf(ty, ExprKind::Special(-0.0)),
            1 if !self.is_bounded => self.extreme(ty),
            _ => Expr::constant(ty, self.random.pick(&[0, 0, 0, 0, 4, 4, -4, 1])),
        }
    }

    fn test(&mut self, value: Expr) -> Expr {
        let mut operands = [self.limit(value.ty), value];
        self.random.shuffle(&mut operands);
        Expr::new(
            Scalar::Bool,
            ExprKind::Compare(self.random.word(ORDERINGS)),
            operands,
        )
    }

    /// Generates an operation whose operands and result are wrapped in negations, `abs` and
    /// arithmetic with constants.
    fn signed(&mut self, context: &Context, ty: Scalar, depth: usize) -> Expr {
        let [x, y] = self.operands(context, ty, depth);
        let y = if self.random.chance(0.2) {
            x.clone()
        } else {
            y
        };
        let [x, y] = [x, y].map(|operand| self.wrapped(context, operand));
        let value = match self.random.within(0..=5) {
            0 => op(arith::SELECT, [self.condition(context, 0), x, y]),
            1 => op(self.random.pick(&COMMUTATIVE), [x, y]),
            2 if !self.is_bounded => op(arith::DIVF, [x, y]),
            _ => op(self.mixer(ty), [x, y]),
        };
        self.wrapped(context, value)
    }

    fn wrapped(&mut self, context: &Context, mut value: Expr) -> Expr {
        let ty = value.ty;
        while self.random.chance(0.6) {
            value = match self.random.within(0..=6) {
                0 | 1 => op(arith::NEGF, [value]),
                2 => op(math::ABSF, [value]),
                3 => op(arith::DIVF, [value, self.divisor(context, ty)]),
                4 => op(arith::MULF, [value, self.weight(ty)]),
                _ => {
                    let mut operands = [value, self.weight(ty)];
                    self.random.shuffle(&mut operands);
                    op(self.mixer(ty), operands)
                }
            };
        }
        value
    }

    /// Copies `model` with its reads of inputs shifted by `by`, and the operands of commutative
    /// operations shuffled.
    pub(super) fn shifted(&mut self, model: &Expr, by: Point) -> Expr {
        let mut copy = model.clone();
        copy.visit(&mut |part| match &mut part.kind {
            ExprKind::Read(Grid::Temp(_) | Grid::Field(_), offset) => *offset = add(*offset, by),
            ExprKind::Op(name) if COMMUTATIVE.contains(name) => {
                self.random.shuffle(&mut part.operands)
            }
            _ => {}
        });
        copy
    }

    fn summed(&mut self, terms: Vec<Expr>) -> Expr {
        let sum = terms
            .into_iter()
            .reduce(|a, b| op(self.random.pick(ADDITIVE), [a, b]));
        sum.expect("there are terms")
    }
}
