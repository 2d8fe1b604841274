//! Values at a run of points: one 64-bit lane for each point.
//!
//! A float is held as its bits. An integer of any width is sign-extended, so `true` is -1.

use std::{array, iter::successors};

use halocline_core::{array::Array, element::Scalar, geometry::Point};

/// The most points in a run: as many as a [`Mask`] has bits.
pub const RUN: usize = 64;

/// The values of one register.
pub type Lanes = [u64; RUN];

/// The lanes at which an instruction really runs, one bit each.
pub type Mask = u64;

/// The numbers of the lanes in a mask, rising.
pub fn active(mask: Mask) -> impl Iterator<Item = usize> {
    let nonzero = |mask: Mask| (mask != 0).then_some(mask);
    let remaining = successors(nonzero(mask), move |mask| nonzero(mask & (mask - 1)));
    remaining.map(|mask| mask.trailing_zeros() as usize)
}

/// The lanes that hold `true`.
pub fn holding(condition: &Lanes) -> Mask {
    let bits = condition.iter().enumerate();
    bits.fold(0, |mask, (lane, value)| mask | (value & 1) << lane)
}

/// Evenly spaced points on a line.
#[derive(Clone, Copy)]
pub struct Run {
    pub first: Point,
    /// From one point to the next.
    pub step: Point,
    pub count: usize,
    /// Whether the points begin tiles that the bounds cut. A read outside its grid may then be
    /// one that only dropped lanes make use of, so it is no fault.
    pub cut: bool,
}

impl Run {
    pub fn point(&self, lane: usize) -> Point {
        array::from_fn(|axis| self.first[axis] + lane as i64 * self.step[axis])
    }

    /// The same points, in parts that fit in a register.
    pub fn parts(self) -> impl Iterator<Item = Self> {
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

/// Writes `lanes` to elements `start`, `start + stride` and so on of a part of an array.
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
