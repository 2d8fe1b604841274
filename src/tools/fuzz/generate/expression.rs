//! Generates the expressions that a stage evaluates at each point.

use halocline_core::{
    element::Scalar,
    geometry::{Axes, Point},
};
use halocline_dialects::{
    ir::ops::{arith, math},
    math::Function,
};
use itertools::Itertools;

use super::{ELEMENTS, Generator, LIMITS};
use crate::tools::fuzz::tree::{Expr, ExprKind, Grid, Id, Shape};

// Mixers are operations whose result depends on both operands (unlike `min`, say), so that a
// miscompiled operand shows up in the program's results.
const FLOAT_MIXERS: &[&str] = &[arith::ADDF, arith::SUBF, arith::SUBF, arith::MULF];
const INTEGER_MIXERS: &[&str] = &[arith::ADDI, arith::SUBI, arith::XORI];
const FLOAT_BINARY: &[&str] = &[
    arith::DIVF,
    arith::MINIMUMF,
    arith::MAXIMUMF,
    arith::MINNUMF,
    arith::MAXNUMF,
    math::COPYSIGN,
];
const FLOAT_UNARY: &[&str] = &[
    arith::NEGF,
    math::ABSF,
    math::SQRT,
    math::FLOOR,
    math::CEIL,
    math::TRUNC,
    math::ROUND,
    math::ROUNDEVEN,
];
const INTEGER_BINARY: &[&str] = &[
    arith::MULI,
    arith::DIVSI,
    arith::DIVUI,
    arith::REMSI,
    arith::REMUI,
    arith::FLOORDIVSI,
    arith::CEILDIVSI,
    arith::ANDI,
    arith::ORI,
    arith::SHLI,
    arith::SHRSI,
    arith::SHRUI,
    arith::MINSI,
    arith::MAXSI,
    arith::MINUI,
    arith::MAXUI,
];

const SPECIAL_FLOATS: &[f64] = &[
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.1,
    2.5,
    1e-40,
    5e-324,
    3e9,
    -1e19,
    f64::INFINITY,
    f64::NEG_INFINITY,
    f64::NAN,
];

/// The axes, inputs, states and variables available to the expression being generated.
#[derive(Clone)]
pub struct Context {
    pub axes: Axes,
    pub inputs: Vec<(Grid, Shape)>,
    pub is_pointwise: bool,
    /// The read offset that the enclosing guards keep in bounds; 0 along an unguarded axis.
    pub guarded: Point,
    pub sweep_axis: usize,
    pub states: Vec<(Id, Shape, Neighbours)>,
    pub variables: Vec<(Id, Scalar)>,
}

/// Which elements of a state a sweep phase may read in neighbouring columns. To avoid races between
/// columns, the more it may read there, the less it may write.
#[derive(Clone, Copy, PartialEq)]
pub enum Neighbours {
    /// The phase reads only its own column, and may write any level of it.
    Hidden,
    /// The phase may read other columns at other levels, and writes only the current level.
    OtherLevels,
    /// The phase may read other columns at any level, and does not write the state.
    All,
}

impl Context {
    pub fn new(axes: Axes, inputs: Vec<(Grid, Shape)>, is_pointwise: bool) -> Self {
        Self {
            axes,
            inputs,
            is_pointwise,
            guarded: [0; 3],
            sweep_axis: 2,
            states: Vec::new(),
            variables: Vec::new(),
        }
    }
}

pub fn op(name: &'static str, operands: impl Into<Vec<Expr>>) -> Expr {
    let operands = operands.into();
    Expr::new(
        operands[operands.len() - 1].ty,
        ExprKind::Op(name),
        operands,
    )
}

pub fn index(axis: usize, distance: i64) -> Expr {
    Expr::leaf(Scalar::Index, ExprKind::Index(axis, distance))
}

impl Generator<'_> {
    /// Generates a top-level expression of random depth.
    pub(super) fn root(&mut self, context: &Context, ty: Scalar) -> Expr {
        let depth = self.random.few(LIMITS.expression_depth);
        let value = self.expr(context, ty, depth);
        match self.random.chance(0.7) {
            true => self.mixed(context, value),
            false => value,
        }
    }

    /// Combines `value` with one more read, so that it depends on the input data.
    pub(super) fn mixed(&mut self, context: &Context, value: Expr) -> Expr {
        let read = self.read(context).converted(value.ty);
        op(self.mixer(value.ty), [value, read])
    }

    pub(super) fn mixer(&mut self, ty: Scalar) -> &'static str {
        self.random.pick(if ty.is_float() {
            FLOAT_MIXERS
        } else {
            INTEGER_MIXERS
        })
    }

    pub(super) fn expr(&mut self, context: &Context, ty: Scalar, depth: usize) -> Expr {
        let Some(depth) = depth.checked_sub(1) else {
            return self.leaf(context, ty);
        };
        if self.has_variant && self.random.chance(0.3) {
            let [dead, live] = self.operands(context, ty, depth);
            Expr::new(ty, ExprKind::If, [self.never(), dead, live])
        } else if ty.is_float() && self.random.feature("shapes that simplify", 0.3) {
            self.simplifiable(context, ty, depth)
        } else if self.random.feature("shapes that fold", 0.15) {
            self.foldable(context, ty, depth)
        } else if self.random.feature("guarded reads", 0.2) {
            self.guarded(context, ty, depth)
        } else if self.random.feature("branches", 0.2) {
            let kind = self
                .random
                .pick(&[ExprKind::If, ExprKind::If, ExprKind::Op(arith::SELECT)]);
            let [then, otherwise] = self.operands(context, ty, depth);
            Expr::new(ty, kind, [self.condition(context, depth), then, otherwise])
        } else if self.random.feature("loops at a point", 0.07) {
            self.repetition(context, ty, depth)
        } else if self.random.feature("conversions", 0.1) {
            self.conversion(context, ty, depth)
        } else if ty.is_float() && self.random.feature("maths routines", 0.03) {
            let function = self.random.pick(&Function::ALL);
            let mut operands = (0..function.arity())
                .map(|_| self.expr(context, ty, depth))
                .collect_vec();
            if self.random.chance(0.7) {
                operands[0] = op(math::ABSF, [operands[0].clone()]);
            }
            Expr::new(ty, ExprKind::Routine(function.name()), operands)
        } else if self.random.chance(0.45) {
            self.arithmetic(context, ty, depth)
        } else {
            op(self.mixer(ty), self.operands::<2>(context, ty, depth))
        }
    }

    pub(super) fn operands<const N: usize>(
        &mut self,
        context: &Context,
        ty: Scalar,
        depth: usize,
    ) -> [Expr; N] {
        [(); N].map(|()| {
            let depth = self.random.within(0..=depth);
            self.expr(context, ty, depth)
        })
    }

    fn arithmetic(&mut self, context: &Context, ty: Scalar, depth: usize) -> Expr {
        let [a, b, c] = self.operands(context, ty, depth);
        match (ty.is_float(), self.random.within(0..=9)) {
            (false, 0) if ty != Scalar::Index => op(math::ABSI, [a]),
            (false, _) => op(self.random.pick(INTEGER_BINARY), [a, b]),
            (true, _) if self.is_bounded => self.bounded(context, [a, b, c]),
            (true, 0) => op(math::FMA, [a, b, c]),
            (true, 1..=5) => op(self.random.pick(FLOAT_BINARY), [a, b]),
            (true, _) => match self.random.pick(FLOAT_UNARY) {
                math::SQRT => op(math::SQRT, [op(math::ABSF, [a])]),
                name => op(name, [a]),
            },
        }
    }

    /// Generates a pattern that constant folders look for, such as `x - x`, `x * 0` or a chain of
    /// casts, whether or not folding it would be legal.
    fn foldable(&mut self, context: &Context, ty: Scalar, depth: usize) -> Expr {
        let lists = match ty.is_float() {
            true => [FLOAT_MIXERS, FLOAT_BINARY],
            false => [INTEGER_MIXERS, INTEGER_BINARY],
        };
        let [inner, outer] = [(); 2].map(|()| {
            let list = self.random.pick(&lists);
            self.random.pick(list)
        });
        let [x, y] = self.operands(context, ty, depth);
        let [a, b] = [(); 2].map(|()| self.extreme(ty));
        let mut operands = match self.random.within(0..=6) {
            0 => [x.clone(), x],
            1 => [x, a],
            2 => [a, b],
            3 => [op(inner, [x, a]), b],
            4 => [op(inner, [x, y.clone()]), y],
            _ => {
                let mut value = if self.random.chance(0.3) { a } else { x };
                for to in [self.random.pick(ELEMENTS), self.random.pick(ELEMENTS), ty] {
                    let unsigned = self.random.chance(0.4);
                    value = Expr::new(to, ExprKind::Convert { unsigned }, [value]);
                }
                return value;
            }
        };
        operands.rotate_left(self.random.few(0..=1));
        op(outer, operands)
    }

    fn conversion(&mut self, context: &Context, ty: Scalar, depth: usize) -> Expr {
        let same_width = [(Scalar::I32, Scalar::F32), (Scalar::I64, Scalar::F64)];
        if let Some((_, float)) = same_width
            .into_iter()
            .find(|pair| pair.0 == ty)
            .filter(|_| self.random.chance(0.3))
        {
            return Expr::new(ty, ExprKind::Bitcast, [self.expr(context, float, depth)]);
        }
        let (from, unsigned) = (self.random.pick(ELEMENTS), self.random.chance(0.4));
        Expr::new(
            ty,
            ExprKind::Convert { unsigned },
            [self.expr(context, from, depth)],
        )
    }

    fn repetition(&mut self, context: &Context, ty: Scalar, depth: usize) -> Expr {
        let (value, counter, mut inner) = (self.name(), self.name(), context.clone());
        inner
            .variables
            .extend([(counter, Scalar::Index), (value, ty)]);
        let step = self.expr(&inner, ty, depth);
        let next = op(
            self.mixer(ty),
            [step, Expr::leaf(ty, ExprKind::Variable(value))],
        );
        let (trips, first) = (self.small_index(context), self.leaf(context, ty));
        match self.random.chance(0.5) {
            true => Expr::new(ty, ExprKind::For(value, counter), [trips, first, next]),
            false => Expr::new(
                ty,
                ExprKind::While(value, counter),
                [trips, first, next, self.condition(&inner, 0)],
            ),
        }
    }

    pub(super) fn leaf(&mut self, context: &Context, ty: Scalar) -> Expr {
        let variable = self.random.recent(&context.variables);
        if let Some((id, own)) = variable.filter(|_| self.random.chance(0.4)) {
            Expr::leaf(own, ExprKind::Variable(id)).converted(ty)
        } else if self.random.chance(0.12) {
            self.constant(ty)
        } else if self.random.feature("scalars", 0.12) {
            self.scalar(ty)
        } else if self.random.feature("indices as values", 0.1) {
            index(self.axis(context), self.random.within(LIMITS.offset)).converted(ty)
        } else {
            self.read(context).converted(ty)
        }
    }

    fn constant(&mut self, ty: Scalar) -> Expr {
        match self.random.feature("extreme constants", 0.2) {
            true => self.extreme(ty),
            false => Expr::constant(ty, self.random.within(-8..=8)),
        }
    }

    pub(super) fn extreme(&mut self, ty: Scalar) -> Expr {
        let (least, width) = (i64::MIN >> (64 - ty.bits()), ty.bits() as i64);
        match ty.is_float() {
            true => Expr::leaf(ty, ExprKind::Special(self.random.pick(SPECIAL_FLOATS))),
            false => Expr::constant(
                ty,
                self.random
                    .pick(&[0, 1, 2, -1, -3, least, !least, width, width - 1]),
            ),
        }
    }

    pub(super) fn parameter(&mut self, ty: Scalar) -> Expr {
        let known = self
            .tree
            .scalars
            .iter()
            .find(|(_, own)| **own == ty)
            .map(|(&id, _)| id);
        let id = known
            .filter(|_| self.random.chance(0.6))
            .unwrap_or_else(|| self.name());
        self.tree.scalars.insert(id, ty);
        Expr::leaf(ty, ExprKind::Scalar(id))
    }

    fn scalar(&mut self, ty: Scalar) -> Expr {
        let scalar = self.parameter(ty);
        if !self.random.feature("arithmetic between stages", 0.4) {
            return scalar;
        }
        let name = self.random.pick(if ty.is_float() {
            FLOAT_MIXERS
        } else {
            INTEGER_BINARY
        });
        let constant = Expr::constant(ty, self.random.within(-8..=8));
        Expr::new(ty, ExprKind::Hoisted, [op(name, [constant, scalar])])
    }
}
