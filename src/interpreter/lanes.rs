//! The interpreter's SIMD-style registers. A body is evaluated at a run of up to 64 points at once,
//! and each register has one 64-bit lane per point.
//!
//! A lane holds a float as its bit pattern. Integers of any width are sign-extended, so `true` is
//! -1.

use std::{array, iter::successors};

use halocline_core::{array::Array, element::Scalar, geometry::Point};

/// The maximum number of points evaluated at once: one for each bit of a [`Mask`].
pub const RUN: usize = 64;

/// The contents of one register: a value for each point of a run.
pub type Lanes = [u64; RUN];

/// An execution mask: bit `n` is set if lane `n` is active.
pub type Mask = u64;

/// The indices of the active lanes in `mask`, in ascending order.
pub fn active(mask: Mask) -> impl Iterator<Item = usize> {
    let nonzero = |mask: Mask| (mask != 0).then_some(mask);
    let remaining = successors(nonzero(mask), move |mask| nonzero(mask & (mask - 1)));
    remaining.map(|mask| mask.trailing_zeros() as usize)
}

/// The mask of the lanes in which `condition` is true.
pub fn true_lanes(condition: &Lanes) -> Mask {
    let bits = condition.iter().enumerate();
    bits.fold(0, |mask, (lane, value)| mask | (value & 1) << lane)
}

/// A run of evenly spaced points along a line, which are evaluated together, one per lane.
#[derive(Clone, Copy)]
pub struct Run {
    pub first: Point,
    /// The offset from one point of the run to the next.
    pub step: Point,
    pub count: usize,
    /// Whether the points are origins of unrolled tiles that extend past the stage's bounds. An
    /// out-of-bounds read may then feed only results that are discarded, so it is skipped instead
    /// of being reported.
    pub in_partial_tile: bool,
}

impl Run {
    pub fn point(&self, lane: usize) -> Point {
        array::from_fn(|axis| self.first[axis] + lane as i64 * self.step[axis])
    }

    /// Splits the run into consecutive runs of at most [`RUN`] points, so that each fits in a
    /// register.
    pub fn chunks(self) -> impl Iterator<Item = Self> {
        (0..self.count).step_by(RUN).map(move |done| Self {
            first: self.point(done),
            count: RUN.min(self.count - done),
            ..self
        })
    }
}

/// A Rust type that a lane can hold.
pub trait Lane: Copy {
    fn from_lane(lane: u64) -> Self;
    fn into_lane(self) -> u64;
}

macro_rules! lanes {
    ($($ty:ty: |$lane:ident| $from:expr, |$value:ident| $into:expr;)*) => {$(
        impl Lane for $ty {
            #[inline(always)]
            fn from_lane($lane: u64) -> Self {
                $from
            }
            #[inline(always)]
            fn into_lane(self) -> u64 {
                let $value = self;
                $into
            }
        }
    )*};
}

lanes! {
    f64: |lane| f64::from_bits(lane), |value| value.to_bits();
    f32: |lane| f32::from_bits(lane as u32), |value| value.to_bits().into();
    i64: |lane| lane as i64, |value| value as u64;
    bool: |lane| lane != 0, |value| -i64::from(value) as u64;
}

/// Reads elements `start`, `start + stride` and so on into `lanes`.
pub fn gather(array: &Array, start: usize, stride: usize, lanes: &mut [u64]) {
    macro_rules! read {
        ($ty:ty, |$element:ident| $lane:expr) => {{
            let elements = &array.elements::<$ty>()[start..];
            for (n, lane) in lanes.iter_mut().enumerate() {
                let $element = elements[n * stride];
                *lane = $lane;
            }
        }};
    }
    match (array.element(), array.element().bytes()) {
        (_, 8) if stride == 1 => lanes.copy_from_slice(&array.elements()[start..][..lanes.len()]),
        (Scalar::Bool, _) => read!(u8, |byte| (byte != 0).into_lane()),
        (_, 1) => read!(i8, |element| element as u64),
        (_, 2) => read!(i16, |element| element as u64),
        (_, 4) => read!(i32, |element| element as u64),
        _ => read!(u64, |element| element),
    }
}

/// Writes `lanes` to elements `start`, `start + stride` and so on of `bytes`, a slice of an array
/// whose element type is `element`.
pub fn scatter(element: Scalar, bytes: &mut [u8], start: usize, stride: usize, lanes: &[u64]) {
    macro_rules! write {
        ($ty:ty, $keep:expr) => {{
            let elements = &mut bytemuck::cast_slice_mut::<u8, $ty>(bytes)[start..];
            for (n, &lane) in lanes.iter().enumerate() {
                elements[n * stride] = lane as $ty & $keep;
            }
        }};
    }
    match (element, element.bytes()) {
        (Scalar::Bool, _) => write!(u8, 1),
        (_, 1) => write!(u8, !0),
        (_, 2) => write!(u16, !0),
        (_, 4) => write!(u32, !0),
        _ => write!(u64, !0),
    }
}
