//! Hazard analysis: whether delaying a load's read of its field, or performing a store early, would
//! change the program's results.

use std::collections::{HashMap, HashSet};

use halocline_core::geometry::Bounds;
use halocline_dialects::{
    ir::{Op, Value},
    stencil::{Apply, Load, Reference},
};

use crate::analysis::Memory;

/// A use of a load's result. Without a snapshot, it reads the loaded field on `bounds` when `at`
/// runs.
pub struct Read<'a> {
    pub load: Load<'a>,
    pub at: Op<'a>,
    pub bounds: Bounds,
    /// The outputs that `at` may safely write to the very points that this read covers.
    pub safe_overlap: SafeOverlap<'a>,
}

/// The outputs of a stage that may share memory with one of its reads, for an update in place.
#[derive(Clone, Copy, PartialEq)]
pub enum SafeOverlap<'a> {
    Nothing,
    /// Any result of the apply, because each thread reads only points that it later writes itself.
    Results,
    /// This state of a sweep: the read initialises it, or sees each element before the sweep writes
    /// that element.
    State(Value<'a>),
}

/// A write to `window` of some memory, by the store `at`. A store of a combine makes several.
#[derive(Clone)]
pub struct Write<'a> {
    pub memory: Memory<'a>,
    pub at: Op<'a>,
    pub window: Bounds,
}

/// The reads and writes of the fields of one function.
pub struct Hazards<'a> {
    positions: HashMap<Op<'a>, usize>,
    writes: Vec<Write<'a>>,
    reads: Vec<(Read<'a>, Memory<'a>)>,
    snapshots: HashSet<Load<'a>>,
}

/// Whether `read` stays within the tile that one execution of the apply's body writes.
pub fn reads_own_tile(apply: Apply, read: &Reference) -> bool {
    let tile = apply.tile();
    read.offset()
        .is_some_and(|offset| (0..3).all(|axis| (0..tile[axis]).contains(&offset[axis])))
}

impl<'a> Write<'a> {
    pub fn overlaps(&self, memory: &Memory<'a>, bounds: Bounds) -> bool {
        self.window.intersection(bounds).is_some() && self.memory.may_alias(memory)
    }
}

impl<'a> Hazards<'a> {
    /// Starts the analysis of a function whose operations are `ops`, in program order.
    pub fn new(ops: &[Op<'a>], writes: Vec<Write<'a>>) -> Self {
        let positions = ops.iter().copied().zip(0..).collect();
        Self {
            positions,
            writes,
            reads: Vec::new(),
            snapshots: HashSet::new(),
        }
    }

    /// Whether the field of `load` may be overwritten on `bounds` between the load and `at`.
    pub fn is_stale(&self, load: Load<'a>, at: Op<'a>, bounds: Bounds) -> bool {
        let memory = Memory::of(load.field());
        // A write anywhere in a loop around `at` precedes `at` in the next iteration. That matters
        // if the load is outside that loop.
        let repeats = |write: &Write<'a>| {
            let mut loops = at
                .ancestors()
                .take_while(|&outer| !load.ancestors().any(|own| own == outer));
            loops.any(|outer| write.at.ancestors().any(|own| own == outer))
        };
        let between = |write: &Write<'a>| {
            self.precedes(*load, write.at) && (self.precedes(write.at, at) || repeats(write))
        };
        self.writes
            .iter()
            .any(|write| write.overlaps(&memory, bounds) && between(write))
    }

    /// Records a read. If the field may have been overwritten by then, its load needs a snapshot.
    pub fn add(&mut self, read: Read<'a>) {
        if self.is_stale(read.load, read.at, read.bounds) {
            self.snapshots.insert(read.load);
        }
        let memory = Memory::of(read.load.field());
        self.reads.push((read, memory));
    }

    /// Whether `load` must copy its field to scratch, because the field changes before its last
    /// use.
    pub fn needs_snapshot(&self, load: Load<'a>) -> bool {
        self.snapshots.contains(&load)
    }

    /// Whether `stage`, which produces `temp`, may perform `write` itself, ahead of the store. No
    /// other write or read of that memory may come in between.
    pub fn allow_early(&self, write: &Write<'a>, temp: Value<'a>, stage: Op<'a>) -> bool {
        let overtaken = |other: &Write<'a>| {
            write.overlaps(&other.memory, other.window)
                && self.precedes(stage, other.at)
                && self.precedes(other.at, write.at)
        };
        let disturbed = |(read, memory): &(Read<'a>, Memory<'a>)| {
            if !write.overlaps(memory, read.bounds) {
                return false;
            }
            let at = if self.needs_snapshot(read.load) {
                *read.load
            } else {
                read.at
            };
            let tolerant =
                [SafeOverlap::Results, SafeOverlap::State(temp)].contains(&read.safe_overlap);
            let harmless = at == stage && tolerant && *memory == write.memory;
            self.precedes(*read.load, write.at) && !self.precedes(at, stage) && !harmless
        };
        !self.writes.iter().any(overtaken) && !self.reads.iter().any(disturbed)
    }

    /// Whether anything but `write` stores to its memory on `bounds`.
    pub fn is_contested(&self, write: &Write<'a>, bounds: Bounds) -> bool {
        let mut others = self
            .writes
            .iter()
            .filter(|other| (other.at, other.window) != (write.at, write.window));
        others.any(|other| other.overlaps(&write.memory, bounds))
    }

    /// Whether `a` comes before `b` in program order. Operations that were created after the
    /// analysis began count as coming first.
    pub fn precedes(&self, a: Op<'a>, b: Op<'a>) -> bool {
        self.positions.get(&a) < self.positions.get(&b)
    }
}
