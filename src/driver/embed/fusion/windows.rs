//! The windows in which a long sequence is launched, so that a GPU works while the caller goes on.

use std::{
    iter::zip,
    ops::Range,
    sync::{Arc, LazyLock},
};

use halocline_core::diagnostic;
use halocline_runtime::{Device, Memo};
use indexmap::IndexSet;
use itertools::Itertools;

use super::{
    callee::Calls,
    group::Destination,
    linked::{Compiled, Linked},
    partition::Partitioner,
};
use crate::driver::{
    embed::{Fault, Result},
    request::Settings,
};

/// The steps that a window looks ahead for stores that are overwritten unread. A model's scratch
/// arrays are mostly written again in the next turn of its innermost loop, which this should span.
const LOOKAHEAD: usize = 512;

/// The steps of a full window. It launches those before its lookahead.
pub const WINDOW: usize = LOOKAHEAD + 256;

/// The most windows that are kept. Their plans stay in the cache on disk.
const MAX_LINKED: usize = 1024;

/// Each window that has run, by the number of its site and its steps.
static LINKED: LazyLock<Memo<(i64, Deduplicated), Linked>> = LazyLock::new(Memo::default);

/// A sequence that lists a repeated step once, which makes a model's loops quick to recognise.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Deduplicated {
    pub distinct: Calls,
    /// Each step, as an index into the distinct ones.
    pub order: Vec<usize>,
}

/// Steps that are launched together.
pub struct Window {
    key: (i64, Deduplicated),
    length: usize,
    /// Its linked form, if it has run before.
    linked: Option<Arc<Linked>>,
}

impl Deduplicated {
    pub fn expand(&self) -> Calls {
        let Calls {
            arrays,
            overlaps,
            steps,
        } = &self.distinct;
        Calls {
            arrays: arrays.clone(),
            overlaps: overlaps.clone(),
            steps: self.order.iter().map(|&step| steps[step].clone()).collect(),
        }
    }
}

impl Window {
    pub fn new(site: i64, steps: Deduplicated) -> diagnostic::Result<Self> {
        let key = (site, steps);
        let linked = LINKED.get(&key);
        let length = match &linked {
            Some(linked) => linked.compiled.length(),
            None => launched(&key.1.expand())?,
        };
        Ok(Self {
            key,
            length,
            linked,
        })
    }

    /// The number of steps that it launches.
    pub fn length(&self) -> usize {
        self.length
    }

    pub fn is_new(&self) -> bool {
        self.linked.is_none()
    }
}

/// The steps of the window that begins at `start`, in a sequence of `count`.
pub fn window_at(start: usize, count: usize) -> Range<usize> {
    start..count.min(start + WINDOW)
}

/// The steps at the end of a window that it leaves to the next one.
fn lookahead(window: &Calls) -> usize {
    usize::from(window.steps.len() == WINDOW) * LOOKAHEAD
}

/// The number of steps that a window launches.
pub fn launched(window: &Calls) -> diagnostic::Result<usize> {
    if lookahead(window) == 0 {
        return Ok(window.steps.len());
    }
    let pieces = Partitioner::new(window)?.pieces(lookahead(window));
    Ok(pieces.iter().map(|piece| piece.length()).sum())
}

/// Compiles the steps that each of `windows` launches.
pub fn compile(windows: &[Calls], destination: &Destination) -> diagnostic::Result<Vec<Compiled>> {
    let windows = windows.iter().map(|calls| (calls, lookahead(calls)));
    Compiled::all(&windows.collect_vec(), destination)
}

/// The linked form of each window. Those that have none yet are compiled together, and kept.
pub fn link(windows: Vec<Window>, device: &Device) -> Result<Vec<Arc<Linked>>> {
    let new = windows.iter().filter(|window| window.is_new());
    let new: IndexSet<_> = new.map(|window| &window.key).collect();
    let mut made = Vec::new();
    if !new.is_empty() {
        if LINKED.count() > MAX_LINKED {
            forget_sequences();
        }
        let destination = Destination {
            request: Settings::default().request_on(device),
            device: Some(device.name().to_owned()),
        };
        let calls = new.iter().map(|key| key.1.expand()).collect_vec();
        let compiled = compile(&calls, &destination).map_err(Fault::Program.of())?;
        let linked = Linked::all(compiled, device).map_err(Fault::Device.of())?;
        made.extend(zip(&new, linked).map(|(&key, own)| LINKED.insert(key.clone(), own)));
    }
    let linked = |window: &Window| {
        let own = match &window.linked {
            Some(known) => known,
            None => &made[new.get_index_of(&window.key).expect("it is new")],
        };
        assert_eq!(own.compiled.length(), window.length, "a cut is repeatable");
        own.clone()
    };
    Ok(windows.iter().map(linked).collect())
}

/// Drops all linked sequences, so that later ones pick up a newly saved schedule.
pub(in crate::driver::embed) fn forget_sequences() {
    LINKED.clear();
}
