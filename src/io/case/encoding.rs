//! The binary formats of numbers in data files, and how to decode them.

use halocline_core::element::Scalar;

use super::number::Number;

/// The format of a real number in a file: its kind, width and byte order, as in a NumPy dtype.
#[derive(Clone, Copy, PartialEq)]
pub struct Encoding {
    pub kind: NumberKind,
    pub bytes: usize,
    big_endian: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum NumberKind {
    Bool,
    Int,
    Uint,
    Float,
}

impl Encoding {
    pub fn of(dtype: &str) -> Option<Self> {
        let code = dtype.trim_start_matches(['<', '>', '|', '=']);
        let (kind, bytes) = code.split_at_checked(1)?;
        let bytes = bytes.parse().ok()?;
        let kind = match (kind, bytes) {
            ("b", 1) => NumberKind::Bool,
            ("i", 1 | 2 | 4 | 8) => NumberKind::Int,
            ("u", 1 | 2 | 4 | 8) => NumberKind::Uint,
            ("f", 2 | 4 | 8) => NumberKind::Float,
            _ => return None,
        };
        let is_big = |native| dtype.starts_with('>') || native && !dtype.starts_with('<');
        Some(Self {
            kind,
            bytes,
            big_endian: is_big(cfg!(target_endian = "big")),
        })
    }

    /// The dtype string for a `.npy` header, such as `<f8`.
    pub fn dtype(self) -> String {
        let order = match (self.bytes, self.big_endian) {
            (1, _) => '|',
            (_, true) => '>',
            (_, false) => '<',
        };
        format!("{order}{}{}", &self.name()[..1], self.bytes)
    }

    pub fn native(element: Scalar) -> Self {
        let kind = match element {
            Scalar::Bool => NumberKind::Bool,
            Scalar::F32 | Scalar::F64 => NumberKind::Float,
            _ => NumberKind::Int,
        };
        Self::host(kind, element.bytes())
    }

    /// The encoding of this kind and width in the host's byte order.
    pub fn host(kind: NumberKind, bytes: usize) -> Self {
        Self {
            kind,
            bytes,
            big_endian: cfg!(target_endian = "big"),
        }
    }

    /// Whether bytes in this encoding can be copied into an array of `element` without conversion.
    /// Booleans never can, as a file may use any non-zero byte for true.
    pub fn is_verbatim(self, element: Scalar) -> bool {
        element != Scalar::Bool && self == Self::native(element)
    }

    /// Whether `element` can represent every value of this encoding exactly.
    pub fn fits(self, element: Scalar) -> bool {
        let other = Self::native(element);
        match (self.kind, other.kind) {
            (NumberKind::Bool, _) => true,
            (own, theirs) if own == theirs => self.bytes <= other.bytes,
            (NumberKind::Float, _) => false,
            _ => self.bytes < other.bytes,
        }
    }

    /// NumPy's name for the type, such as `float64`.
    pub fn name(self) -> String {
        let bits = 8 * self.bytes;
        match self.kind {
            NumberKind::Bool => "bool".to_owned(),
            NumberKind::Int => format!("int{bits}"),
            NumberKind::Uint => format!("uint{bits}"),
            NumberKind::Float => format!("float{bits}"),
        }
    }

    /// Decodes the number at the start of `raw`.
    #[inline]
    pub fn decode(self, raw: &[u8]) -> Number {
        let mut word = [0; 8];
        word[..self.bytes].copy_from_slice(&raw[..self.bytes]);
        if self.big_endian {
            word[..self.bytes].reverse();
        }
        let (bits, unused) = (u64::from_le_bytes(word), 64 - 8 * self.bytes);
        match (self.kind, self.bytes) {
            (NumberKind::Float, 8) => Number::Float(f64::from_bits(bits)),
            (NumberKind::Float, 4) => Number::Float(f32::from_bits(bits as u32).into()),
            (NumberKind::Float, _) => Number::Float(half(bits)),
            (NumberKind::Int, _) => Number::Integer(((bits as i64) << unused >> unused).into()),
            (NumberKind::Bool, _) => Number::Integer((bits != 0).into()),
            _ => Number::Integer(bits.into()),
        }
    }
}

/// Converts the bits of an IEEE 754 half-precision float to `f64`.
fn half(bits: u64) -> f64 {
    let (exponent, fraction) = (bits >> 10 & 31, bits & 1023);
    let size = match (exponent, fraction) {
        (31, 0) => f64::INFINITY,
        (31, _) => f64::NAN,
        (0, _) => fraction as f64,
        _ => ((1024 + fraction) << (exponent - 1)) as f64,
    };
    size / f64::from(1 << 24) * if bits >> 15 == 1 { -1.0 } else { 1.0 }
}
