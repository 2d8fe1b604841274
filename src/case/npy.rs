//! NumPy's `.npy` files.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Read, Write},
    path::Path,
};

use halocline_dialects::{
    diagnostic::{Diagnostic, Result},
    ir::Scalar,
};
use itertools::Itertools;
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, WriterBuilder};
use rayon::prelude::*;

use super::number::Number;
use crate::array::Array;

/// A file whose header has been read.
pub struct Npy<'p> {
    path: &'p Path,
    header: NpyHeader,
    rest: BufReader<File>,
}

/// A dtype that holds real numbers.
#[derive(Clone, Copy, PartialEq)]
struct Encoding {
    kind: TypeChar,
    bytes: usize,
    big_endian: bool,
}

impl<'p> Npy<'p> {
    pub fn open(path: &'p Path) -> Result<Self> {
        let name = path.display();
        let file = File::open(path).map_err(|why| cannot_read(path, &why))?;
        let mut rest = BufReader::new(file);
        let header = NpyHeader::from_reader(&mut rest)
            .map_err(|why| Diagnostic::new(format!("{name} is not a valid .npy file: {why}")))?;
        Ok(Self { path, header, rest })
    }

    pub fn shape(&self) -> Vec<usize> {
        let sizes = self.header.shape().iter();
        sizes.map(|&size| size as usize).collect()
    }

    /// Its values as `element`s, if it has this shape. None may change, unless `may_round`.
    pub fn read(mut self, element: Scalar, shape: &[usize], may_round: bool) -> Result<Array> {
        let dtype = self.header.dtype();
        let encoding = Encoding::of(&dtype);
        let refusal = Diagnostic::new(format!(
            "{} holds {} of shape {}, but {} of shape {} is needed",
            self.path.display(),
            encoding.map_or(format!("the dtype {}", dtype.descr()), Encoding::name),
            tuple(&self.shape()),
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
        if encoding.kind == TypeChar::Float && !element.is_float() {
            return Err(refusal);
        } else if encoding.kind == TypeChar::Float && encoding.bytes > element.bytes() && !may_round
        {
            return Err(refusal.note(format!("`--precision {element}` rounds the inputs")));
        }
        let mut array = Array::zeros(element, shape)?;
        let (width, fortran) = (element.bytes(), self.header.order() == Order::Fortran);
        let verbatim = fortran && element != Scalar::Bool && encoding == Encoding::native(element);
        if verbatim {
            return self.fill(array.bytes_mut()).map(|()| array);
        }
        let mut raw = vec![0; array.count() * encoding.bytes];
        self.fill(&mut raw)?;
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
        let read = io::copy(&mut self.rest.by_ref().take(expected), &mut bytes);
        match read.map_err(|why| cannot_read(self.path, &why))? {
            found if found < expected => Err(Diagnostic::new(format!(
                "{} is cut short: it holds {found} bytes of values, but its shape needs {expected}",
                self.path.display()
            ))),
            _ => Ok(()),
        }
    }
}

pub fn cannot_read(path: &Path, why: &io::Error) -> Diagnostic {
    Diagnostic::new(format!("cannot read {}: {why}", path.display()))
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
    fn of(dtype: &DType) -> Option<Self> {
        let DType::Plain(plain) = dtype else {
            return None;
        };
        let (kind, bytes) = (plain.type_char(), plain.size_field() as usize);
        let is_real = matches!(
            (kind, bytes),
            (TypeChar::Bool, 1)
                | (TypeChar::Int | TypeChar::Uint, 1 | 2 | 4 | 8)
                | (TypeChar::Float, 2 | 4 | 8)
        );
        is_real.then(|| Self {
            kind,
            bytes,
            big_endian: plain.endianness() == Endianness::Big,
        })
    }

    fn native(element: Scalar) -> Self {
        Self {
            kind: match element {
                Scalar::Bool => TypeChar::Bool,
                Scalar::F32 | Scalar::F64 => TypeChar::Float,
                _ => TypeChar::Int,
            },
            bytes: element.bytes(),
            big_endian: cfg!(target_endian = "big"),
        }
    }

    /// Its name in NumPy.
    fn name(self) -> String {
        let bits = 8 * self.bytes;
        match self.kind {
            TypeChar::Bool => "bool".to_owned(),
            TypeChar::Int => format!("int{bits}"),
            TypeChar::Uint => format!("uint{bits}"),
            _ => format!("float{bits}"),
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
            (TypeChar::Float, 8) => Number::Float(f64::from_bits(bits)),
            (TypeChar::Float, 4) => Number::Float(f32::from_bits(bits as u32).into()),
            (TypeChar::Float, _) => Number::Float(half(bits)),
            (TypeChar::Int, _) => Number::Integer(((bits as i64) << unused >> unused).into()),
            (TypeChar::Bool, _) => Number::Integer((bits != 0).into()),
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
pub fn write(file: impl Write, array: &Array) -> io::Result<()> {
    fn values<T: npyz::AutoSerialize>(
        file: impl Write,
        array: &Array,
        values: impl Iterator<Item = T>,
    ) -> io::Result<()> {
        let shape = array.shape().iter().map(|&size| size as u64).collect_vec();
        let options = npyz::WriteOptions::new().default_dtype().shape(&shape);
        let mut writer = options.order(Order::Fortran).writer(file).begin_nd()?;
        writer.extend(values)?;
        writer.finish()
    }
    let mut buffered = BufWriter::new(file);
    let file = &mut buffered;
    match array.element() {
        Scalar::Bool => values(file, array, array.bytes().iter().map(|&byte| byte != 0)),
        Scalar::I8 => values::<i8>(file, array, array.elements().iter().copied()),
        Scalar::I16 => values::<i16>(file, array, array.elements().iter().copied()),
        Scalar::I32 => values::<i32>(file, array, array.elements().iter().copied()),
        Scalar::F32 => values::<f32>(file, array, array.elements().iter().copied()),
        Scalar::F64 => values::<f64>(file, array, array.elements().iter().copied()),
        _ => values::<i64>(file, array, array.elements().iter().copied()),
    }?;
    buffered.flush()
}
