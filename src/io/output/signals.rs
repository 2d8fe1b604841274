//! Holds back the signals that end a process, for as long as it has drafts to remove.

use std::{
    io, mem, ptr,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicI32, Ordering::SeqCst},
    },
};

use libc::{SIG_IGN, SIGHUP, SIGINT, SIGTERM, SIGXFSZ, c_int, sigaction};

/// The signal that is held back, or 0.
static PENDING: AtomicI32 = AtomicI32::new(0);

/// While this lives, signals are only noted. At its end they take their course.
pub struct Postponed {
    previous: [(c_int, sigaction); 4],
    /// Handlers belong to the whole process, so threads take turns.
    _turn: MutexGuard<'static, ()>,
}

extern "C" fn note(signal: c_int) {
    // A file that passes `ulimit -f` also fails its write, which is reported like a full disk.
    if signal != SIGXFSZ {
        PENDING.store(signal, SeqCst);
    }
}

/// Fails if a signal is waiting.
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
            // SAFETY: zeros are a valid action, and the handler only stores to an atomic.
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
            // SAFETY: it does what the signal would have done when it came.
            unsafe { libc::raise(signal) };
        }
    }
}
