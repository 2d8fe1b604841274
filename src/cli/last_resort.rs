//! Turns a panic or a fatal LLVM error into one internal-error message and exit status 1.

use std::{
    ffi::{CStr, c_char},
    io::{self, Write},
    panic::{self, AssertUnwindSafe},
    sync::{Mutex, PoisonError},
};

use halocline_core::diagnostic::internal_error;

use super::{Outcome, out_of_memory};
use crate::Source;

/// The message and source location of the latest panic.
static PANIC: Mutex<String> = Mutex::new(String::new());

/// Installs the handlers for panics, allocation failures and fatal LLVM errors. The panic hook
/// prints nothing, because the code that catches a panic reports it.
pub fn install() {
    out_of_memory::install();
    panic::set_hook(Box::new(|panic| {
        // A thread pool panics if it cannot allocate stacks. Report that as out of memory.
        out_of_memory::exit_if_exhausted();
        *PANIC.lock().unwrap_or_else(PoisonError::into_inner) = panic.to_string();
    }));
    // SAFETY: no other thread is in LLVM yet.
    unsafe { inkwell::support::error_handling::install_fatal_error_handler(give_up) };
}

/// Runs `command`, and turns a panic in it into an internal error.
pub fn guard(command: impl FnOnce() -> Outcome) -> Outcome {
    panic::catch_unwind(AssertUnwindSafe(command)).unwrap_or_else(|_| {
        Err(internal_error(&PANIC.lock().unwrap_or_else(PoisonError::into_inner)).into())
    })
}

extern "C" fn give_up(reason: *const c_char) {
    // SAFETY: LLVM passes a C string.
    let reason = unsafe { CStr::from_ptr(reason) }.to_string_lossy();
    let text = Source::new("", "").render(&internal_error(&reason));
    let _ = writeln!(io::stderr(), "{text}");
    // SAFETY: `_exit` is always sound to call. It skips LLVM's destructors, which cannot safely run
    // after a fatal error.
    unsafe { libc::_exit(1) }
}
