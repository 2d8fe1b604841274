//! Strided layouts: where the elements of an array lie in memory.

use serde::{Deserialize, Serialize};

use crate::element::Scalar;

/// The size in bytes of the widest vector load of one GPU thread.
pub const VECTOR_BYTES: usize = 16;

/// A memref of static shape and layout.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memref {
    /// The element type.
    pub element: Scalar,
    /// The size of each dimension.
    pub sizes: Vec<i64>,
    /// The stride of each dimension, in elements.
    pub strides: Vec<i64>,
    /// The offset of the first element from the start of the allocation, in elements.
    pub offset: i64,
}

/// The memory layout of a caller's array, on which kernels are specialised.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct ArrayLayout {
    /// The stride in elements of each grid axis, followed by those of the data dimensions.
    pub strides: Vec<i64>,
    /// The address of the point (0, 0, 0) modulo 16 bytes, which lets kernels use aligned vector
    /// accesses. If `None`, the array is assumed to be aligned only to its element size.
    pub phase: Option<usize>,
}

impl Memref {
    /// The number of elements from the start of the allocation to just past the memref's last
    /// element, padding included.
    pub fn span(&self) -> i64 {
        let dimensions = self.sizes.iter().zip(&self.strides);
        let last: i64 = dimensions
            .map(|(size, stride)| (size - 1) * stride.max(&0))
            .sum();
        self.offset + last + 1
    }
}

impl ArrayLayout {
    /// The alignment, in bytes, of the pointer that a kernel receives for this array.
    pub fn alignment(&self, element: Scalar) -> usize {
        self.phase.map_or(element.bytes(), |_| VECTOR_BYTES)
    }
}
