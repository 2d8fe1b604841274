//! The syntax tree of a random `.stencil` program. It reuses none of the front end's types, so that
//! the two cannot share a bug.

use std::ops::Range;

/// The index of the vertical axis, along which sweeps run.
pub const K: usize = 2;

/// A random stencil and the settings of its run. Its parameters are its non-local variables and the
/// scalars `dt` and `n`.
#[derive(Clone)]
pub struct Model {
    pub domain: [i64; 3],
    pub variables: Vec<Variable>,
    pub body: Vec<Statement>,
    pub dt: f64,
    pub n: i64,
    /// The number of time steps: each runs the stencil on the results of the one before.
    pub steps: usize,
}

#[derive(Clone)]
pub struct Variable {
    pub name: String,
    pub role: Role,
    pub axes: &'static [usize],
    pub boundaries: [Boundary; 3],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    In,
    InOut,
    Out,
    Local,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Boundary {
    Fixed,
    Periodic,
    ZeroGradient,
    Nearest,
}

/// A statement of the stencil. Variables are identified by their index in [`Model::variables`].
#[derive(Clone)]
pub enum Statement {
    Assign(usize, Expr),
    /// `x += value`
    Add(usize, Expr),
    /// `while abs(x) > abs(limit) + 1 { x /= 4 }`
    Shrink(usize, Expr),
    Rotate(Vec<usize>),
    If(Condition, [Vec<Statement>; 2]),
    At(usize, Span, Vec<Statement>),
    Sweep {
        rises: bool,
        levels: Span,
        body: Vec<Statement>,
    },
    /// A `for` loop with two iterations.
    Twice(Vec<Statement>),
    /// A call of another stencil that has this body and takes the caller's variables as arguments.
    Call(Vec<Statement>),
}

/// A half-open range along an axis. Either end may be omitted, as in `k in 1..`.
#[derive(Clone, Copy)]
pub struct Span(pub Option<Level>, pub Option<Level>);

/// A coordinate relative to the domain: along k, `Above(1)` is `1` and `Below(1)` is `nk-1`.
#[derive(Clone, Copy)]
pub enum Level {
    Above(i64),
    Below(i64),
}

#[derive(Clone)]
pub enum Expr {
    Literal(f64),
    Dt,
    Coordinate(usize),
    Read(usize, [Subscript; 3]),
    /// `Curvature(variable, axis)` calls `fn curvature(q) = q[i-1] - 2 * q + q[i+1]`, or its
    /// equivalent along j or k.
    Curvature(usize, usize),
    Negate(Box<Expr>),
    Binary(Operator, Box<[Expr; 2]>),
    Choice(Box<Condition>, Box<[Expr; 2]>),
}

#[derive(Clone, Copy)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    /// `a / (abs(b) + 1)`
    Damp,
    Min,
    Max,
}

#[derive(Clone, Copy)]
pub enum Subscript {
    Offset(i64),
    Fixed(Level),
    /// `i + n within -2..=2`
    Computed,
}

#[derive(Clone)]
pub enum Condition {
    Less([Expr; 2]),
    /// `Before(axis, level)` holds where the coordinate along `axis` is less than `level`.
    Before(usize, Level),
    Not(Box<Condition>),
    Both(Box<[Condition; 2]>),
}

impl Statement {
    pub fn assigns(&self, variable: usize) -> bool {
        let any = |body: &[Self]| body.iter().any(|each| each.assigns(variable));
        match self {
            Self::Assign(target, _) | Self::Add(target, _) | Self::Shrink(target, _) => {
                *target == variable
            }
            Self::Rotate(ring) => ring.contains(&variable),
            Self::If(_, [then, otherwise]) => any(then) || any(otherwise),
            Self::At(.., body)
            | Self::Sweep { body, .. }
            | Self::Twice(body)
            | Self::Call(body) => any(body),
        }
    }
}

impl Level {
    pub fn on(self, size: i64) -> i64 {
        match self {
            Self::Above(distance) => distance,
            Self::Below(distance) => size - distance,
        }
    }
}

impl Span {
    pub const ALL: Self = Self(None, None);

    /// Resolves the span on an axis of `size` points, taking any omitted end from `open`.
    pub fn on(self, size: i64, open: Range<i64>) -> Range<i64> {
        self.0.map_or(open.start, |end| end.on(size))..self.1.map_or(open.end, |end| end.on(size))
    }
}
