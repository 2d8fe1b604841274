//! Makes `os.fork` and stencil calls mutually exclusive. A child inherits no other thread, so it
//! would deadlock on any lock that one of them held, whether Halocline's or LLVM's.
//!
//! Atomic counters are used instead of a lock, because a child can reset them. The hooks are
//! Python's rather than `pthread_atfork`'s, since a GPU driver may fork within a call, which would
//! then wait for itself.

use std::{
    cell::Cell,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    thread,
    time::Duration,
};

use pyo3::{prelude::*, types::IntoPyDict};

const PAUSE: Duration = Duration::from_micros(200);

static CALLS: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicUsize = AtomicUsize::new(0);

thread_local!(static IS_FORKING: Cell<bool> = const { Cell::new(false) });

/// A guard that counts one running call in [`CALLS`] until it is dropped.
struct Call;

impl Call {
    fn enter() -> Self {
        loop {
            CALLS.fetch_add(1, SeqCst);
            let call = Self;
            // The forking thread itself must not wait, since another at-fork hook may call a
            // stencil.
            if FORKS.load(SeqCst) == 0 || IS_FORKING.get() {
                return call;
            }
            drop(call);
            thread::sleep(PAUSE);
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        CALLS.fetch_sub(1, SeqCst);
    }
}

/// Runs `work` with the GIL released, and holds off any `os.fork` until it is done.
pub fn detach<T: Send>(py: Python, work: impl FnOnce() -> T + Send) -> T {
    py.detach(|| {
        let _call = Call::enter();
        work()
    })
}

/// Registers the at-fork hooks that make `os.fork` wait for work in [`detach`].
pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    let py = module.py();
    let hooks = [
        ("before", wrap_pyfunction!(before, module)?),
        ("after_in_parent", wrap_pyfunction!(in_parent, module)?),
        ("after_in_child", wrap_pyfunction!(in_child, module)?),
    ];
    let (os, hooks) = (py.import("os")?, hooks.into_py_dict(py)?);
    os.call_method("register_at_fork", (), Some(&hooks))?;
    Ok(())
}

#[pyfunction]
fn before(py: Python) {
    IS_FORKING.set(true);
    FORKS.fetch_add(1, SeqCst);
    while CALLS.load(SeqCst) > 0 {
        py.detach(|| thread::sleep(PAUSE));
    }
}

#[pyfunction]
fn in_parent() {
    // `before` has not run if the hooks were registered during this fork.
    if IS_FORKING.replace(false) {
        FORKS.fetch_sub(1, SeqCst);
    }
}

#[pyfunction]
fn in_child() {
    IS_FORKING.set(false);
    FORKS.store(0, SeqCst);
    CALLS.store(0, SeqCst);
}
