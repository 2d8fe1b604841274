//! Runs the compiler and CPU kernels on stacks that are large enough. `runtime/c/stack.c` does the
//! same for the kernels of static libraries.

use super::floats;
use crate::diagnostic::panicked;
use std::{mem::MaybeUninit, panic, ptr, thread};

use crate::diagnostic::{Diagnostic, Result};

/// The stack size of a compiler thread. It is large because MLIR, LLVM and some passes recurse
/// along chains of operations; pages that are never touched use no memory.
pub const STACK_BYTES: usize = 512 << 20;

/// The free stack, in bytes, that a launch requires: a kernel keeps up to 384 KiB of buffers there,
/// besides its register spills.
const NEEDED_BYTES: usize = 1 << 20;

/// The stack size of the threads that we start to run kernels. The host program's thread-local
/// variables are allocated from it too.
pub const THREAD_BYTES: usize = 8 << 20;

/// Runs compiler `work` on a new thread with a large stack, since the caller's may be small. A
/// panic is returned as an internal error.
pub fn on_deep_stack<T: Send>(work: impl Fn() -> Result<T> + Sync) -> Result<T> {
    let _floats = floats::Standard::enter();
    let outcome = thread::scope(|scope| {
        let start = |bytes| {
            thread::Builder::new()
                .stack_size(bytes)
                .spawn_scoped(scope, &work)
        };
        // Fall back to a smaller stack, since a batch system may limit the address space.
        let worker = start(STACK_BYTES).or_else(|_| start(STACK_BYTES / 32));
        worker.map(|worker| worker.join())
    });
    let ended = outcome.map_err(|why| Diagnostic::new(format!("cannot start a thread: {why}")))?;
    ended.unwrap_or_else(|panic| Err(panicked(&*panic)))
}

/// Runs `work` on this thread or, if too little of its stack is left, on a new one.
pub fn with_enough_stack(work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    thread_local!(static END: usize = end().unwrap_or(0));
    let marker = 0u8;
    // On a coroutine's stack, which lies outside the thread's, this difference comes out large and
    // the check passes. There is no way to find the size of such a stack.
    let room = (&raw const marker)
        .addr()
        .wrapping_sub(END.with(|&end| end));
    if room >= NEEDED_BYTES {
        return work();
    }
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(THREAD_BYTES);
        let worker = builder.spawn_scoped(scope, work).map_err(|why| {
            Diagnostic::new(format!(
                "this thread's stack is too small, and no other can start: {why}"
            ))
        })?;
        let ended = worker.join();
        ended.unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}

/// The lowest address of this thread's stack.
fn end() -> Option<usize> {
    let mut attributes = MaybeUninit::uninit();
    let (mut lowest, mut bytes) = (ptr::null_mut(), 0);
    // SAFETY: the attributes are used only once the first call has filled them.
    unsafe {
        (libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0)
            .then_some(())?;
        libc::pthread_attr_getstack(attributes.as_ptr(), &raw mut lowest, &raw mut bytes);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    Some(lowest.addr())
}
