//! The host's memory for fields and temporaries, placed so that kernels stream through it well.

use std::{
    ptr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    plan::ALIGNMENT,
};

use super::{partition::share_out, pool};

const PAGE_BYTES: usize = 4096;

/// A buffer of this size asks for huge pages, and is spread over the threads.
pub const LARGE_BYTES: usize = 4 << 20;

/// Cache colouring: successive buffers begin this much further into their allocations, in so many
/// steps. Else the same point of every field would compete for one set of each cache. A step a
/// little over a page would slow the C library's copy, and so lower the floor of `bench`.
const COLOUR_BYTES: usize = PAGE_BYTES - 5 * ALIGNMENT;
const COLOURS: usize = 32;

/// Aligned bytes, within a larger allocation whose pages stay untouched until they are used.
pub struct Allocation {
    _storage: Vec<u8>,
    pub address: u64,
    pub length: usize,
}

impl Allocation {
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
            _storage: storage,
            address: address as u64,
            length,
        })
    }
}

/// Has each thread write a first zero to the pages that its tasks will use, which then lie on its NUMA
/// node. The bytes must be filled afterwards.
pub fn touch_first(bytes: &mut [u8]) {
    let Some(pool) = (bytes.len() >= LARGE_BYTES).then(pool::get).flatten() else {
        return;
    };
    let (first, pages) = (
        bytes.as_mut_ptr().expose_provenance(),
        bytes.len() / PAGE_BYTES,
    );
    let touch = |page: u64| {
        let byte = ptr::with_exposed_provenance_mut::<u8>(first + page as usize * PAGE_BYTES);
        // SAFETY: the byte lies in the borrowed slice, and has no other writer.
        unsafe { byte.write_volatile(0) };
    };
    pool.install(|| share_out(0..pages as u64, |own| own.for_each(touch)));
}
