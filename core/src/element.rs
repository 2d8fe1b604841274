//! The element types of fields and scalars.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The types of a field's elements and of scalars.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Scalar {
    /// `i1`, stored as one byte that is 0 or 1.
    Bool,
    /// `i8`.
    I8,
    /// `i16`.
    I16,
    /// `i32`.
    I32,
    /// `i64`.
    I64,
    /// `index`, of 64 bits on every target.
    Index,
    /// `f32`.
    F32,
    /// `f64`.
    F64,
}

impl Scalar {
    /// The type's name in MLIR.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "i1",
            Self::I8 => "i8",
            Self::I16 => "i16",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::Index => "index",
            Self::F32 => "f32",
            Self::F64 => "f64",
        }
    }

    /// The type's name in the `.stencil` language and in messages about a user's data. It is the
    /// MLIR name, except that `i1` is `bool`.
    pub fn plain_name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            _ => self.name(),
        }
    }

    /// The width of a value in bits, which is 1 for `Bool`.
    pub fn bits(self) -> u32 {
        match self {
            Self::Bool => 1,
            Self::I8 => 8,
            Self::I16 => 16,
            Self::I32 | Self::F32 => 32,
            Self::I64 | Self::Index | Self::F64 => 64,
        }
    }

    /// The size of an element in memory, in bytes.
    pub fn bytes(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    /// Whether the type is `f32` or `f64`.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
