//! Helpers for the FFI boundary: they turn errors and panics into status codes, reset the caller's
//! floating-point mode, and convert C strings.

use std::{
    borrow::Cow,
    cell::RefCell,
    ffi::{CStr, CString, c_char, c_int},
    panic::{self, AssertUnwindSafe},
};

use halocline::{Diagnostic, embed::StandardFloats};

/// An error, as the message that `halocline_error` will return.
pub struct Failure(pub String);

pub type Result<T> = std::result::Result<T, Failure>;

thread_local!(static LAST_ERROR: RefCell<CString> = RefCell::default());

impl From<Diagnostic> for Failure {
    fn from(error: Diagnostic) -> Self {
        Self(error.to_string())
    }
}

/// Runs the body of an exported function, catching panics. Returns 0 on success, or else saves the
/// message for `halocline_error` and returns 1.
pub fn guard(work: impl FnOnce() -> Result<()>) -> c_int {
    // Mask floating-point traps, which a Fortran model may enable: they would also fire inside the
    // CUDA driver.
    let _floats = StandardFloats::enter();
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    let Failure(message) = match outcome {
        Ok(Ok(())) => return 0,
        Ok(Err(failure)) => failure,
        Err(_) => Failure("internal error: a bug in Halocline; standard error has more".into()),
    };
    let message = CString::new(message.replace('\0', "")).unwrap_or_default();
    // If this thread is exiting, its thread-local may already have been destroyed.
    let _ = LAST_ERROR.try_with(|last| last.replace(message));
    1
}

pub fn last_error() -> *const c_char {
    let own = LAST_ERROR.try_with(|last| last.borrow().as_ptr());
    own.unwrap_or(c"".as_ptr())
}

/// Copies `text` to a C string that is valid until this thread next calls this function.
pub fn lend(text: &str) -> *const c_char {
    thread_local!(static LENT: RefCell<CString> = RefCell::default());
    LENT.with_borrow_mut(|lent| {
        *lent = CString::new(text.replace('\0', "")).unwrap_or_default();
        lent.as_ptr()
    })
}

/// Unwraps a nullable pointer argument, or fails with a message that `name` is null.
pub fn required<T>(pointee: Option<T>, name: &str) -> Result<T> {
    pointee.ok_or_else(|| Failure(format!("`{name}` is a null pointer")))
}

/// Reads a C string, replacing invalid UTF-8. Returns `None` if it is null.
///
/// # Safety
/// `start` must be null or point to a C string that outlives the result.
pub unsafe fn text<'t>(start: *const c_char) -> Option<Cow<'t, str>> {
    // SAFETY: guaranteed by this function's caller.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_string_lossy())
}
