//! The floating-point operations that rules know, and what operations cost.

use std::cmp::{max_by, min_by};

use halocline_dialects::ir::Scalar;

/// The cost of an addition.
pub const ADDITION: u32 = 8;
pub const DIVISION: u32 = 10 * ADDITION;
pub const ROUTINE: u32 = 50 * ADDITION;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Operator {
    Add,
    Sub,
    Mul,
    Div,
    Neg,
    Abs,
    Min,
    Max,
    Select,
    Fma,
}

/// Each operator, in their order, with its symbol in rules and its name in the IR.
const SPELLINGS: [(Operator, &str, &str); 10] = [
    (Operator::Add, "+", "arith.addf"),
    (Operator::Sub, "-", "arith.subf"),
    (Operator::Mul, "*", "arith.mulf"),
    (Operator::Div, "/", "arith.divf"),
    (Operator::Neg, "neg", "arith.negf"),
    (Operator::Abs, "abs", "math.absf"),
    (Operator::Min, "min", "arith.minimumf"),
    (Operator::Max, "max", "arith.maximumf"),
    (Operator::Select, "select", "arith.select"),
    (Operator::Fma, "fma", "math.fma"),
];

impl Operator {
    pub fn from_symbol(symbol: &str) -> Option<Self> {
        Some(SPELLINGS.iter().find(|each| each.1 == symbol)?.0)
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Some(SPELLINGS.iter().find(|each| each.2 == name)?.0)
    }

    pub fn name(self) -> &'static str {
        SPELLINGS[self as usize].2
    }

    pub fn commutes(self) -> bool {
        matches!(self, Self::Add | Self::Mul | Self::Min | Self::Max)
    }

    /// What is the same at all points is a little cheaper, since a tile or a loop computes it once.
    pub fn cost(self, is_uniform: bool) -> u32 {
        let cost = match self {
            // A sign mostly rides on the next instruction.
            Self::Neg | Self::Abs => ADDITION / 4,
            Self::Div => DIVISION,
            _ => ADDITION,
        };
        if is_uniform { cost * 3 / 4 } else { cost }
    }

    /// Its exact result in the type `ty`. A condition holds unless it is 0.
    pub fn evaluate(self, ty: Scalar, x: &[f64]) -> f64 {
        let wide = match self {
            Self::Add => x[0] + x[1],
            Self::Sub => x[0] - x[1],
            Self::Mul => x[0] * x[1],
            Self::Div => x[0] / x[1],
            Self::Neg => -x[0],
            Self::Abs => x[0].abs(),
            Self::Min | Self::Max if x[0].is_nan() || x[1].is_nan() => f64::NAN,
            Self::Min => min_by(x[0], x[1], f64::total_cmp),
            Self::Max => max_by(x[0], x[1], f64::total_cmp),
            Self::Select => x[if x[0] == 0.0 { 2 } else { 1 }],
            // Only here would rounding twice differ from rounding once.
            Self::Fma if ty == Scalar::F32 => {
                (x[0] as f32).mul_add(x[1] as f32, x[2] as f32).into()
            }
            Self::Fma => x[0].mul_add(x[1], x[2]),
        };
        rounded(wide, ty)
    }
}

/// The nearest number of a float type.
pub fn rounded(number: f64, ty: Scalar) -> f64 {
    match ty {
        Scalar::F32 => (number as f32).into(),
        _ => number,
    }
}
