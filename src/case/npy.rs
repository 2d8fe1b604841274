//! NumPy's `.npy` files.

use std::io::{self, Read, Write};

use halocline_dialects::{
    diagnostic::{Diagnostic, Result},
    ir::Scalar,
};
use itertools::Itertools;
use rayon::prelude::*;

use super::{header::Header, number::Number};
use crate::{array::Array, source::cannot_read};

/// A file whose header has been read.
pub struct Npy<'r> {
    name: String,
    header: Header,
    rest: Box<dyn Read + 'r>,
}

/// A dtype that holds real numbers.
#[derive(Clone, Copy, PartialEq)]
struct Encoding {
    kind: Kind,
    bytes: usize,
    big_endian: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Bool,
    Int,
    Uint,
    Float,
}

impl<'r> Npy<'r> {
    /// Starts to read the file that messages call `name`.
    pub fn open(name: String, mut file: impl Read + 'r) -> Result<Self> {
        let header = Header::read(&mut file)
            .map_err(|why| Diagnostic::new(format!("{name} is not a valid .npy file: {why}")))?;
        let rest = Box::new(file);
        Ok(Self { name, header, rest })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn shape(&self) -> Vec<usize> {
        self.header.shape.clone()
    }

    /// The one number of an array of no dimensions.
    pub fn number(&mut self) -> Result<Number> {
        let encoding = Encoding::of(&self.header.dtype);
        let Some(encoding) = encoding.filter(|_| self.header.shape.is_empty()) else {
            let holds = self.contents();
            let needed = "one real number, of shape (), is needed";
            return Err(Diagnostic::new(format!("{holds}, but {needed}")));
        };
        let raw = &mut [0; 8][..encoding.bytes];
        self.fill(raw).map(|()| encoding.decode(raw))
    }

    fn contents(&self) -> String {
        let Header { dtype, shape, .. } = &self.header;
        let dtype = Encoding::of(dtype).map_or(format!("the dtype {dtype}"), Encoding::name);
        format!("{} holds {dtype} of shape {}", self.name, tuple(shape))
    }

    /// Its values as `element`s, if it has this shape. None may change, unless `may_round`.
    pub fn read(mut self, element: Scalar, shape: &[usize], may_round: bool) -> Result<Array> {
        let encoding = Encoding::of(&self.header.dtype);
        let refusal = Diagnostic::new(format!(
            "{}, but {} of shape {} is needed",
            self.contents(),
            Encoding::native(element).name(),
            tuple(shape),
        ));
        let Some(encoding) = encoding.filter(|_| self.shape() == shape) else {
            return Err(match encoding {
                Some(_) => refusal.note("arrays are indexed [i, j, k] and include the halo"),
                None => refusal,
            });
        };
        let may_round = may_round && element.is_float();
        if encoding.kind == Kind::Float && !element.is_float() {
            return Err(refusal);
        } else if encoding.kind == Kind::Float && encoding.bytes > element.bytes() && !may_round {
            return Err(refusal.note(format!("`--precision {element}` rounds the inputs")));
        }
        let mut array = Array::zeros(element, shape)?;
        let (width, fortran) = (element.bytes(), self.header.fortran);
        let verbatim = fortran && element != Scalar::Bool && encoding == Encoding::native(element);
        if verbatim {
            return self.fill(array.bytes_mut()).map(|()| array);
        }
        let mut raw = Array::zeros(Scalar::I8, &[array.count(), encoding.bytes])?;
        self.fill(raw.bytes_mut())?;
        let raw = raw.bytes();
        let length = shape.first().map_or(1, |&size| size.max(1));
        let convert_row = |(row, bytes): (usize, &mut [u8])| {
            let (start, stride) = match fortran {
                true => (row * length, 1),
                false => row_in_c_order(shape, row),
            };
            bytes.chunks_mut(width).enumerate().find_map(|(n, bytes)| {
                let number = encoding.decode(&raw[(start + n * stride) * encoding.bytes..]);
                (!number.store_exactly(element, bytes) && !may_round).then_some(number)
            })
        };
        let rows = array.bytes_mut().par_chunks_mut(length * width).enumerate();
        match rows.find_map_first(convert_row) {
            Some(number) => {
                Err(refusal.note(format!("its value {number} does not convert exactly")))
            }
            None => Ok(array),
        }
    }

    fn fill(&mut self, mut bytes: &mut [u8]) -> Result<()> {
        let expected = bytes.len() as u64;
        let failure = |why| cannot_read(&self.name, &why);
        let found =
            io::copy(&mut self.rest.by_ref().take(expected), &mut bytes).map_err(failure)?;
        if found < expected {
            return Err(Diagnostic::new(format!(
                "{} is cut short: it holds {found} bytes of values, but its shape needs {expected}",
                self.name
            )));
        }
        // An archive compares its checksum only when a read meets the end.
        self.rest.read(&mut [0]).map(drop).map_err(failure)
    }
}

/// Where a row along the first dimension starts in C order, and the stride along it.
fn row_in_c_order(shape: &[usize], mut row: usize) -> (usize, usize) {
    let (mut start, mut stride) = (0, 1);
    for size in shape.iter().skip(1) {
        (start, stride, row) = (start * size + row % size, stride * size, row / size);
    }
    (start, stride)
}

/// A shape as NumPy prints it.
fn tuple(shape: &[usize]) -> String {
    let comma = if shape.len() == 1 { "," } else { "" };
    format!("({}{comma})", shape.iter().format(", "))
}

impl Encoding {
    fn of(dtype: &str) -> Option<Self> {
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
    fn dtype(self) -> String {
        let order = match (self.bytes, self.big_endian) {
            (1, _) => '|',
            (_, true) => '>',
            (_, false) => '<',
        };
        format!("{order}{}{}", &self.name()[..1], self.bytes)
    }

    fn native(element: Scalar) -> Self {
        Self {
            kind: match element {
                Scalar::Bool => Kind::Bool,
                Scalar::F32 | Scalar::F64 => Kind::Float,
                _ => Kind::Int,
            },
            bytes: element.bytes(),
            big_endian: cfg!(target_endian = "big"),
        }
    }

    /// Its name in NumPy.
    fn name(self) -> String {
        let bits = 8 * self.bytes;
        match self.kind {
            Kind::Bool => "bool".to_owned(),
            Kind::Int => format!("int{bits}"),
            Kind::Uint => format!("uint{bits}"),
            Kind::Float => format!("float{bits}"),
        }
    }

    /// The number with which `raw` starts.
    fn decode(self, raw: &[u8]) -> Number {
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

/// Writes an array, in Fortran order.
pub fn write(file: &mut dyn Write, array: &Array) -> io::Result<()> {
    let header = Header {
        dtype: Encoding::native(array.element()).dtype(),
        fortran: true,
        shape: array.shape().to_vec(),
    };
    file.write_all(&header.to_bytes())?;
    file.write_all(array.bytes())
}
