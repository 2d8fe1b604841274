//! How a file spells its numbers.

use halocline_core::element::Scalar;

use super::number::Number;

/// A dtype that holds real numbers.
#[derive(Clone, Copy, PartialEq)]
pub struct Encoding {
    pub kind: Kind,
    pub bytes: usize,
    big_endian: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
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
            ("b", 1) => Kind::Bool,
            ("i", 1 | 2 | 4 | 8) => Kind::Int,
            ("u", 1 | 2 | 4 | 8) => Kind::Uint,
            ("f", 2 | 4 | 8) => Kind::Float,
            _ => return None,
        };
        let is_big = |native| dtype.starts_with('>') || native && !dtype.starts_with('<');
        Some(Self {
            kind,
            bytes,
            big_endian: is_big(cfg!(target_endian = "big")),
        })
    }

    /// Its code in a header, such as `<f8`.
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
            Scalar::Bool => Kind::Bool,
            Scalar::F32 | Scalar::F64 => Kind::Float,
            _ => Kind::Int,
        };
        Self::host(kind, element.bytes())
    }

    /// In the host's byte order.
    pub fn host(kind: Kind, bytes: usize) -> Self {
        Self {
            kind,
            bytes,
            big_endian: cfg!(target_endian = "big"),
        }
    }

    /// Whether its bytes are those of an `element` as they are. A boolean may be any byte.
    pub fn is_verbatim(self, element: Scalar) -> bool {
        element != Scalar::Bool && self == Self::native(element)
    }

    /// Whether an `element` holds every value that it can spell.
    pub fn fits(self, element: Scalar) -> bool {
        let other = Self::native(element);
        match (self.kind, other.kind) {
            (Kind::Bool, _) => true,
            (own, theirs) if own == theirs => self.bytes <= other.bytes,
            (Kind::Float, _) => false,
            _ => self.bytes < other.bytes,
        }
    }

    /// Its name in NumPy.
    pub fn name(self) -> String {
        let bits = 8 * self.bytes;
        match self.kind {
            Kind::Bool => "bool".to_owned(),
            Kind::Int => format!("int{bits}"),
            Kind::Uint => format!("uint{bits}"),
            Kind::Float => format!("float{bits}"),
        }
    }

    /// The number with which `raw` starts.
    #[inline]
    pub fn decode(self, raw: &[u8]) -> Number {
        let mut word = [0; 8];
        word[..self.bytes].copy_from_slice(&raw[..self.bytes]);
        if self.big_endian {
            word[..self.bytes].reverse();
        }
        let (bits, unused) = (u64::from_le_bytes(word), 64 - 8 * self.bytes);
        match (self.kind, self.bytes) {
            (Kind::Float, 8) => Number::Float(f64::from_bits(bits)),
            (Kind::Float, 4) => Number::Float(f32::from_bits(bits as u32).into()),
            (Kind::Float, _) => Number::Float(half(bits)),
            (Kind::Int, _) => Number::Integer(((bits as i64) << unused >> unused).into()),
            (Kind::Bool, _) => Number::Integer((bits != 0).into()),
            _ => Number::Integer(bits.into()),
        }
    }
}

/// The value of a float of 16 bits.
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
