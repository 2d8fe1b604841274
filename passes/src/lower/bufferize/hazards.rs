//! When reading a field late, or writing it early, would change what a program sees.

use std::collections::{HashMap, HashSet};

use halocline_core::geometry::Bounds;
use halocline_dialects::{
    ir::{Op, Value},
    stencil::{Apply, Load, Reference},
};

use crate::analysis::Memory;

/// A use of a load's values, which would read its field at that time.
pub struct Read<'a> {
    pub load: Load<'a>,
    pub at: Op<'a>,
    pub bounds: Bounds,
    /// The temp that `at` may be writing to the very same points without harm, if any does.
    pub beside: Beside<'a>,
}

/// What a read tolerates of its own stage.
#[derive(Clone, Copy, PartialEq)]
pub enum Beside<'a> {
    Nothing,
    /// Any result of the apply, as it reads only the points that the same thread later writes.
    Results,
    /// The state of a sweep that this read starts, or that starts so and is written only later.
    State(Value<'a>),
}

/// A part of a store.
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

/// Whether a read stays among the points that one run of the apply's body writes.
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
    /// `ops` are in the order written.
    pub fn new(ops: &[Op<'a>], writes: Vec<Write<'a>>) -> Self {
        let positions = ops.iter().copied().zip(0..).collect();
        Self {
            positions,
            writes,
            reads: Vec::new(),
            snapshots: HashSet::new(),
        }
    }

    /// Whether the field of `load` may be written on `bounds` before `at` runs.
    pub fn is_stale(&self, load: Load<'a>, at: Op<'a>, bounds: Bounds) -> bool {
        let memory = Memory::of(load.field());
        // A write later in a loop comes before the next round of everything in that loop.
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

    /// Notes a read. If it would come too late, its load needs a snapshot.
    pub fn add(&mut self, read: Read<'a>) {
        if self.is_stale(read.load, read.at, read.bounds) {
            self.snapshots.insert(read.load);
        }
        let memory = Memory::of(read.load.field());
        self.reads.push((read, memory));
    }

    /// Whether a load must copy its field at once.
    pub fn needs_snapshot(&self, load: Load<'a>) -> bool {
        self.snapshots.contains(&load)
    }

    /// Whether the stage that makes `temp` may carry out `write` itself, and so early.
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
            let tolerant = [Beside::Results, Beside::State(temp)].contains(&read.beside);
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

    /// Whether `a` is written before `b`. What is new to the function stands at its start.
    pub fn precedes(&self, a: Op<'a>, b: Op<'a>) -> bool {
        self.positions.get(&a) < self.positions.get(&b)
    }
}
