//! Stacks that are deep enough, for the compiler and for kernels. `runtime/c/stack.c` does the same for the
//! kernels of static libraries.

use super::floats;
use crate::diagnostic::panicked;
use std::{mem::MaybeUninit, panic, ptr, thread};

use crate::diagnostic::{Diagnostic, Result};

/// MLIR, LLVM and some passes recurse along chains of operations. Untouched pages cost nothing.
pub const STACK_BYTES: usize = 512 << 20;

/// The stack that a launch may need: a kernel keeps up to 384 KiB of buffers there, beside its spills.
const NEEDED_BYTES: usize = 1 << 20;

/// The stack of our own threads. The program's thread-local variables lie in it too.
pub const THREAD_BYTES: usize = 8 << 20;

/// Runs compiler `work` on a thread of its own, since the caller's stack may be small and must see no panic.
pub fn on_deep_stack<T: Send>(work: impl Fn() -> Result<T> + Sync) -> Result<T> {
    let _floats = floats::Standard::enter();
    let outcome = thread::scope(|scope| {
        let start = |bytes| thread::Builder::new().stack_size(bytes).spawn_scoped(scope, &work);
        // A batch system may limit the address space.
        let worker = start(STACK_BYTES).or_else(|_| start(STACK_BYTES / 32));
        worker.map(|worker| worker.join())
    });
    let ended = outcome.map_err(|why| Diagnostic::new(format!("cannot start a thread: {why}")))?;
    ended.unwrap_or_else(|panic| Err(panicked(&*panic)))
}

/// Works on this thread or, if too little of its stack is left, on a new one.
pub fn with_room(work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    thread_local!(static END: usize = end().unwrap_or(0));
    let marker = 0u8;
    // On a coroutine's stack, whose size nobody tells, this comes out large.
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
