//! Represents a `!stencil.result` as a number and a presence flag while a body is copied.

use halocline_core::{
    element::Scalar,
    geometry::{Bounds, Point},
};
use halocline_dialects::ir::{
    Builder, Comparison, Type, Value,
    ops::{arith, builtin},
};

/// The value of a result at one point, and whether it is present. An empty result has the value 0.
#[derive(Clone, Copy)]
pub struct Produced<'a> {
    /// The number.
    pub value: Value<'a>,
    /// Whether the point has a value to store.
    pub presence: Presence<'a>,
}

/// Whether a point has a value, as opposed to being empty.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence<'a> {
    /// The point always has a value.
    Always,
    /// The point is always empty.
    Never,
    /// The point has a value if this `i1` is true.
    When(Value<'a>),
}

/// The zero of a scalar type.
pub fn zero<'a>(builder: Builder<'a>, ty: Type<'a>) -> Value<'a> {
    match ty.as_scalar() {
        Some(scalar) => builder.integer(0, scalar),
        // Non-scalar elements cannot be compiled, but `opt` may be given IR that has them.
        None => builder.op(builtin::UNREALIZED_CONVERSION_CAST).value(ty),
    }
}

impl<'a> From<Value<'a>> for Produced<'a> {
    fn from(value: Value<'a>) -> Self {
        let presence = Presence::Always;
        Self { value, presence }
    }
}

impl<'a> Produced<'a> {
    /// An empty result.
    pub fn nothing(builder: Builder<'a>, element: Type<'a>) -> Self {
        Self {
            value: zero(builder, element),
            presence: Presence::Never,
        }
    }

    pub(super) fn select(
        builder: Builder<'a>,
        condition: Value<'a>,
        then: Self,
        otherwise: Self,
    ) -> Self {
        let presence = match (then.presence, otherwise.presence) {
            (a, b) if a == b => a,
            (a, b) => Presence::When(builder.select(condition, a.flag(builder), b.flag(builder))),
        };
        Self {
            value: builder.select(condition, then.value, otherwise.value),
            presence,
        }
    }

    /// Emits the `!stencil.result` that holds this value and presence.
    pub fn wrap(self, builder: Builder<'a>) -> Value<'a> {
        let element = self.value.ty();
        match self.presence {
            Presence::Always => builder.store_result(Some(self.value), element),
            Presence::Never => builder.store_result(None, element),
            Presence::When(flag) => {
                let (op, branches) = builder.scf_if(flag, &[element.into_result()]);
                for (branch, value) in branches.into_iter().zip([Some(self.value), None]) {
                    branch.scf_yield(&[branch.store_result(value, element)]);
                }
                op.result(0)
            }
        }
    }

    /// The operand for `stencil.return`: the plain number if it is always present and `original`
    /// was a plain number too, and otherwise a `!stencil.result`.
    pub fn like(self, builder: Builder<'a>, original: Value<'a>) -> Value<'a> {
        match (self.presence, original.ty().result_element()) {
            (Presence::Always, None) => self.value,
            _ => self.wrap(builder),
        }
    }
}

impl<'a> Presence<'a> {
    /// The presence as an `i1` value.
    pub fn flag(self, builder: Builder<'a>) -> Value<'a> {
        match self {
            Self::When(flag) => flag,
            fixed => builder.integer((fixed == Self::Always).into(), Scalar::Bool),
        }
    }

    /// Emits a test of whether the point at offset `lane` from the current one lies in `window`.
    /// That point is known to lie in `bounds`, so only the sides where `window` is tighter are
    /// compared.
    pub fn inside(builder: Builder<'a>, window: Bounds, bounds: Bounds, lane: Point) -> Self {
        let limits = (0..3).flat_map(|axis| {
            let lower =
                (window.lo[axis] > bounds.lo[axis]).then_some((Comparison::Ge, window.lo[axis]));
            let upper =
                (window.hi[axis] < bounds.hi[axis]).then_some((Comparison::Lt, window.hi[axis]));
            lower
                .into_iter()
                .chain(upper)
                .map(move |(comparison, limit)| {
                    builder.compare(
                        comparison,
                        builder.coordinate(axis, lane),
                        builder.index(limit),
                    )
                })
        });
        builder.all(limits).map_or(Self::Always, Self::When)
    }

    /// The conjunction: present only where both `self` and `other` are.
    pub fn and(self, builder: Builder<'a>, other: Self) -> Self {
        match (self, other) {
            (Self::Always, either) | (either, Self::Always) => either,
            (Self::When(a), Self::When(b)) => Self::When(builder.compute(arith::ANDI, &[a, b])),
            _ => Self::Never,
        }
    }
}
