//! Keeps Rust's panics from the caller, and the caller's floating-point mode from us.

use std::{
    borrow::Cow,
    cell::RefCell,
    ffi::{CStr, CString, c_char, c_int},
    mem::MaybeUninit,
    panic::{self, AssertUnwindSafe},
};

use halocline::Diagnostic;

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
    let _mode = IeeeMode::enter();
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

/// While it lives, and in the threads that start meanwhile, nothing traps or is flushed to zero.
/// Models often ask for both, which would change what is folded and computed.
struct IeeeMode(MaybeUninit<Environment>);

/// Room for the `fenv_t` of any processor.
type Environment = [u64; 8];

/// `FE_DFL_ENV`.
const DEFAULT_ENVIRONMENT: *const Environment = usize::MAX as _;

unsafe extern "C" {
    fn fegetenv(environment: *mut Environment) -> c_int;
    fn fesetenv(environment: *const Environment) -> c_int;
}

impl IeeeMode {
    fn enter() -> Self {
        let mut callers = MaybeUninit::uninit();
        // SAFETY: there is room for it, and the default is what Rust assumes anyway.
        unsafe {
            fegetenv(callers.as_mut_ptr());
            fesetenv(DEFAULT_ENVIRONMENT);
        }
        Self(callers)
    }
}

impl Drop for IeeeMode {
    fn drop(&mut self) {
        // SAFETY: `fegetenv` has filled it, and only the return to the caller follows.
        unsafe { fesetenv(self.0.as_ptr()) };
    }
}
