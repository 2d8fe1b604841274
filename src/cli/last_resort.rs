//! Makes a fault of Halocline's own, or of LLVM, end in one message and the status 1.

use std::{
    ffi::{CStr, c_char},
    io::{self, Write},
    panic::{self, AssertUnwindSafe},
    sync::{Mutex, PoisonError},
};

use halocline_core::diagnostic::internal_error;

use super::{Outcome, out_of_memory};
use crate::Source;

/// What the latest panic said, and where.
static PANIC: Mutex<String> = Mutex::new(String::new());

/// Keeps panics from printing, since whoever catches one reports it, and takes LLVM's fatal errors.
pub fn install() {
    out_of_memory::install();
    panic::set_hook(Box::new(|panic| {
        // A pool of threads that gets no stacks panics.
        out_of_memory::exit_if_so();
        *PANIC.lock().unwrap_or_else(PoisonError::into_inner) = panic.to_string();
    }));
    // SAFETY: no other thread is in LLVM yet.
    unsafe { inkwell::support::error_handling::install_fatal_error_handler(give_up) };
}

/// Runs a command, and turns its panic into a failure.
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
    // SAFETY: LLVM cannot go on, nor can its destructors safely run.
    unsafe { libc::_exit(1) }
}
