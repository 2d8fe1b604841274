//! Draws the shapes that `stencil-simplify` looks for, and near misses.

use halocline_dialects::{
    geometry::{Point, add, step},
    ir::Scalar,
};
use itertools::Itertools;

use super::{
    Generator, LIMITS,
    expression::{Context, index, op},
};
use crate::fuzz::tree::{Expr, Grid, Kind};

const ADDITIVE: &str = "arith.addf arith.addf arith.subf";
const COMMUTATIVE: [&str; 4] = [
    "arith.addf",
    "arith.mulf",
    "arith.minimumf",
    "arith.maximumf",
];

/// In quarters: powers of two and others, of both signs.
const WEIGHTS: &[i64] = &[4, 4, 4, -4, 1, 2, 8, -8, 16, 24, 3, -7, 0];

impl Generator<'_> {
    /// A float expression of one of those shapes.
    pub(super) fn simplifiable(&mut self, context: &Context, ty: Scalar, depth: usize) -> Expr {
        match self.dice.within(0..=5) {
            0 | 1 if !context.is_pointwise => self.repeated(context, ty, depth),
            2 if !context.is_pointwise => self.filter(context, ty),
            3 => self.twins(context, ty, depth),
            _ => self.signed(context, ty, depth),
        }
    }

    /// Arithmetic whose error has a bound: it has no jumps, and divides only by exact numbers.
    pub(super) fn bounded(&mut self, context: &Context, [a, b, c]: [Expr; 3]) -> Expr {
        match self.dice.within(0..=6) {
            0 => op("math.fma", [a, b, c]),
            1 => op(self.dice.word("arith.negf math.absf"), [a]),
            2 => op(self.dice.word("arith.minimumf arith.maximumf"), [a, b]),
            3 => op("arith.mulf", [a, b]),
            _ => op("arith.divf", [a, self.divisor(context, b.ty)]),
        }
    }

    fn divisor(&mut self, context: &Context, ty: Scalar) -> Expr {
        let one = Expr::constant(Scalar::Index, 1);
        match self.dice.within(0..=2) {
            0 => self.parameter(ty),
            1 => op("arith.ori", [index(self.axis(context), 0), one]).converted(ty),
            _ => Expr::constant(ty, self.dice.pick(&[1, 2, 3, -8, 12, 16])),
        }
    }

    fn weight(&mut self, ty: Scalar) -> Expr {
        if self.dice.chance(0.25) {
            self.parameter(ty)
        } else if self.dice.feature("extreme constants", 0.1) {
            self.extreme(ty)
        } else {
            Expr::constant(ty, self.dice.pick(WEIGHTS))
        }
    }

    /// One expression at several offsets, with its operands in any order.
    fn repeated(&mut self, context: &Context, ty: Scalar, depth: usize) -> Expr {
        let [a, b] = self.operands(context, ty, depth);
        let inner = self.mixed(context, a);
        let model = op(self.mixer(ty), [inner, b]);
        let copies = (0..self.dice.within(LIMITS.copies)).map(|_| {
            let offset = [(); 3].map(|()| self.dice.within(-1..=1));
            self.shifted(&model, offset)
        });
        let copies = copies.collect();
        self.summed(copies)
    }

    /// A weighted sum of the reads in a rectangle. Its weights are often products of two lists.
    fn filter(&mut self, context: &Context, ty: Scalar) -> Expr {
        let read = self.read(context).converted(ty);
        let [rows, columns] = [(); 2].map(|()| {
            let (axis, palette) = (self.axis(context), [(); 2].map(|()| self.weight(ty)));
            let size = self.dice.within(LIMITS.copies) as i64;
            let taps = (0..size).map(|tap| (step(axis, tap - 1), self.dice.pick(&palette)));
            taps.collect_vec()
        });
        let mut terms = Vec::new();
        for ((down, v), (across, w)) in rows.into_iter().cartesian_product(columns) {
            let v = if self.dice.chance(0.04) {
                self.weight(ty)
            } else {
                v
            };
            let mut factors = vec![v, w, self.shifted(&read, add(down, across))];
            self.dice.shuffle(&mut factors);
            terms.extend(factors.into_iter().reduce(|a, b| op("arith.mulf", [a, b])));
        }
        self.dice.shuffle(&mut terms);
        let sum = terms.into_iter().reduce(|a, b| op("arith.addf", [a, b]));
        sum.expect("a filter has taps")
    }

    /// Two operations of one kind that share an operand, added up or selected from.
    fn twins(&mut self, context: &Context, ty: Scalar, depth: usize) -> Expr {
        let [mut shared, x, y] = self.operands(context, ty, depth);
        let name = self
            .dice
            .word("arith.addf arith.mulf arith.mulf arith.divf");
        if name == "arith.divf" && self.is_bounded {
            shared = self.divisor(context, ty);
        }
        let [x, y] = [x, y].map(|own| self.shifted(&op(name, [own, shared.clone()]), [0; 3]));
        match self.dice.within(0..=2) {
            0 => op("arith.select", [self.condition(context, 0), x, y]),
            _ => op(self.mixer(ty), [x, y]),
        }
    }

    /// An operation whose operands and result have signs and constants around them.
    fn signed(&mut self, context: &Context, ty: Scalar, depth: usize) -> Expr {
        let [x, y] = self.operands(context, ty, depth);
        let y = if self.dice.chance(0.2) { x.clone() } else { y };
        let [x, y] = [x, y].map(|operand| self.wrapped(context, operand));
        let value = match self.dice.within(0..=5) {
            0 => op("arith.select", [self.condition(context, 0), x, y]),
            1 => op(self.dice.pick(&COMMUTATIVE), [x, y]),
            2 if !self.is_bounded => op("arith.divf", [x, y]),
            _ => op(self.mixer(ty), [x, y]),
        };
        self.wrapped(context, value)
    }

    fn wrapped(&mut self, context: &Context, mut value: Expr) -> Expr {
        let ty = value.ty;
        while self.dice.chance(0.6) {
            value = match self.dice.within(0..=6) {
                0 | 1 => op("arith.negf", [value]),
                2 => op("math.absf", [value]),
                3 => op("arith.divf", [value, self.divisor(context, ty)]),
                4 => op("arith.mulf", [value, self.weight(ty)]),
                _ => {
                    let mut operands = [value, self.weight(ty)];
                    self.dice.shuffle(&mut operands);
                    op(self.mixer(ty), operands)
                }
            };
        }
        value
    }

    /// A copy whose reads of inputs lie `by` further, with some operands commuted.
    pub(super) fn shifted(&mut self, model: &Expr, by: Point) -> Expr {
        let mut copy = model.clone();
        copy.visit(&mut |part| match &mut part.kind {
            Kind::Read(Grid::Temp(_) | Grid::Field(_), offset) => *offset = add(*offset, by),
            Kind::Op(name) if COMMUTATIVE.contains(name) => self.dice.shuffle(&mut part.operands),
            _ => {}
        });
        copy
    }

    fn summed(&mut self, terms: Vec<Expr>) -> Expr {
        let sum = terms
            .into_iter()
            .reduce(|a, b| op(self.dice.word(ADDITIVE), [a, b]));
        sum.expect("there are terms")
    }
}
