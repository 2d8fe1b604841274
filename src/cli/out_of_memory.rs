//! Turns an allocation failure into an error message and exit status 1, instead of an abort.
//!
//! Arrays are allocated fallibly, and give more detailed errors. This module covers all other
//! allocations, by Rust, C++ and LLVM, which abort the process when they fail.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    ffi::c_int,
    io,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

const MESSAGE: &str =
    "error: out of memory\n  = note: use a smaller domain, or raise the job's limit\n";

static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// The system allocator, with a flag that records a failed allocation. If this is the
/// `#[global_allocator]`, [`main_with`](super::main_with) reports running out of memory as an
/// error.
pub struct Allocator;

fn noted(memory: *mut u8) -> *mut u8 {
    if memory.is_null() {
        HAS_FAILED.store(true, Relaxed);
    }
    memory
}

// SAFETY: every call is forwarded unchanged to the system allocator.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller upholds the contract of `GlobalAlloc::alloc`.
        noted(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller upholds the contract of `GlobalAlloc::alloc_zeroed`.
        noted(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller upholds the contract of `GlobalAlloc::realloc`.
        noted(unsafe { System.realloc(memory, layout, bytes) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller upholds the contract of `GlobalAlloc::dealloc`.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// Installs a `SIGABRT` handler that reports aborts caused by a failed allocation. Any other abort
/// proceeds as usual.
pub fn install() {
    extern "C" fn on_abort(_: c_int) {
        exit_if_exhausted();
    }
    // SAFETY: the handler calls only async-signal-safe functions.
    unsafe { libc::signal(libc::SIGABRT, on_abort as extern "C" fn(c_int) as usize) };
}

/// Prints "out of memory" and exits with status 1 if a Rust allocation has failed, or if this
/// thread's `errno` is `ENOMEM`, as it is after a failed `malloc` in C++.
pub fn exit_if_exhausted() {
    if HAS_FAILED.load(Relaxed) || io::Error::last_os_error().raw_os_error() == Some(libc::ENOMEM) {
        // SAFETY: the pointer and the length are those of `MESSAGE`. Raw calls are used because
        // nothing may allocate any more.
        unsafe {
            libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
            libc::_exit(1)
        }
    }
}
