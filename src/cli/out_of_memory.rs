//! Makes a lack of memory end in an error and the status 1, where it would abort the process.
//!
//! Arrays are allocated fallibly, and their errors say more. This is for every other allocation: of
//! Rust, C++ and LLVM, each of which aborts when one fails.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    ffi::c_int,
    io,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

const MESSAGE: &str =
    "error: out of memory\n  = note: use a smaller domain, or raise the job's limit\n";

static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// The system's allocator, which also notes that memory has run out. With it as the
/// `#[global_allocator]`, [`main_with`](super::main_with) reports that as an error.
pub struct Allocator;

fn noted(memory: *mut u8) -> *mut u8 {
    if memory.is_null() {
        HAS_FAILED.store(true, Relaxed);
    }
    memory
}

// SAFETY: every call goes to the system's allocator as it is.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        noted(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        noted(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        noted(unsafe { System.realloc(memory, layout, bytes) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// Catches the aborts that come of a failed allocation. Any other takes its course.
pub fn install() {
    extern "C" fn on_abort(_: c_int) {
        exit_if_so();
    }
    // SAFETY: the handler makes only calls that are safe in one.
    unsafe { libc::signal(libc::SIGABRT, on_abort as extern "C" fn(c_int) as usize) };
}

/// Ends the process if an allocation has failed: one of Rust's, or the last call on this thread.
pub fn exit_if_so() {
    if HAS_FAILED.load(Relaxed) || io::Error::last_os_error().raw_os_error() == Some(libc::ENOMEM) {
        // SAFETY: the text has this length. Nothing that allocates can run any more.
        unsafe {
            libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
            libc::_exit(1)
        }
    }
}
