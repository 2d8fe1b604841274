//! Loads and launches kernels in the current context.

use std::{
    cell::Cell,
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

use super::driver::{
    Handle, KernelNode, ask, cuLaunchKernel, cuModuleGetFunction, cuModuleLoadDataEx,
};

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

/// Shows `deliver` one launch as the driver takes it.
pub fn describe(
    (function, extent, words): (Handle, Extent, &[u64]),
    deliver: impl FnOnce(&KernelNode) -> Result<()>,
) -> Result<()> {
    // A thread keeps the list of pointers, so that only its first launch allocates.
    thread_local!(static KEPT: Cell<Vec<*mut c_void>> = const { Cell::new(Vec::new()) });
    let Extent::Grid { blocks, threads } = extent else {
        return Err(Diagnostic::new("a GPU cannot launch a range of tasks"));
    };
    let mut pointers = KEPT.try_with(Cell::take).unwrap_or_default();
    pointers.clear();
    // The driver reads as many bytes as a parameter has, and the low ones come first.
    pointers.extend(
        words
            .iter()
            .map(|word| (&raw const *word).cast_mut().cast()),
    );
    let outcome = deliver(&KernelNode {
        function,
        blocks,
        threads,
        shared_bytes: 0,
        arguments: pointers.as_mut_ptr(),
        extra: null_mut(),
    });
    let _ = KEPT.try_with(|kept| kept.set(pointers));
    outcome
}

/// Puts a kernel in a stream.
///
/// # Safety
/// Its arguments must hold the addresses of memory that lives until it is done.
pub unsafe fn launch(node: &KernelNode, stream: Handle) -> Result<()> {
    let ([x, y, z], [u, v, w]) = (node.blocks, node.threads);
    // SAFETY: the caller's promise.
    unsafe {
        cuLaunchKernel(
            node.function,
            x,
            y,
            z,
            u,
            v,
            w,
            0,
            stream,
            node.arguments,
            node.extra,
        )
    }
    .check("launch a kernel")
}
