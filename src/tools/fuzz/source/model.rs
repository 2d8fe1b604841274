//! A random stencil as a tree. Its types are its own, so that it shares no mistake with the front end.

use std::ops::Range;

/// The axis of sweeps.
pub const K: usize = 2;

/// A stencil on a domain. Besides its variables it takes the scalars `dt` and `n`.
#[derive(Clone)]
pub struct Model {
    pub domain: [i64; 3],
    pub variables: Vec<Variable>,
    pub body: Vec<Statement>,
    pub dt: f64,
    pub n: i64,
    /// How often it is run, each time on the results of the last.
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

/// Variables are named by their position in [`Model::variables`].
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
    /// A `for` loop of two turns.
    Twice(Vec<Statement>),
    /// A call of another stencil with this body, which takes every variable.
    Call(Vec<Statement>),
}

/// A range along an axis, whose ends may be left out.
#[derive(Clone, Copy)]
pub struct Span(pub Option<Level>, pub Option<Level>);

/// A coordinate, counted from the lower end of the domain or back from its upper end.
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
    /// A call of `fn curvature(q) = q[i-1] - 2 * q + q[i+1]`, or its like along another axis.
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
    /// The coordinate along an axis is less than a level.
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

    /// Its coordinates on an axis of this size, with `open` for the ends that are left out.
    pub fn on(self, size: i64, open: Range<i64>) -> Range<i64> {
        self.0.map_or(open.start, |end| end.on(size))..self.1.map_or(open.end, |end| end.on(size))
    }
}
