//! The host's memory for fields and temporaries, placed so that kernels stream through it well.

use std::{
    ptr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    plan::ALIGNMENT,
};

use super::partition::share_out;

const PAGE_BYTES: usize = 4096;

/// A buffer of this size asks for huge pages, and is spread over the threads.
const LARGE_BYTES: usize = 4 << 20;

/// Cache colouring: successive buffers begin this much further into their allocations, in so many
/// steps. Else the same point of every field would compete for one set of each cache. A step a
/// little over a page would slow the C library's copy, and so lower the floor of `bench`.
const COLOUR_BYTES: usize = PAGE_BYTES - 5 * ALIGNMENT;
const COLOURS: usize = 32;

/// Aligned bytes, within a larger allocation whose pages stay untouched until they are used.
pub(crate) struct Buffer {
    storage: Vec<u8>,
    start: usize,
    length: usize,
    /// The address of `storage[start]`, through which kernels write.
    address: usize,
}

impl Buffer {
    pub fn zeros(length: usize) -> Result<Self> {
        static BUFFERS: AtomicUsize = AtomicUsize::new(0);
        let colour = match length >= COLOURS * COLOUR_BYTES {
            true => BUFFERS.fetch_add(1, Relaxed) % COLOURS * COLOUR_BYTES,
            false => 0,
        };
        let mut storage: Vec<u8> =
            bytemuck::allocation::try_zeroed_vec(length + colour + ALIGNMENT).map_err(|()| {
                Diagnostic::new(format!("cannot allocate {length} bytes of memory"))
            })?;
        let first = storage.as_mut_ptr().expose_provenance();
        if length >= LARGE_BYTES {
            let pages = ptr::with_exposed_provenance_mut(first.next_multiple_of(PAGE_BYTES));
            // SAFETY: the pages are the storage's own, and advice changes no byte of them.
            unsafe { libc::madvise(pages, storage.len() - 2 * PAGE_BYTES, libc::MADV_HUGEPAGE) };
        }
        let address = first.next_multiple_of(ALIGNMENT) + colour;
        Ok(Self {
            storage,
            start: address - first,
            length,
            address,
        })
    }

    pub fn address(&self) -> u64 {
        self.address as u64
    }

    pub fn bytes(&self) -> &[u8] {
        &self.storage[self.start..][..self.length]
    }

    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..][..self.length]
    }

    /// Has each thread write a first zero to the pages that its tasks will use, which then lie on its
    /// NUMA node. The buffer must be filled afterwards.
    pub(super) fn touch_first(&mut self) {
        if self.length < LARGE_BYTES {
            return;
        }
        let first_byte = |page| self.address + page as usize * PAGE_BYTES;
        share_out(0..(self.length / PAGE_BYTES) as u64, |pages| {
            for byte in pages
                .map(first_byte)
                .map(ptr::with_exposed_provenance_mut::<u8>)
            {
                // SAFETY: the byte lies in the buffer, which is borrowed, and has no other writer.
                unsafe { byte.write_volatile(0) };
            }
        });
    }
}
