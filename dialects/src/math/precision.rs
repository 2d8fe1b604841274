//! The two formats of floats that routines run in.

/// A binary format of IEEE 754.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Precision {
    /// `f32`.
    Single,
    /// `f64`.
    Double,
}

impl Precision {
    /// The number of stored bits of a significand.
    pub const fn fraction_bits(self) -> i64 {
        match self {
            Self::Single => 23,
            Self::Double => 52,
        }
    }

    /// The bias that is added to an exponent before it is stored.
    pub const fn exponent_bias(self) -> i64 {
        match self {
            Self::Single => 127,
            Self::Double => 1023,
        }
    }

    /// The bits of the float nearest to `x`.
    pub const fn bits_of(self, x: f64) -> i64 {
        match self {
            Self::Single => (x as f32).to_bits() as i64,
            Self::Double => x.to_bits() as i64,
        }
    }
}
