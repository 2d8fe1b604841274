//! Control of the floating-point environment. A model that calls Halocline may flush subnormals to
//! zero, which changes results, or enable traps, which fire on NaNs that a kernel computes and then
//! discards.

use std::{ffi::c_int, ptr};

/// Storage large enough for any C library's `fenv_t`.
#[derive(Default)]
#[repr(C)]
struct Environment([u64; 8]);

unsafe extern "C" {
    fn fegetenv(environment: *mut Environment) -> c_int;
    fn fesetenv(environment: *const Environment) -> c_int;
}

/// `FE_DFL_ENV`, in glibc and in musl.
const DEFAULT: *const Environment = ptr::without_provenance(usize::MAX);

/// A guard that gives this thread, and the threads that it starts, the default IEEE 754
/// environment. Dropping it restores this thread's previous environment.
pub struct Standard(Environment);

impl Standard {
    /// Saves the current floating-point environment and switches to the default one.
    pub fn enter() -> Self {
        let mut callers = Environment::default();
        // SAFETY: `callers` is large enough for a `fenv_t`, and the default environment is the one
        // that Rust code assumes.
        unsafe {
            fegetenv(&raw mut callers);
            fesetenv(DEFAULT);
        }
        Self(callers)
    }
}

impl Drop for Standard {
    fn drop(&mut self) {
        // SAFETY: `fegetenv` filled this environment in `enter`.
        unsafe { fesetenv(&raw const self.0) };
    }
}
