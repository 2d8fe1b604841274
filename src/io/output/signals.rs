//! Defers termination signals while temporary files exist, so that those are removed before the
//! process ends.

use std::{
    io, mem, ptr,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicI32, Ordering::SeqCst},
    },
};

use libc::{SIG_IGN, SIGHUP, SIGINT, SIGTERM, SIGXFSZ, c_int, sigaction};

/// The number of the deferred signal, or 0 if there is none.
static PENDING: AtomicI32 = AtomicI32::new(0);

/// A guard that defers `SIGINT`, `SIGTERM` and `SIGHUP`. Dropping it restores the previous handlers
/// and raises any signal that arrived.
pub struct Postponed {
    previous: [(c_int, sigaction); 4],
    /// Signal handlers are process-wide, so only one thread at a time may hold a guard.
    _turn: MutexGuard<'static, ()>,
}

extern "C" fn note(signal: c_int) {
    // Ignore `SIGXFSZ`: a write beyond `ulimit -f` also returns an error, which is reported like a
    // full disk.
    if signal != SIGXFSZ {
        PENDING.store(signal, SeqCst);
    }
}

/// Fails if a deferred signal is pending.
pub fn check() -> io::Result<()> {
    match PENDING.load(SeqCst) {
        0 => Ok(()),
        _ => Err(io::Error::other("interrupted")),
    }
}

impl Postponed {
    pub fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let previous = [SIGINT, SIGTERM, SIGHUP, SIGXFSZ].map(|signal| {
            // SAFETY: an all-zero `sigaction` is valid, and the handler only stores to an atomic.
            unsafe {
                let mut previous: sigaction = mem::zeroed();
                sigaction(signal, ptr::null(), &mut previous);
                if previous.sa_sigaction != SIG_IGN {
                    libc::signal(signal, note as extern "C" fn(c_int) as usize);
                }
                (signal, previous)
            }
        });
        Self { previous, _turn }
    }
}

impl Drop for Postponed {
    fn drop(&mut self) {
        for (signal, action) in &self.previous {
            // SAFETY: this is the action that the signal had before.
            unsafe { sigaction(*signal, action, ptr::null_mut()) };
        }
        let signal = PENDING.swap(0, SeqCst);
        if signal != 0 {
            // SAFETY: raising the signal has the effect that it would have had when it arrived.
            unsafe { libc::raise(signal) };
        }
    }
}
