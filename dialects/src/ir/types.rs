//! Types, and the context that makes types, attributes and locations.

use std::fmt;

use halocline_core::{diagnostic::Place, element::Scalar, layout::Memref};
use itertools::Itertools;
use melior::{
    ContextRef,
    ir::{TypeLike, r#type::FunctionType},
};

use super::Location;

/// An MLIR context, which creates and owns types, attributes and locations.
#[derive(Clone, Copy)]
pub struct Context<'a>(pub(crate) ContextRef<'a>);

/// A type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type<'a>(pub(crate) melior::ir::Type<'a>);

impl<'a> Context<'a> {
    /// Borrows melior's context. Despite the `'a`, the reference is valid only while `self` stays
    /// in place, since `ContextRef::to_ref` points into `self`.
    pub(crate) fn melior(&self) -> &'a melior::Context {
        // SAFETY: callers use the reference within one call, while `self` stays in place.
        unsafe { self.0.to_ref() }
    }

    /// Parses a type from MLIR's text form. Panics if `text` is not one.
    pub fn parse_type(self, text: &str) -> Type<'a> {
        Type(melior::ir::Type::parse(self.melior(), text).expect("the text is a type"))
    }

    /// A scalar type.
    pub fn scalar(self, scalar: Scalar) -> Type<'a> {
        let context = self.melior();
        Type(match scalar {
            Scalar::F32 => melior::ir::Type::float32(context),
            Scalar::F64 => melior::ir::Type::float64(context),
            Scalar::Index => melior::ir::Type::index(context),
            _ => melior::ir::r#type::IntegerType::new(context, scalar.bits()).into(),
        })
    }

    /// The type `vector<lanes x element>`.
    pub fn vector(self, lanes: usize, element: Scalar) -> Type<'a> {
        Type(melior::ir::Type::vector(
            &[lanes as u64],
            self.scalar(element).0,
        ))
    }

    /// A memref type.
    pub fn memref(self, memref: &Memref) -> Type<'a> {
        self.parse_type(&format!(
            "memref<{}{}, strided<{:?}, offset: {}>>",
            memref.sizes.iter().map(|size| format!("{size}x")).join(""),
            memref.element,
            memref.strides,
            memref.offset
        ))
    }

    /// A function type.
    pub fn function(self, inputs: &[Type<'a>], results: &[Type<'a>]) -> Type<'a> {
        let bare = |types: &[Type<'a>]| types.iter().map(|ty| ty.0).collect_vec();
        Type(FunctionType::new(self.melior(), &bare(inputs), &bare(results)).into())
    }

    /// The location of a place in the source.
    pub fn location(self, place: Place) -> Location<'a> {
        let context = self.melior();
        Location(melior::ir::Location::new(
            context,
            "",
            place.line,
            place.column,
        ))
    }

    /// A location that also carries the user's name for what is defined there.
    pub fn named(self, name: &str, location: Location<'a>) -> Location<'a> {
        Location(melior::ir::Location::name(self.melior(), name, location.0))
    }
}

impl<'a> Type<'a> {
    /// The context, which creates types and attributes.
    pub fn context(self) -> Context<'a> {
        Context(self.0.context())
    }

    /// The type as a [`Scalar`], if it is one.
    pub fn as_scalar(self) -> Option<Scalar> {
        use Scalar::{Bool, F32, F64, I8, I16, I32, I64, Index};
        let mut scalars = [F64, F32, Index, Bool, I64, I32, I16, I8].into_iter();
        scalars.find(|&scalar| self.context().scalar(scalar) == self)
    }

    /// The number of lanes, if the type is a one-dimensional vector.
    pub fn lanes(self) -> Option<usize> {
        let raw = self.0.to_raw();
        // SAFETY: a vector is a shaped type, and its dimension is asked for only if it has one.
        unsafe {
            (self.0.is_vector() && mlir_sys::mlirShapedTypeGetRank(raw) == 1)
                .then(|| mlir_sys::mlirShapedTypeGetDimSize(raw, 0) as usize)
        }
    }

    /// The element type of a vector, or the type itself if it is a scalar.
    pub fn lane_scalar(self) -> Option<Scalar> {
        let Some(_) = self.lanes() else {
            return self.as_scalar();
        };
        // SAFETY: a vector is a shaped type.
        let element = unsafe {
            melior::ir::Type::from_raw(mlir_sys::mlirShapedTypeGetElementType(self.0.to_raw()))
        };
        Type(element).as_scalar()
    }

    /// `scalar`, or a vector of it with as many lanes as this type has.
    pub fn with_scalar(self, scalar: Scalar) -> Self {
        let context = self.context();
        (self.lanes()).map_or_else(|| context.scalar(scalar), |n| context.vector(n, scalar))
    }

    /// Whether the type is a memref, static or not.
    pub fn is_memref(self) -> bool {
        self.0.is_mem_ref()
    }

    /// The shape and strides, if the type is a memref and they are static.
    pub fn as_memref(self) -> Option<Memref> {
        if !self.is_memref() {
            return None;
        }
        let raw = self.0.to_raw();
        // SAFETY: the type is a memref, and `strides` has room for each of its dimensions.
        let memref = unsafe {
            let rank = mlir_sys::mlirShapedTypeGetRank(raw) as isize;
            let (mut strides, mut offset) = (vec![0; rank as usize], 0);
            let strided =
                mlir_sys::mlirMemRefTypeGetStridesAndOffset(raw, strides.as_mut_ptr(), &mut offset);
            let element = melior::ir::Type::from_raw(mlir_sys::mlirShapedTypeGetElementType(raw));
            let sizes = (0..rank).map(|dim| mlir_sys::mlirShapedTypeGetDimSize(raw, dim));
            (strided.value != 0).then_some(Memref {
                element: Type(element).as_scalar()?,
                sizes: sizes.collect(),
                strides,
                offset,
            })
        }?;
        // MLIR reports a dynamic size, stride or offset as `i64::MIN`.
        let is_static = memref.sizes.iter().all(|&size| size >= 0)
            && memref.strides.iter().all(|&stride| stride != i64::MIN);
        let dimensions = memref.sizes.iter().zip(&memref.strides);
        let back = dimensions.map(|(size, stride)| (size - 1).saturating_mul(*stride.min(&0)));
        (is_static && back.fold(memref.offset, i64::saturating_add) >= 0).then_some(memref)
    }
}

impl fmt::Display for Type<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
