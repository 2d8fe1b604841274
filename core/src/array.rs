//! The values of fields and scalars on the host.

use rayon::prelude::*;

use crate::{
    diagnostic::{Diagnostic, Result},
    element::Scalar,
    os::host::require_host_memory,
};

/// The smallest chunk of an array, in bytes, that is worth giving to a thread to copy or compare.
pub const PARALLEL_CHUNK_BYTES: usize = 1 << 20;

/// A dense array in Fortran order, so that i has unit stride. A scalar has no dimensions.
#[derive(Debug, PartialEq)]
pub struct Array {
    element: Scalar,
    shape: Vec<usize>,
    /// The storage, in 64-bit words so that it is aligned for every element type.
    words: Vec<u64>,
}

/// Clones in parallel, since one core takes seconds to fault in the pages of a large array.
impl Clone for Array {
    fn clone(&self) -> Self {
        let words = self.words.par_iter().with_min_len(PARALLEL_CHUNK_BYTES / 8);
        Self {
            element: self.element,
            shape: self.shape.clone(),
            words: words.copied().collect(),
        }
    }
}

impl Array {
    /// Allocates an array of zeros, or fails if there is not enough memory.
    pub fn zeros(element: Scalar, shape: &[usize]) -> Result<Self> {
        let bytes = Self::size(element, shape);
        require_host_memory(bytes)?;
        let words = bytemuck::allocation::try_zeroed_vec(bytes.div_ceil(8) as usize).ok();
        let too_large = || {
            Diagnostic::new(format!(
                "an array of {} of shape {shape:?} does not fit in memory",
                element.plain_name()
            ))
        };
        let (words, shape) = (words.ok_or_else(too_large)?, shape.to_vec());
        Ok(Self {
            element,
            shape,
            words,
        })
    }

    /// Clones the array, or fails if there is not enough memory.
    pub fn try_clone(&self) -> Result<Self> {
        let mut copy = Self::zeros(self.element, &self.shape)?;
        let pairs = (copy.bytes_mut().par_chunks_mut(PARALLEL_CHUNK_BYTES))
            .zip(self.bytes().par_chunks(PARALLEL_CHUNK_BYTES));
        pairs.for_each(|(to, from)| to.copy_from_slice(from));
        Ok(copy)
    }

    /// The size in bytes of an array with this element type and shape.
    pub fn size(element: Scalar, shape: &[usize]) -> u128 {
        let sizes = shape.iter().map(|&size| size as u128);
        sizes.fold(element.bytes() as u128, u128::saturating_mul)
    }

    /// The element type.
    pub fn element(&self) -> Scalar {
        self.element
    }

    /// The size of each dimension: the grid axes in the order i, j, k, then the data dimensions.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The elements as bytes, in the host's byte order.
    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.count() * self.element.bytes()]
    }

    /// The elements as a slice of `T`, which must be as wide as the element type.
    pub fn elements<T: bytemuck::Pod>(&self) -> &[T] {
        bytemuck::cast_slice(self.bytes())
    }

    /// The value of a scalar as a kernel argument: in the low bits of a 64-bit word.
    pub fn word(&self) -> u64 {
        u64::from_le(self.words[0])
    }

    /// The elements as mutable bytes, in the host's byte order.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let length = self.count() * self.element.bytes();
        &mut bytemuck::cast_slice_mut(&mut self.words)[..length]
    }
}
