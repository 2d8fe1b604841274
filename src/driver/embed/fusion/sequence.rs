//! A sequence of calls as the compiler sees it: without addresses or the values of scalars.

use halocline_core::{
    element::Scalar,
    geometry::{Axes, Bounds, Point},
    layout::{ArrayLayout, VECTOR_BYTES},
    target::Machine,
};
use itertools::{Either, izip};
use serde::{Deserialize, Serialize};

/// Calls in their order, with the arrays that they use. `C` stands for a program on a domain.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sequence<C> {
    pub arrays: Vec<Array>,
    /// The pairs of arrays that may share memory.
    pub overlaps: Vec<(usize, usize)>,
    pub steps: Vec<Step<C>>,
}

/// Memory that holds one element for each point of a box.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Array {
    pub element: Scalar,
    pub axes: Axes,
    pub data: Vec<i64>,
    pub bounds: Bounds,
    /// In elements: one for each axis, then one for each data dimension.
    pub strides: Vec<i64>,
    /// The address of the point (0, 0, 0), modulo [`VECTOR_BYTES`].
    pub phase: usize,
    /// Whether nothing can read the array after the sequence.
    pub is_temporary: bool,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Step<C> {
    /// A call, with an operand for each parameter: `None` for a scalar or an unused field.
    Call(C, Vec<Option<Operand>>),
    /// The caller's own work, such as a halo exchange, with the arrays that it may read or write.
    Foreign(Vec<usize>),
}

/// The array that a call passes for a field.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Operand {
    pub array: usize,
    /// The array's point at the call's (0, 0, 0). It is 0 along the axes that the array lacks.
    pub origin: Point,
}

impl Array {
    /// The distance in bytes from the point (0, 0, 0) to `point`.
    pub fn offset_of(&self, point: Point) -> i64 {
        let elements = izip!(self.axes.iter(), &self.strides)
            .map(|(axis, stride)| point[axis].wrapping_mul(*stride));
        elements
            .fold(0, i64::wrapping_add)
            .wrapping_mul(self.element.bytes() as i64)
    }

    /// The layout of a field whose point (0, 0, 0) is this array's `origin`.
    pub fn layout(&self, origin: Point, machine: Machine) -> ArrayLayout {
        let address = self
            .phase
            .wrapping_add_signed(self.offset_of(origin) as isize);
        ArrayLayout {
            strides: self.strides.clone(),
            phase: machine.vendor().map(|_| address % VECTOR_BYTES),
        }
    }

    /// The bytes at each point.
    pub fn point_bytes(&self) -> i64 {
        self.data.iter().product::<i64>() * self.element.bytes() as i64
    }
}

impl<C> Step<C> {
    /// The arrays that the step may read or write.
    pub fn arrays(&self) -> impl Iterator<Item = usize> {
        match self {
            Self::Call(_, operands) => Either::Left(operands.iter().flatten().map(|own| own.array)),
            Self::Foreign(arrays) => Either::Right(arrays.iter().copied()),
        }
    }
}

impl<C> Sequence<C> {
    /// The other arrays that may share memory with `array`.
    pub fn overlapping(&self, array: usize) -> impl Iterator<Item = usize> {
        let pairs = self.overlaps.iter().flat_map(|&(a, b)| [(a, b), (b, a)]);
        pairs.filter(move |pair| pair.0 == array).map(|pair| pair.1)
    }

    /// The sequence with each callee replaced by what `image` makes of it and its operands.
    pub fn try_map<D, E>(
        &self,
        mut image: impl FnMut(&C, &[Option<Operand>]) -> Result<D, E>,
    ) -> Result<Sequence<D>, E> {
        let step = |step: &Step<C>| match step {
            Step::Call(callee, operands) => {
                Ok(Step::Call(image(callee, operands)?, operands.clone()))
            }
            Step::Foreign(arrays) => Ok(Step::Foreign(arrays.clone())),
        };
        Ok(Sequence {
            arrays: self.arrays.clone(),
            overlaps: self.overlaps.clone(),
            steps: self.steps.iter().map(step).collect::<Result<_, E>>()?,
        })
    }
}
