//! What a NetCDF file declares, as plain data.

use std::ffi::c_int;

use halocline_core::element::Scalar;
use indexmap::IndexMap;

use crate::io::case::{
    encoding::{Encoding, Kind},
    number::Number,
};

/// The dimensions, variables and attributes of a file. What lies in a group is named by its path, as
/// `ocean/u` is.
#[derive(Default)]
pub struct Schema {
    pub dimensions: IndexMap<String, Dimension>,
    pub variables: IndexMap<String, Variable>,
    /// Those of the root group.
    pub attributes: Attributes,
    pub groups: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Dimension {
    pub size: usize,
    pub is_unlimited: bool,
}

#[derive(Clone)]
pub struct Variable {
    pub ty: Type,
    /// The last varies fastest.
    pub dimensions: Vec<String>,
    pub attributes: Attributes,
}

#[derive(Clone, Default)]
pub struct Attributes(pub IndexMap<String, Values>);

/// The values of an attribute, in the host's byte order.
#[derive(Clone, PartialEq)]
pub struct Values {
    pub ty: Type,
    pub bytes: Vec<u8>,
}

/// An `nc_type`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Type(pub c_int);

/// The types of numbers, each with the value of an element that was never written. Bytes have
/// none, as all of their few values are in use.
const NUMBERS: [(Type, Kind, usize, Option<Number>); 10] = [
    (Type(1), Kind::Int, 1, None),
    (Type(3), Kind::Int, 2, Some(Number::Integer(-32767))),
    (Type::INT, Kind::Int, 4, Some(Number::Integer(-2147483647))),
    (
        Type::FLOAT,
        Kind::Float,
        4,
        Some(Number::Float(9.969209968386869e36)),
    ),
    (
        Type::DOUBLE,
        Kind::Float,
        8,
        Some(Number::Float(9.969209968386869e36)),
    ),
    (Type(7), Kind::Uint, 1, None),
    (Type(8), Kind::Uint, 2, Some(Number::Integer(65535))),
    (Type(9), Kind::Uint, 4, Some(Number::Integer(4294967295))),
    (
        Type(10),
        Kind::Int,
        8,
        Some(Number::Integer(-9223372036854775806)),
    ),
    (
        Type(11),
        Kind::Uint,
        8,
        Some(Number::Integer(18446744073709551614)),
    ),
];

impl Type {
    pub const CHAR: Self = Self(2);
    pub const INT: Self = Self(4);
    pub const FLOAT: Self = Self(5);
    pub const DOUBLE: Self = Self(6);
    pub const STRING: Self = Self(12);

    /// The type in which an element is written. A boolean is a byte.
    pub fn of(element: Scalar) -> Self {
        let kind = if element.is_float() {
            Kind::Float
        } else {
            Kind::Int
        };
        let row = NUMBERS
            .iter()
            .find(|row| (row.1, row.2) == (kind, element.bytes()));
        row.expect("NetCDF has all our types").0
    }

    /// How it spells numbers, if it holds any.
    pub fn encoding(self) -> Option<Encoding> {
        let row = NUMBERS.iter().find(|row| row.0 == self)?;
        Some(Encoding::host(row.1, row.2))
    }

    pub fn default_fill(self) -> Option<Number> {
        NUMBERS.iter().find(|row| row.0 == self)?.3
    }

    /// The size of a number or a character. Other types hold pointers.
    pub fn bytes(self) -> Option<usize> {
        let number = self.encoding().map(|encoding| encoding.bytes);
        number.or((self == Self::CHAR).then_some(1))
    }
}

/// A name without the path of its group.
pub fn leaf(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

/// The bytes of an element that stands for no value: NaN, or NetCDF's default fill value. A boolean has
/// none to spare, and is false.
pub fn missing_value(element: Scalar) -> Vec<u8> {
    let mut bytes = vec![0; element.bytes()];
    let value = match element {
        Scalar::F32 | Scalar::F64 => Number::Float(f64::NAN),
        Scalar::Bool => Number::Integer(0),
        _ => Type::of(element)
            .default_fill()
            .unwrap_or(Number::Integer(-127)),
    };
    value.store(element, &mut bytes);
    bytes
}

impl Schema {
    /// The variable of a dimension's name that lies on it alone.
    pub fn coordinate(&self, dimension: &str) -> Option<&Variable> {
        self.variables
            .get(dimension)
            .filter(|each| each.dimensions == [dimension])
    }

    pub fn shape(&self, variable: &Variable) -> Vec<usize> {
        let names = variable.dimensions.iter();
        names.map(|name| self.dimensions[name].size).collect()
    }

    /// Whether a variable grows along its first dimension.
    pub fn has_records(&self, variable: &Variable) -> bool {
        let first = variable.dimensions.first();
        first.is_some_and(|name| self.dimensions[name].is_unlimited)
    }
}

impl Attributes {
    pub fn text(&self, name: &str) -> Option<&str> {
        let values = self.0.get(name).filter(|values| values.ty == Type::CHAR)?;
        Some(
            str::from_utf8(&values.bytes)
                .ok()?
                .trim_matches(['\0', ' ']),
        )
    }

    pub fn numbers(&self, name: &str) -> Option<Vec<Number>> {
        let values = self.0.get(name)?;
        let encoding = values.ty.encoding()?;
        let elements = values.bytes.chunks_exact(encoding.bytes);
        Some(elements.map(|raw| encoding.decode(raw)).collect())
    }

    /// An attribute of just `N` integers of 32 bits.
    pub fn integers<const N: usize>(&self, name: &str) -> Option<[i64; N]> {
        let integer = |number: Number| number.fits(Scalar::I32).then(|| number.to_f64() as i64);
        let integers: Option<Vec<_>> = self.numbers(name)?.into_iter().map(integer).collect();
        integers?.try_into().ok()
    }

    pub fn set(&mut self, name: &str, ty: Type, bytes: &[u8]) {
        let bytes = bytes.to_vec();
        self.0.insert(name.to_owned(), Values { ty, bytes });
    }

    pub fn set_text(&mut self, name: &str, text: &str) {
        self.set(name, Type::CHAR, text.as_bytes());
    }

    /// They are coordinates or smaller, and so fit in 32 bits.
    pub fn set_integers(&mut self, name: &str, integers: &[i64]) {
        let narrow: Vec<i32> = integers.iter().map(|&n| n as i32).collect();
        self.set(name, Type::INT, bytemuck::cast_slice(&narrow));
    }

    /// Those whose names are wanted.
    pub fn filtered(&self, is_wanted: impl Fn(&str) -> bool) -> Self {
        let mut kept = self.clone();
        kept.0.retain(|name, _| is_wanted(name));
        kept
    }
}
