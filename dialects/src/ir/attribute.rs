//! Builtin attributes.

use std::fmt;

use halocline_core::element::Scalar;
use itertools::Itertools;
use melior::ir::{
    AttributeLike, Identifier,
    attribute::{
        ArrayAttribute, DenseI32ArrayAttribute, DenseI64ArrayAttribute, DictionaryAttribute,
        FlatSymbolRefAttribute, FloatAttribute, IntegerAttribute, StringAttribute, TypeAttribute,
    },
};

use super::{Context, Type, narrow};

/// An attribute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attribute<'a>(pub(crate) melior::ir::Attribute<'a>);

impl<'a> Context<'a> {
    /// Parses an attribute from MLIR's text form. Panics if `text` is not one.
    pub fn parse_attribute(self, text: &str) -> Attribute<'a> {
        let parsed = melior::ir::Attribute::parse(self.melior(), text);
        Attribute(parsed.expect("the text is an attribute"))
    }

    /// The unit attribute: a flag that has no value.
    pub fn unit(self) -> Attribute<'a> {
        Attribute(melior::ir::Attribute::unit(self.melior()))
    }

    /// A constant of any scalar type: `value` is truncated for an integer type, and rounded for a
    /// float type.
    pub fn integer(self, value: i64, scalar: Scalar) -> Attribute<'a> {
        if scalar.is_float() {
            return self.float(value as f64, scalar);
        }
        let unused = 64 - scalar.bits();
        let wrapped = match scalar {
            Scalar::Bool => value & 1,
            _ => value << unused >> unused,
        };
        Attribute(IntegerAttribute::new(self.scalar(scalar).0, wrapped).into())
    }

    /// A float constant, rounded to `scalar`. Panics unless that is a float type.
    pub fn float(self, value: f64, scalar: Scalar) -> Attribute<'a> {
        assert!(scalar.is_float(), "{scalar} is not a float type");
        Attribute(FloatAttribute::new(self.melior(), self.scalar(scalar).0, value).into())
    }

    /// An `array<i64: ...>`.
    pub fn integers(self, values: &[i64]) -> Attribute<'a> {
        Attribute(DenseI64ArrayAttribute::new(self.melior(), values).into())
    }

    /// The `operandSegmentSizes` of an operation with several variadic groups.
    pub(crate) fn segment_sizes(self, sizes: &[usize]) -> Attribute<'a> {
        let sizes = sizes.iter().map(|&size| size as i32).collect_vec();
        Attribute(DenseI32ArrayAttribute::new(self.melior(), &sizes).into())
    }

    /// A string.
    pub fn string(self, text: &str) -> Attribute<'a> {
        Attribute(StringAttribute::new(self.melior(), text).into())
    }

    /// A reference to a symbol.
    pub fn symbol(self, name: &str) -> Attribute<'a> {
        Attribute(FlatSymbolRefAttribute::new(self.melior(), name).into())
    }

    /// A list of attributes.
    pub fn list(self, items: &[Attribute<'a>]) -> Attribute<'a> {
        let items = items.iter().map(|item| item.0).collect_vec();
        Attribute(ArrayAttribute::new(self.melior(), &items).into())
    }

    /// A dictionary of attributes.
    pub fn dictionary(self, entries: &[(&str, Attribute<'a>)]) -> Attribute<'a> {
        let context = self.melior();
        let entries = entries
            .iter()
            .map(|(name, value)| (Identifier::new(context, name), value.0));
        Attribute(DictionaryAttribute::new(context, &entries.collect_vec()).into())
    }
}

impl<'a> From<Type<'a>> for Attribute<'a> {
    fn from(ty: Type<'a>) -> Self {
        Self(TypeAttribute::new(ty.0).into())
    }
}

impl<'a> Attribute<'a> {
    /// The attribute's type.
    pub fn ty(self) -> Type<'a> {
        Type(self.0.r#type())
    }

    /// The attribute's value, if it is an integer of a scalar type; `true` is 1.
    pub fn as_integer(self) -> Option<i64> {
        let integer: IntegerAttribute = narrow(self.0.is_integer(), self.0)?;
        match self.ty().as_scalar()? {
            Scalar::Bool => Some(integer.value() & 1),
            _ => Some(integer.value()),
        }
    }

    /// The attribute's value, if it is a float.
    pub fn as_float(self) -> Option<f64> {
        narrow(self.0.is_float(), self.0).map(|float: FloatAttribute| float.value())
    }

    /// The repeated element, if the attribute is a splat: a dense vector of equal elements.
    pub fn as_splat(self) -> Option<Self> {
        let raw = self.0.to_raw();
        // SAFETY: each call is made only for the kind of attribute that it takes.
        unsafe {
            (self.0.is_dense_elements() && mlir_sys::mlirDenseElementsAttrIsSplat(raw)).then(|| {
                Self(melior::ir::Attribute::from_raw(
                    mlir_sys::mlirDenseElementsAttrGetSplatValue(raw),
                ))
            })
        }
    }

    /// The attribute's values, if it is an `array<i64: ...>` or an `array<i32: ...>`.
    pub fn as_integers(self) -> Option<Vec<i64>> {
        let wide: Option<DenseI64ArrayAttribute> = narrow(self.0.is_dense_i64_array(), self.0);
        if let Some(array) = wide {
            return (0..array.len()).map(|n| array.element(n).ok()).collect();
        }
        let array: DenseI32ArrayAttribute = narrow(self.0.is_dense_i32_array(), self.0)?;
        let elements = (0..array.len()).map(|n| array.element(n).ok().map(i64::from));
        elements.collect()
    }

    /// The attribute's text, if it is a string.
    pub fn as_string(self) -> Option<&'a str> {
        let raw = self.0.is_string().then(|| self.0.to_raw())?;
        // SAFETY: the attribute is a string, whose bytes the context owns.
        unsafe { text(mlir_sys::mlirStringAttrGetValue(raw)) }
    }

    /// The leaf name of a symbol reference: `b` for `@a::@b`.
    pub fn as_symbol(self) -> Option<&'a str> {
        // SAFETY: the attribute is a symbol reference, whose names the context owns.
        self.0.is_symbol_ref().then(|| unsafe {
            text(mlir_sys::mlirSymbolRefAttrGetLeafReference(self.0.to_raw()))
        })?
    }

    /// The root name of a symbol reference: `a` for `@a::@b`.
    pub fn as_symbol_root(self) -> Option<&'a str> {
        // SAFETY: the attribute is a symbol reference, whose names the context owns.
        self.0.is_symbol_ref().then(|| unsafe {
            text(mlir_sys::mlirSymbolRefAttrGetRootReference(self.0.to_raw()))
        })?
    }

    /// The attribute's items, if it is a list.
    pub fn as_list(self) -> Option<Vec<Self>> {
        let raw = self.0.to_raw();
        // SAFETY: the attribute is an array, and each position lies in it.
        self.0.is_array().then(|| unsafe {
            let item =
                |n| melior::ir::Attribute::from_raw(mlir_sys::mlirArrayAttrGetElement(raw, n));
            (0..mlir_sys::mlirArrayAttrGetNumElements(raw))
                .map(item)
                .map(Self)
                .collect()
        })
    }

    /// The entry called `name`, if the attribute is a dictionary that has one.
    pub fn entry(self, name: &str) -> Option<Self> {
        let dictionary = DictionaryAttribute::try_from(self.0).ok()?;
        dictionary.element_by_name(name).map(Self)
    }
}

/// # Safety
/// The bytes must live for `'a`.
pub(super) unsafe fn text<'a>(raw: mlir_sys::MlirStringRef) -> Option<&'a str> {
    if raw.length == 0 {
        return Some("");
    }
    // SAFETY: the caller guarantees that the data lives for `'a`.
    unsafe { melior::StringRef::from_raw(raw) }.as_str().ok()
}

impl fmt::Display for Attribute<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
