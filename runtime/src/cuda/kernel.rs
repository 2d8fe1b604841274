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

/// The size of the buffer for the PTX assembler's error log: enough for its first few errors.
const LOG_BYTES: usize = 2048;

/// Compiles PTX and loads it as a module. On failure, the assembler's log becomes the error's
/// notes.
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

/// Looks up a kernel in a module by name.
///
/// # Safety
/// The module must be loaded.
pub unsafe fn find(module: Handle, name: &str) -> Result<Handle> {
    let name = CString::new(name).unwrap_or_default();
    // SAFETY: guaranteed by this function's caller.
    ask("find a kernel", |kernel| unsafe {
        cuModuleGetFunction(kernel, module, name.as_ptr())
    })
}

/// Builds the driver's parameter struct for one launch, and passes it to `deliver`.
pub fn describe(
    (function, extent, words): (Handle, Extent, &[u64]),
    deliver: impl FnOnce(&KernelNode) -> Result<()>,
) -> Result<()> {
    // Each thread reuses its array of argument pointers, so that only its first launch allocates.
    thread_local!(static KEPT: Cell<Vec<*mut c_void>> = const { Cell::new(Vec::new()) });
    let Extent::Grid { blocks, threads } = extent else {
        return Err(Diagnostic::new("a GPU cannot launch a range of tasks"));
    };
    let mut pointers = KEPT.try_with(Cell::take).unwrap_or_default();
    pointers.clear();
    // Pass a pointer to each 64-bit word. The driver reads only the parameter's size, which on a
    // little-endian host gives the low bytes.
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

/// Enqueues a kernel on `stream`.
///
/// # Safety
/// The memory that the kernel's arguments point to must stay alive until it has finished.
pub unsafe fn launch(node: &KernelNode, stream: Handle) -> Result<()> {
    let ([x, y, z], [u, v, w]) = (node.blocks, node.threads);
    // SAFETY: guaranteed by this function's caller.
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
