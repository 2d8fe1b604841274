//! What a NetCDF file declares, as plain data.

use std::ffi::c_int;

use halocline_core::element::Scalar;
use indexmap::IndexMap;

use crate::io::case::{
    encoding::{Encoding, NumberKind},
    number::Number,
};

/// The dimensions, variables and attributes of a file. An item in a group is named by its path,
/// such as `ocean/u`.
#[derive(Default)]
pub struct Schema {
    pub dimensions: IndexMap<String, Dimension>,
    pub variables: IndexMap<String, Variable>,
    /// The global attributes, from the root group.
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
    /// The names of the variable's dimensions, in row-major order: the last varies fastest.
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

/// A NetCDF type code (`nc_type`).
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Type(pub c_int);

/// NetCDF's numeric types, each with its kind, size in bytes and default fill value. The byte types
/// have no default fill value here, since any of their 256 values may be data.
const NUMBERS: [(Type, NumberKind, usize, Option<Number>); 10] = [
    (Type(1), NumberKind::Int, 1, None),
    (Type(3), NumberKind::Int, 2, Some(Number::Integer(-32767))),
    (
        Type::INT,
        NumberKind::Int,
        4,
        Some(Number::Integer(-2147483647)),
    ),
    (
        Type::FLOAT,
        NumberKind::Float,
        4,
        Some(Number::Float(9.969209968386869e36)),
    ),
    (
        Type::DOUBLE,
        NumberKind::Float,
        8,
        Some(Number::Float(9.969209968386869e36)),
    ),
    (Type(7), NumberKind::Uint, 1, None),
    (Type(8), NumberKind::Uint, 2, Some(Number::Integer(65535))),
    (
        Type(9),
        NumberKind::Uint,
        4,
        Some(Number::Integer(4294967295)),
    ),
    (
        Type(10),
        NumberKind::Int,
        8,
        Some(Number::Integer(-9223372036854775806)),
    ),
    (
        Type(11),
        NumberKind::Uint,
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

    /// The NetCDF type in which `element` is stored. A boolean is stored as a byte.
    pub fn of(element: Scalar) -> Self {
        let kind = if element.is_float() {
            NumberKind::Float
        } else {
            NumberKind::Int
        };
        let row = NUMBERS
            .iter()
            .find(|row| (row.1, row.2) == (kind, element.bytes()));
        row.expect("NetCDF has all our types").0
    }

    /// The in-memory encoding of this type, or `None` if it is not numeric.
    pub fn encoding(self) -> Option<Encoding> {
        let row = NUMBERS.iter().find(|row| row.0 == self)?;
        Some(Encoding::host(row.1, row.2))
    }

    pub fn default_fill(self) -> Option<Number> {
        NUMBERS.iter().find(|row| row.0 == self)?.3
    }

    /// The size in bytes of a numeric or character type. `None` for strings and user-defined types,
    /// whose values may hold pointers.
    pub fn bytes(self) -> Option<usize> {
        let number = self.encoding().map(|encoding| encoding.bytes);
        number.or((self == Self::CHAR).then_some(1))
    }
}

/// Strips the group path from a name: `ocean/u` gives `u`.
pub fn leaf(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

/// The bytes that mark a missing value of type `element`: NaN for floats, and NetCDF's default fill
/// value for integers. A boolean has no spare value, and uses false.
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
    /// The coordinate variable of a dimension: the one-dimensional variable on it that has the same
    /// name.
    pub fn coordinate(&self, dimension: &str) -> Option<&Variable> {
        self.variables
            .get(dimension)
            .filter(|each| each.dimensions == [dimension])
    }

    pub fn shape(&self, variable: &Variable) -> Vec<usize> {
        let names = variable.dimensions.iter();
        names.map(|name| self.dimensions[name].size).collect()
    }

    /// Whether `variable` is a record variable: its first dimension is unlimited.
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

    /// The values of an attribute, if it holds exactly `N` numbers that each fit in an `i32`.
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

    /// Sets an `NC_INT` attribute. The values must fit in 32 bits, as grid coordinates do.
    pub fn set_integers(&mut self, name: &str, integers: &[i64]) {
        let narrow: Vec<i32> = integers.iter().map(|&n| n as i32).collect();
        self.set(name, Type::INT, bytemuck::cast_slice(&narrow));
    }

    /// A copy with only the attributes whose names satisfy `is_wanted`.
    pub fn filtered(&self, is_wanted: impl Fn(&str) -> bool) -> Self {
        let mut kept = self.clone();
        kept.0.retain(|name, _| is_wanted(name));
        kept
    }
}
