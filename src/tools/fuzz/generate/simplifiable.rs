//! Draws the shapes that `stencil-simplify` looks for, and near misses.

use halocline_core::{
    element::Scalar,
    geometry::{Point, add, step},
};
use itertools::Itertools;

use super::{
    Generator, LIMITS,
    expression::{Context, index, op},
};
use crate::tools::fuzz::tree::{Expr, Grid, Kind};

const ADDITIVE: &str = "arith.addf arith.addf arith.subf";
const COMMUTATIVE: [&str; 4] = [
    "arith.addf",
    "arith.mulf",
    "arith.minimumf",
    "arith.maximumf",
];

/// In quarters: powers of two and others, of both signs.
const WEIGHTS: &[i64] = &[4, 4, 4, -4, 1, 2, 8, -8, 16, 24, 3, -7, 0];

const ORDERINGS: &str = "olt ole ogt oge oeq ult ule ugt uge une";

impl Generator<'_> {
    /// A float expression of one of those shapes.
    pub(super) fn simplifiable(&mut self, context: &Context, ty: Scalar, depth: usize) -> Expr {
        match self.dice.within(0..=9) {
            0 | 1 if !context.is_pointwise => self.repeated(context, ty, depth),
            2 if !context.is_pointwise => self.filter(context, ty),
            3 => self.twins(context, ty, depth),
            4 | 5 => self.like_branches(context, ty, depth),
            6 | 7 => self.ranged(context, ty, depth),
            _ => self.signed(context, ty, depth),
        }
    }

    /// Arithmetic whose error has a bound: it has no jumps, divides only by exact numbers, and
    /// takes functions only of those.
    pub(super) fn bounded(&mut self, context: &Context, [a, b, c]: [Expr; 3]) -> Expr {
        match self.dice.within(0..=7) {
            0 => op("math.fma", [a, b, c]),
            1 => op(self.dice.word("arith.negf math.absf"), [a]),
            2 => op(self.dice.word("arith.minimumf arith.maximumf"), [a, b]),
            3 => op("arith.mulf", [a, b]),
            4 => op("arith.mulf", [a, self.approximated(context, b.ty)]),
            _ => op("arith.divf", [a, self.divisor(context, b.ty)]),
        }
    }

    /// One of the functions that fast mode approximates, of an exact number.
    fn approximated(&mut self, context: &Context, ty: Scalar) -> Expr {
        let x = op("math.absf", [self.divisor(context, ty)]);
        match self.dice.word("sqrt pow exp exp2 log log2 log10") {
            "sqrt" => op("math.sqrt", [x]),
            "pow" => Expr::new(ty, Kind::Routine("pow"), [x, self.parameter(ty)]),
            name => Expr::new(ty, Kind::Routine(name), [x]),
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

    /// A branch, or a chain of them, whose sides are one expression with small differences.
    fn like_branches(&mut self, context: &Context, ty: Scalar, depth: usize) -> Expr {
        let [a, b] = self.operands(context, ty, depth);
        let inner = op(self.mixer(ty), [self.mixed(context, a), b]);
        let mut model = op(
            self.mixer(ty),
            [inner.clone(), self.wrapped(context, inner)],
        );
        if !self.is_bounded && self.dice.chance(0.4) {
            model = op("arith.divf", [self.leaf(context, ty), model]);
        }
        let mut chain = self.varied(context, &model);
        for _ in 0..self.dice.few(1..=3) {
            let kinds = [Kind::If, Kind::If, Kind::If, Kind::Op("arith.select")];
            let (kind, side) = (self.dice.pick(&kinds), self.varied(context, &model));
            chain = Expr::new(ty, kind, [self.condition(context, 0), side, chain]);
        }
        chain
    }

    /// A copy with its reads shifted, and some of its signs and float constants changed.
    fn varied(&mut self, context: &Context, model: &Expr) -> Expr {
        let distance = self.dice.within(-1..=1) * i64::from(!context.is_pointwise);
        let by = step(self.axis(context), distance);
        let mut copy = self.shifted(model, by);
        copy.visit(&mut |part| {
            if part.ty.is_float() && self.dice.chance(0.15) {
                match part.kind {
                    Kind::Op("arith.addf") => part.kind = Kind::Op("arith.subf"),
                    Kind::Op("arith.subf") => part.kind = Kind::Op("arith.addf"),
                    Kind::Constant(quarters) => part.kind = Kind::Constant(-3 * quarters),
                    _ => {}
                }
            }
        });
        copy
    }

    /// Zeros and limits on a value whose range is partly known, from its form or from a test around it.
    fn ranged(&mut self, context: &Context, ty: Scalar, depth: usize) -> Expr {
        let [x, other] = self.operands(context, ty, depth);
        let mut value = x.clone();
        for _ in 0..self.dice.within(1..=5) {
            let mut operands = [value.clone(), self.limit(ty)];
            self.dice.shuffle(&mut operands);
            value = match self.dice.within(0..=9) {
                0 => op("math.absf", [value]),
                1 => op("arith.mulf", [value.clone(), value]),
                2..=4 => op(self.dice.word("arith.minimumf arith.maximumf"), operands),
                5 => op(self.dice.pick(&COMMUTATIVE), [value, other.clone()]),
                6 if !self.is_bounded => op("arith.divf", operands),
                7 if !self.is_bounded => {
                    let sides = [self.test(value), self.limit(ty), self.limit(ty)];
                    let name = self.dice.word("exp log exp2 log2");
                    Expr::new(ty, Kind::Routine(name), [op("arith.select", sides)])
                }
                _ => op(self.mixer(ty), operands),
            };
        }
        while !self.is_bounded && self.dice.chance(0.5) {
            let mut sides = [value, self.limit(ty)];
            self.dice.shuffle(&mut sides);
            let [then, otherwise] = sides;
            value = Expr::new(ty, Kind::If, [self.test(x.clone()), then, otherwise]);
        }
        value
    }

    /// A constant at which ranges often end.
    fn limit(&mut self, ty: Scalar) -> Expr {
        match self.dice.within(0..=7) {
            0 => Expr::leaf(ty, Kind::Special(-0.0)),
            1 if !self.is_bounded => self.extreme(ty),
            _ => Expr::constant(ty, self.dice.pick(&[0, 0, 0, 0, 4, 4, -4, 1])),
        }
    }

    fn test(&mut self, value: Expr) -> Expr {
        let mut operands = [self.limit(value.ty), value];
        self.dice.shuffle(&mut operands);
        Expr::new(
            Scalar::Bool,
            Kind::Compare(self.dice.word(ORDERINGS)),
            operands,
        )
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
