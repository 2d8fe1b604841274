//! Allocates host memory for fields and temporaries, with huge pages, cache colouring and NUMA
//! first-touch placement.

use std::{
    ptr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    os::host::{self, PAGE_BYTES},
    plan::ALIGNMENT,
};

use super::{partition::distribute, pool};

/// A buffer of at least this size requests huge pages, and is first touched and copied in parallel.
pub const LARGE_BYTES: usize = 4 << 20;

/// Cache colouring: each new buffer starts this many bytes further into its allocation than the
/// last, cycling through [`COLOURS`] offsets. Otherwise the same point of every field would map to
/// the same cache set. An offset of just over a page would slow down `memcpy`, and so understate
/// the copy bandwidth that `bench` measures.
const COLOUR_BYTES: usize = PAGE_BYTES - 5 * ALIGNMENT;
const COLOURS: usize = 32;

/// An aligned, zeroed range within a larger allocation, whose pages are not touched until first
/// use.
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
        if length >= LARGE_BYTES {
            host::prefer_huge_pages(&mut storage);
        }
        let first = storage.as_mut_ptr().expose_provenance();
        let address = first.next_multiple_of(ALIGNMENT) + colour;
        Ok(Self {
            _storage: storage,
            address: address as u64,
            length,
        })
    }
}

/// NUMA first-touch placement: each thread writes a zero to the pages that its tasks will use, so
/// that they are allocated on its node. This clobbers `bytes`, which must be filled afterwards.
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
    pool.install(|| distribute(0..pages as u64, |own| own.for_each(touch)));
}
