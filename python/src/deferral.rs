//! Defers the stencil calls of a fused function, and launches them when something else needs their results.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use halocline::{
    Source,
    embed::{self, Amount, Argument, Deferral, History, Issue, Place, Profile, Queue, Stencil},
    geometry::Point,
};
use pyo3::prelude::*;

use crate::{
    errors::raise,
    forks,
    lease::Leases,
    profile,
    repeats::{FirstOutcome, Identity, Repeats},
};

thread_local! {
    /// The session of the fused function that this thread runs. It is taken out while it is in use, so
    /// that Python code that runs meanwhile is neither watched nor deferred.
    static SESSION: RefCell<Option<Box<Session>>> = const { RefCell::new(None) };
    static IS_FUSING: Cell<bool> = const { Cell::new(false) };
}

/// The number of threads that are in a fused function.
static FUSING_THREADS: AtomicUsize = AtomicUsize::new(0);

/// One call of a fused function.
#[derive(Default)]
pub struct Session {
    queue: Queue,
    pub leases: Leases,
    pub repeats: Repeats,
    /// The deferred work of each foreign step in the queue.
    work: VecDeque<Py<PyAny>>,
    /// What waits for the GPU after the queued calls, if one of them would have.
    wait: Option<Py<PyAny>>,
    /// The profile that records. The queued calls have then run already, and only their order is wanted.
    recorder: Option<Arc<Profile>>,
    /// The exception of a launch that failed. It surfaces at some later line, whose handler is not meant for
    /// it, so it is raised again until it has left the function.
    failure: Option<PyErr>,
    history: History,
}

/// What became of the calls of a fused function.
#[pyclass(frozen, module = "halocline._native")]
pub struct Report(pub History);

#[pymethods]
impl Report {
    fn explain(&self, py: Python, group: Option<usize>) -> PyResult<String> {
        forks::detach(py, || self.0.explain(group)).map_err(|error| failure(py, error))
    }
}

pub fn failure(py: Python, error: embed::Error) -> PyErr {
    raise(py, &Source::new("", ""), error)
}

/// Whether this thread has a session that is not in use.
pub fn is_open() -> bool {
    SESSION.with_borrow(Option::is_some)
}

/// Calls `work` with this thread's session, if it has one that is not in use.
pub fn with_session<T>(work: impl FnOnce(&mut Session) -> PyResult<T>) -> PyResult<Option<T>> {
    let Some(mut session) = SESSION.take() else {
        return Ok(None);
    };
    let outcome = work(&mut session);
    SESSION.set(Some(session));
    outcome.map(Some)
}

impl Session {
    pub fn is_pending(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Defers a call, and returns whether it did. If not, the earlier calls have been launched, and the
    /// caller must make this one.
    pub fn defer(
        &mut self,
        py: Python,
        stencil: &Stencil,
        (place, domain): (Place, Option<Point>),
        arguments: &[Argument],
        identity: Option<Identity>,
    ) -> PyResult<bool> {
        self.raise_failure(py)?;
        if self.queue.is_empty() {
            self.recorder = profile::active(py).filter(|profile| profile.records());
        }
        let pushed = self.queue.push(stencil, place, domain, arguments);
        match (
            pushed.map_err(|error| raise(py, stencil.source(), error))?,
            identity,
        ) {
            (Deferral::Refused(why), _) => return self.refuse(py, why).map(|()| false),
            (Deferral::Accepted(call), Some(identity)) => {
                self.repeats.insert(identity, FirstOutcome::Accepted(call))
            }
            _ => {}
        }
        self.launch_if_due(py)
    }

    /// Like [`Self::defer`], for a call that may have been deferred before. `None` if it has not.
    pub fn repeat(
        &mut self,
        py: Python,
        identity: &Identity,
        scalars: &[(usize, u64)],
    ) -> PyResult<Option<bool>> {
        self.raise_failure(py)?;
        let Some(FirstOutcome::Accepted(call)) = self.repeats.get(identity) else {
            return Ok(None);
        };
        self.queue.repeat(call, scalars);
        self.launch_if_due(py).map(Some)
    }

    /// Launches calls if too many are waiting. Returns whether the last call counts as deferred.
    fn launch_if_due(&mut self, py: Python) -> PyResult<bool> {
        let is_deferred = self.recorder.is_none();
        if self.queue.is_crowded() {
            self.flush(
                py,
                Some("very many calls differ from all others".to_owned()),
            )?;
        } else if self.leases.is_crowded(py)? {
            self.flush(
                py,
                Some("the calls hold many arrays that the function has dropped".to_owned()),
            )?;
        } else if is_deferred && self.queue.is_long() {
            self.launch(py, Amount::Beginning, None)?;
        }
        Ok(is_deferred)
    }

    /// Launches the earlier calls for one that must run by itself.
    pub fn refuse(&mut self, py: Python, why: String) -> PyResult<()> {
        self.history.add_refusal(&why);
        self.flush(py, Some(why))
    }

    /// Launches all calls, because of `stop` if not at the function's end, and gives their arrays back.
    pub fn flush(&mut self, py: Python, stop: Option<String>) -> PyResult<()> {
        let mut outcome = self.raise_failure(py);
        if self.is_pending() {
            if let Some((profile, stop)) = profile::active(py).zip(stop.as_ref()) {
                profile.count_stop(stop);
            }
            outcome = match &self.recorder {
                Some(profile) => (self.leases.unreachable(py))
                    .map(|orphans| profile.record_sequence(&self.queue, &orphans)),
                None => self.launch(py, Amount::All, stop),
            };
        }
        (self.queue, self.repeats) = Default::default();
        let waited = self.wait_for_device(py);
        self.wait = None;
        outcome.and(waited).and(self.leases.release(py))
    }

    fn launch(&mut self, py: Python, amount: Amount, stop: Option<String>) -> PyResult<()> {
        let (orphans, queue) = (self.leases.unreachable(py)?, &mut self.queue);
        let issues =
            forks::detach(py, || queue.issue(amount, &orphans)).map_err(|error| failure(py, error));
        let outcome = issues.and_then(|issues| {
            self.history.add(&issues, stop);
            issues
                .iter()
                .try_for_each(|issue| self.take_turns(py, issue))
        });
        // As in the plain function, nothing runs after a failure.
        if let Err(error) = &outcome {
            (self.queue, self.repeats, self.work) = Default::default();
            self.failure = Some(error.clone_ref(py));
        }
        outcome
    }

    fn raise_failure(&self, py: Python) -> PyResult<()> {
        self.failure
            .as_ref()
            .map_or(Ok(()), |error| Err(error.clone_ref(py)))
    }

    fn take_turns(&mut self, py: Python, issue: &Issue) -> PyResult<()> {
        for (turn, is_foreign) in issue.foreign_turns().enumerate() {
            if is_foreign {
                self.wait_for_device(py)?;
                self.work
                    .pop_front()
                    .expect("each foreign step has its work")
                    .call0(py)?;
                continue;
            }
            let profile = profile::active(py);
            // SAFETY: the leases keep the arrays alive, and the earlier turns have run.
            let launched = forks::detach(py, || unsafe {
                match &profile {
                    Some(profile) => profile.launch(issue, turn),
                    None => issue.launch(turn),
                }
            });
            launched.map_err(|error| failure(py, error))?;
        }
        Ok(())
    }

    fn wait_for_device(&self, py: Python) -> PyResult<()> {
        self.wait
            .as_ref()
            .map_or(Ok(()), |wait| wait.call0(py).map(drop))
    }
}

/// Whether this thread is in a fused function.
#[pyfunction]
pub fn is_fusing() -> bool {
    IS_FUSING.get()
}

pub fn is_any_thread_fusing() -> bool {
    FUSING_THREADS.load(Relaxed) > 0
}

/// Opens a session for this thread.
pub fn open() {
    IS_FUSING.set(true);
    FUSING_THREADS.fetch_add(1, Relaxed);
    SESSION.set(Some(Box::default()));
}

/// Closes the session, and launches the calls that are left.
#[pyfunction]
pub fn end(py: Python) -> PyResult<Report> {
    let mut session = SESSION.take().unwrap_or_default();
    let outcome = session.flush(py, None);
    IS_FUSING.set(false);
    FUSING_THREADS.fetch_sub(1, Relaxed);
    outcome.map(|()| Report(session.history))
}

/// Launches all deferred calls now, for the reason given.
#[pyfunction]
pub fn flush(py: Python, why: &str) -> PyResult<()> {
    with_session(|session| session.flush(py, Some(why.to_owned()))).map(drop)
}

/// Calls `wait`, which waits for the GPU: now, or else whenever the deferred calls are launched.
#[pyfunction]
pub fn wait_in_turn(wait: &Bound<PyAny>) -> PyResult<()> {
    let is_deferred = with_session(|session| {
        let is_pending = session.is_pending() && session.recorder.is_none();
        session.wait = is_pending.then(|| wait.clone().unbind());
        Ok(is_pending)
    })?;
    match is_deferred {
        Some(true) => Ok(()),
        _ => wait.call0().map(drop),
    }
}

/// Calls `work` after the deferred calls, and before later ones. It touches no arrays but `arrays`.
#[pyfunction]
pub fn defer(work: &Bound<PyAny>, arrays: Vec<Bound<PyAny>>) -> PyResult<()> {
    let py = work.py();
    let taken = with_session(|session| {
        let views = arrays
            .iter()
            .map(|array| Some(session.leases.borrow(array, None)?.0));
        match views
            .collect::<Option<Vec<_>>>()
            .filter(|_| session.is_pending())
        {
            Some(views) => session.queue.push_foreign(&views),
            None => session.flush(
                py,
                Some("deferred work names something that is no plain array".to_owned()),
            )?,
        }
        match session.is_pending() && session.recorder.is_none() {
            true => session.work.push_back(work.clone().unbind()),
            false => drop(work.call0()?),
        }
        Ok(())
    })?;
    taken.map_or_else(|| work.call0().map(drop), Ok)
}
