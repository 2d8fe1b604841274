//! The floating-point environment. A model may flush subnormals to zero, or trap on a NaN that a
//! kernel computes and never uses.

use std::{ffi::c_int, ptr};

/// Room for any C library's `fenv_t`.
#[derive(Default)]
#[repr(C)]
struct Environment([u64; 8]);

unsafe extern "C" {
    fn fegetenv(environment: *mut Environment) -> c_int;
    fn fesetenv(environment: *const Environment) -> c_int;
}

/// `FE_DFL_ENV`, in glibc and in musl.
const DEFAULT: *const Environment = ptr::without_provenance(usize::MAX);

/// While it lives, this thread and those that it starts compute as IEEE 754 does by default.
pub struct Standard(Environment);

impl Standard {
    /// Sets that environment.
    pub fn enter() -> Self {
        let mut callers = Environment::default();
        // SAFETY: there is room for the one, and Rust assumes the other anyway.
        unsafe {
            fegetenv(&raw mut callers);
            fesetenv(DEFAULT);
        }
        Self(callers)
    }
}

impl Drop for Standard {
    fn drop(&mut self) {
        // SAFETY: `fegetenv` has filled it.
        unsafe { fesetenv(&raw const self.0) };
    }
}
