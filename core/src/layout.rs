//! Strided layouts: where the elements of an array lie in memory.

use serde::{Deserialize, Serialize};

use crate::element::Scalar;

/// The bytes of the widest load of one thread.
pub const VECTOR_BYTES: usize = 16;

/// A memref of static shape and layout.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memref {
    /// The type of its elements.
    pub element: Scalar,
    /// The size of each dimension.
    pub sizes: Vec<i64>,
    /// The distance, in elements, between neighbours in each dimension.
    pub strides: Vec<i64>,
    /// The position of the first element.
    pub offset: i64,
}

/// Where the elements of a caller's array lie.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct ArrayLayout {
    /// The elements between neighbours along each of its axes, and then along each data dimension.
    pub strides: Vec<i64>,
    /// The address of the point (0, 0, 0) modulo 16 bytes. Without it, only elements are aligned.
    pub phase: Option<usize>,
}

impl Memref {
    /// The elements from the start of its allocation to just past its last one.
    pub fn span(&self) -> i64 {
        let dimensions = self.sizes.iter().zip(&self.strides);
        let last: i64 = dimensions
            .map(|(size, stride)| (size - 1) * stride.max(&0))
            .sum();
        self.offset + last + 1
    }
}

impl ArrayLayout {
    /// The bytes to which the pointer that a kernel is passed for it is aligned.
    pub fn alignment(&self, element: Scalar) -> usize {
        self.phase.map_or(element.bytes(), |_| VECTOR_BYTES)
    }
}
