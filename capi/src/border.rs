//! Keeps Rust's panics from the caller, and the caller's floating-point mode from us.

use std::{
    borrow::Cow,
    cell::RefCell,
    ffi::{CStr, CString, c_char, c_int},
    panic::{self, AssertUnwindSafe},
};

use halocline::{Diagnostic, embed::StandardFloats};

/// The text that `halocline_error` is to give.
pub struct Failure(pub String);

pub type Result<T> = std::result::Result<T, Failure>;

thread_local!(static LAST_ERROR: RefCell<CString> = RefCell::default());

impl From<Diagnostic> for Failure {
    fn from(error: Diagnostic) -> Self {
        Self(error.to_string())
    }
}

/// Does the work of one of the library's functions, and gives its status.
pub fn guard(work: impl FnOnce() -> Result<()>) -> c_int {
    // A Fortran model's traps would fire in the CUDA driver, too.
    let _floats = StandardFloats::enter();
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    let Failure(message) = match outcome {
        Ok(Ok(())) => return 0,
        Ok(Err(failure)) => failure,
        Err(_) => Failure("internal error: a bug in Halocline; standard error has more".into()),
    };
    let message = CString::new(message.replace('\0', "")).unwrap_or_default();
    // A thread that is ending may have dropped its own already.
    let _ = LAST_ERROR.try_with(|last| last.replace(message));
    1
}

pub fn last_error() -> *const c_char {
    let own = LAST_ERROR.try_with(|last| last.borrow().as_ptr());
    own.unwrap_or(c"".as_ptr())
}

/// A C string that lasts until this thread's next call of this function.
pub fn lend(text: &str) -> *const c_char {
    thread_local!(static LENT: RefCell<CString> = RefCell::default());
    LENT.with_borrow_mut(|lent| {
        *lent = CString::new(text.replace('\0', "")).unwrap_or_default();
        lent.as_ptr()
    })
}

/// What a pointer that must not be null leads to.
pub fn required<T>(pointee: Option<T>, name: &str) -> Result<T> {
    pointee.ok_or_else(|| Failure(format!("`{name}` is a null pointer")))
}

/// # Safety
/// `start` is null, or a C string that outlives the result.
pub unsafe fn text<'t>(start: *const c_char) -> Option<Cow<'t, str>> {
    // SAFETY: the caller's promise.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_string_lossy())
}
