//! Loads and launches kernels in the current context.

use std::{
    ffi::{CStr, CString, c_void},
    ptr::null_mut,
};

use cudarc::driver::sys::CUjit_option::{
    CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
};
use halocline_core::{
    diagnostic::{Diagnostic, Result},
    plan::Extent,
};

use super::driver::{Handle, ask, cuLaunchKernel, cuModuleGetFunction, cuModuleLoadDataEx};

/// Room for the first few of the assembler's errors.
const LOG_BYTES: usize = 2048;

/// Makes a module of PTX. An error has the assembler's log as its notes.
pub fn assemble(ptx: &str) -> Result<Handle> {
    let (text, mut log) = (CString::new(ptx).unwrap_or_default(), [0_u8; LOG_BYTES]);
    let options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().expose_provenance(), LOG_BYTES - 1];
    // SAFETY: the text ends in a NUL, and each option has its value.
    let module = ask("assemble the kernels", |module| unsafe {
        cuModuleLoadDataEx(
            module,
            text.as_ptr(),
            options.len() as u32,
            options.as_ptr(),
            values.as_mut_ptr(),
        )
    });
    module.map_err(|error| {
        let log = CStr::from_bytes_until_nul(&log)
            .unwrap_or_default()
            .to_string_lossy();
        log.lines().fold(error, |error, line| error.note(line))
    })
}

/// A kernel of a module.
///
/// # Safety
/// The module must be loaded.
pub unsafe fn find(module: Handle, name: &str) -> Result<Handle> {
    let name = CString::new(name).unwrap_or_default();
    // SAFETY: the caller's promise.
    ask("find a kernel", |kernel| unsafe {
        cuModuleGetFunction(kernel, module, name.as_ptr())
    })
}

/// Puts a kernel in a stream. `pointers` is room to work in.
///
/// # Safety
/// `words` must be its arguments, with the addresses of memory that lives until it is done.
pub unsafe fn launch(
    kernel: Handle,
    extent: &Extent,
    stream: Handle,
    words: &[u64],
    pointers: &mut Vec<*mut c_void>,
) -> Result<()> {
    let Extent::Grid {
        blocks: [x, y, z],
        threads: [u, v, w],
    } = *extent
    else {
        return Err(Diagnostic::new("a GPU cannot launch a range of tasks"));
    };
    pointers.clear();
    // The driver reads as many bytes as a parameter has, and the low ones come first.
    pointers.extend(
        words
            .iter()
            .map(|word| (&raw const *word).cast_mut().cast()),
    );
    // SAFETY: the caller's promise.
    unsafe {
        cuLaunchKernel(
            kernel,
            x,
            y,
            z,
            u,
            v,
            w,
            0,
            stream,
            pointers.as_mut_ptr(),
            null_mut(),
        )
    }
    .check("launch a kernel")
}
