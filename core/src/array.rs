//! The values of fields and scalars on the host.

use rayon::prelude::*;

use crate::{
    diagnostic::{Diagnostic, Result},
    element::Scalar,
    os::host::require_host_memory,
};

/// The least of an array that is worth a thread's time to copy or to compare.
pub const SHARE_BYTES: usize = 1 << 20;

/// A dense array in Fortran order, so that i has unit stride. A scalar has no dimensions.
#[derive(Debug, PartialEq)]
pub struct Array {
    element: Scalar,
    shape: Vec<usize>,
    /// Words, not bytes, so that every element type is aligned.
    words: Vec<u64>,
}

/// On all cores, since one alone takes seconds to touch the new pages of a large case.
impl Clone for Array {
    fn clone(&self) -> Self {
        let words = self.words.par_iter().with_min_len(SHARE_BYTES / 8);
        Self {
            element: self.element,
            shape: self.shape.clone(),
            words: words.copied().collect(),
        }
    }
}

impl Array {
    /// An array of zeros. It is refused if memory cannot hold it.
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

    /// A copy, which unlike a clone is refused if memory cannot hold it.
    pub fn try_clone(&self) -> Result<Self> {
        let mut copy = Self::zeros(self.element, &self.shape)?;
        let pairs = (copy.bytes_mut().par_chunks_mut(SHARE_BYTES))
            .zip(self.bytes().par_chunks(SHARE_BYTES));
        pairs.for_each(|(to, from)| to.copy_from_slice(from));
        Ok(copy)
    }

    /// The bytes of such an array.
    pub fn size(element: Scalar, shape: &[usize]) -> u128 {
        let sizes = shape.iter().map(|&size| size as u128);
        sizes.fold(element.bytes() as u128, u128::saturating_mul)
    }

    /// The type of its elements.
    pub fn element(&self) -> Scalar {
        self.element
    }

    /// Its size along each dimension: `[i, j, k]`, then the data dimensions.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of its elements.
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// Its elements, in the host's byte order.
    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.count() * self.element.bytes()]
    }

    /// Its elements, as a Rust type of their width.
    pub fn elements<T: bytemuck::Pod>(&self) -> &[T] {
        bytemuck::cast_slice(self.bytes())
    }

    /// A scalar as a kernel is passed it: in the low bits of a word.
    pub fn word(&self) -> u64 {
        u64::from_le(self.words[0])
    }

    /// Its elements, to be changed.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let length = self.count() * self.element.bytes();
        &mut bytemuck::cast_slice_mut(&mut self.words)[..length]
    }
}
