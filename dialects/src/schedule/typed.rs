//! Keys that know the Rust type of their values, and how each type is written as an attribute.

use std::{marker::PhantomData, ops::Deref};

use halocline_core::element::Scalar;

use super::{Key, Values};
use crate::ir::{Attribute, Context};

/// A key whose values are of the type `T`.
#[derive(Clone, Copy)]
pub struct Typed<T> {
    /// The untyped key.
    pub key: Key,
    ty: PhantomData<T>,
}

/// A Rust type for a key's values, with its conversions to and from an attribute.
pub trait Encoding: Copy {
    /// A value, which may borrow from the IR.
    type Value<'v>;

    /// The value that an attribute holds, if it is of this type.
    fn decode(attribute: Attribute<'_>) -> Option<Self::Value<'_>>;

    /// The attribute that holds a value.
    fn encode<'a>(value: Self::Value<'_>, context: Context<'a>) -> Attribute<'a>;
}

/// The marker type of keys whose values are `&str`.
#[derive(Clone, Copy)]
pub struct Text;

impl<T> Typed<T> {
    pub(super) const fn new(key: Key) -> Self {
        Self {
            key,
            ty: PhantomData,
        }
    }
}

impl Typed<i64> {
    /// The largest value that the key accepts.
    pub const fn most(self) -> i64 {
        match self.key.values {
            Values::Numbers { most, .. } | Values::PowerOfTwo(most) => most,
            _ => panic!("only numbers are declared as `i64`"),
        }
    }
}

impl<T> Deref for Typed<T> {
    type Target = Key;

    fn deref(&self) -> &Key {
        &self.key
    }
}

impl<T> From<Typed<T>> for Key {
    fn from(typed: Typed<T>) -> Self {
        typed.key
    }
}

impl Encoding for i64 {
    type Value<'v> = Self;

    fn decode(attribute: Attribute<'_>) -> Option<Self> {
        attribute.as_integer()
    }

    fn encode<'a>(value: Self, context: Context<'a>) -> Attribute<'a> {
        context.integer(value, Scalar::I64)
    }
}

/// Stored as the integer 0 or 1, as in a schedule file.
impl Encoding for bool {
    type Value<'v> = Self;

    fn decode(attribute: Attribute<'_>) -> Option<Self> {
        Some(attribute.as_integer()? != 0)
    }

    fn encode<'a>(value: Self, context: Context<'a>) -> Attribute<'a> {
        context.integer(value.into(), Scalar::I64)
    }
}

impl<const N: usize> Encoding for [i64; N] {
    type Value<'v> = Self;

    fn decode(attribute: Attribute<'_>) -> Option<Self> {
        attribute.as_integers()?.try_into().ok()
    }

    fn encode<'a>(value: Self, context: Context<'a>) -> Attribute<'a> {
        context.integers(&value)
    }
}

impl Encoding for Text {
    type Value<'v> = &'v str;

    fn decode(attribute: Attribute<'_>) -> Option<Self::Value<'_>> {
        attribute.as_string()
    }

    fn encode<'a>(value: Self::Value<'_>, context: Context<'a>) -> Attribute<'a> {
        context.string(value)
    }
}

impl Encoding for () {
    type Value<'v> = Self;

    fn decode(_: Attribute<'_>) -> Option<Self> {
        Some(())
    }

    fn encode<'a>((): Self, context: Context<'a>) -> Attribute<'a> {
        context.unit()
    }
}

/// Declares the enum of a key whose values are words.
macro_rules! words {
    ($key:ident, $enum:ident: $($variant:ident = $word:literal $doc:literal,)+) => {
        #[doc = concat!("The values of [`", stringify!($key), "`].")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $enum {
            $(#[doc = $doc] $variant,)+
        }

        impl $enum {
            const WORDS: &[&str] = &[$($word),+];

            /// The value's name in the IR and in schedules.
            pub fn name(self) -> &'static str {
                Self::WORDS[self as usize]
            }

            /// The value of this name.
            pub fn named(name: &str) -> Option<Self> {
                [$(Self::$variant),+].into_iter().find(|value| value.name() == name)
            }
        }

        impl Encoding for $enum {
            type Value<'v> = Self;

            fn decode(attribute: Attribute<'_>) -> Option<Self> {
                Self::named(attribute.as_string()?)
            }

            fn encode<'a>(value: Self, context: Context<'a>) -> Attribute<'a> {
                context.string(value.name())
            }
        }
    };
}
pub(super) use words;
