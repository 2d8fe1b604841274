//! The decisions that a user may pin, and a schedule of them as plain data.

use std::{collections::BTreeMap, fmt, ops::RangeInclusive};

use halocline_core::element::Scalar;
use halocline_dialects::ir::{Attribute, Context, Op};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    cpu::{BLOCK_ROWS, MAX_BLOCK_ROWS, MAX_VECTOR, STREAM, VECTOR},
    keep::{KEEP, KERNEL},
    schedule::{
        BLOCK, LOOKAHEAD, MARCH, MAX_LOOKAHEAD, MAX_REGISTERS, MAX_RESIDENT, ORDER, PREFETCH,
        REGISTERS, RESIDENT, SHARE, THREAD, THREAD_WORK, TILE, TRANSPOSE,
    },
    sliding::{SLIDE, SLIDES},
};
use crate::{
    analysis::tiling::{MAX_PREFETCH, SHARES},
    transform::split::strips::{SPLIT, SPLITS},
};

/// Every key of a schedule file, which is also a pin of the language.
#[rustfmt::skip]
pub const KEYS: &[Key] = &[
    Key::new(KEEP, Kind::OneOf(&["recompute", "chip", "memory"]), Scope::Stage, "where its results live until they are read"),
    Key::new(KERNEL, Kind::Name, Scope::Stage, "stages with one name here are computed by one kernel"),
    Key::new(TILE, Kind::Numbers(3, 1..=1024), Scope::ParallelKernel, "the points that one thread computes along i, j and k, in one step"),
    Key::new(MARCH, Kind::Numbers(3, 1..=1024), Scope::ParallelKernel, "the steps that one thread takes from tile to tile, along one of i, j and k"),
    Key::new(SHARE, Kind::OneOf(&SHARES), Scope::ParallelKernel, "whether a value is computed once in each thread that needs it, or once in a warp"),
    Key::new(SPLIT, Kind::OneOf(&SPLITS), Scope::ParallelKernel, "whether its boundary strips are compiled apart from its interior"),
    Key::new(PREFETCH, Kind::Numbers(1, 0..=MAX_PREFETCH), Scope::Kernel, "how far ahead it loads: in layers of blocks, or in levels of a sweep"),
    Key::new(LOOKAHEAD, Kind::Numbers(1, 0..=MAX_LOOKAHEAD), Scope::SweepKernel, "the levels by which a sweep asks the cache for its inputs ahead of reading them"),
    Key::new(THREAD, Kind::OneOf(&THREAD_WORK), Scope::SweepKernel, "whether a thread takes a column or, if no level depends on another, a point"),
    Key::new(TRANSPOSE, Kind::Numbers(1, 0..=1), Scope::SweepKernel, "1 if threads load and store one another's levels in a sweep along the fastest axis"),
    Key::new(RESIDENT, Kind::Numbers(1, 0..=MAX_RESIDENT), Scope::SweepKernel, "the bytes of each column that stay on the chip, of states that only the sweep sees"),
    Key::new(REGISTERS, Kind::Numbers(1, 0..=MAX_REGISTERS), Scope::Kernel, "the most registers that a GPU's thread may take; 0 for no limit"),
    Key::new(BLOCK, Kind::Numbers(3, 1..=1024), Scope::Kernel, "the threads in a GPU's block along i, j and k"),
    Key::new(ORDER, Kind::Axes, Scope::Kernel, "the axes along which a GPU's blocks follow one another, the fastest first"),
    Key::new(VECTOR, Kind::PowerOfTwo(MAX_VECTOR), Scope::Kernel, "the points that a CPU computes in the lanes of one vector"),
    Key::new(STREAM, Kind::Numbers(1, 0..=1), Scope::Kernel, "1 if a CPU stores past its caches the outputs that the kernel does not read"),
    Key::new(BLOCK_ROWS, Kind::Numbers(1, 0..=MAX_BLOCK_ROWS), Scope::ParallelKernel, "the rows along j that a CPU takes through all levels before the next; 0 for all"),
    Key::new(SLIDE, Kind::OneOf(&SLIDES), Scope::ParallelKernel, "the steps by which a CPU runs it in one loop with the kernels beside it, if at all"),
];

/// One decision about a stage.
#[derive(Debug, PartialEq, Eq)]
pub struct Key {
    /// The attribute that holds it: `stencil.` and its name.
    pub attribute: &'static str,
    /// The values that it takes.
    pub kind: Kind,
    /// What it is a decision about.
    pub scope: Scope,
    /// What it means.
    pub help: &'static str,
}

/// The values that a key takes.
#[derive(Debug, PartialEq, Eq)]
pub enum Kind {
    /// One of these words.
    OneOf(&'static [&'static str]),
    /// Any name.
    Name,
    /// So many whole numbers in a range. A single one stands without brackets, and is an `i64`.
    Numbers(usize, RangeInclusive<i64>),
    /// A power of two up to this.
    PowerOfTwo(i64),
    /// 0, 1 and 2 in any order.
    Axes,
}

/// What a key is a decision about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Any stage.
    Stage,
    /// The kernel of a stage, so the stage must have one.
    Kernel,
    /// The same, but not of a sweep.
    ParallelKernel,
    /// The same, but only of a sweep.
    SweepKernel,
}

/// The value of a key.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Setting {
    /// A word or a name.
    Word(String),
    /// One number.
    Number(i64),
    /// Several numbers.
    Numbers(Vec<i64>),
}

/// The decisions about one stage, by the names of their keys.
pub type Pins = BTreeMap<String, Setting>;

impl Key {
    const fn new(attribute: &'static str, kind: Kind, scope: Scope, help: &'static str) -> Self {
        Self {
            attribute,
            kind,
            scope,
            help,
        }
    }

    /// The key of this name.
    pub fn named(name: &str) -> Option<&'static Self> {
        KEYS.iter().find(|key| key.name() == name)
    }

    /// Its name in a schedule file and in the language.
    pub fn name(&self) -> &'static str {
        Self::short(self.attribute)
    }

    /// The name of the key that an attribute holds.
    pub fn short(attribute: &str) -> &str {
        attribute.trim_start_matches("stencil.")
    }

    /// Whether it can have this value.
    pub fn accepts(&self, setting: &Setting) -> bool {
        match (&self.kind, setting) {
            (Kind::OneOf(words), Setting::Word(word)) => words.contains(&word.as_str()),
            (Kind::Name, Setting::Word(word)) => !word.is_empty() && word.chars().all(is_in_names),
            (Kind::Numbers(1, range), Setting::Number(number)) => range.contains(number),
            (Kind::Numbers(count @ 2.., range), Setting::Numbers(numbers)) => {
                numbers.len() == *count && numbers.iter().all(|number| range.contains(number))
            }
            (Kind::PowerOfTwo(most), Setting::Number(number)) => {
                (1..=*most).contains(number) && number.count_ones() == 1
            }
            (Kind::Axes, Setting::Numbers(axes)) => axes.iter().copied().sorted().eq(0..3),
            _ => false,
        }
    }
}

/// Whether the name of a stage or of a kernel may hold this character.
pub fn is_in_names(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_.".contains(character)
}

/// The decisions that stand on a stage.
pub fn pins_of(stage: Op) -> Pins {
    let pin = |key: &Key| {
        let setting = Setting::of(stage.attribute(key.attribute)?)?;
        Some((key.name().to_owned(), setting))
    };
    KEYS.iter().filter_map(pin).collect()
}

impl Setting {
    fn of(attribute: Attribute) -> Option<Self> {
        let word = attribute
            .as_string()
            .map(|word| Self::Word(word.to_owned()));
        word.or(attribute.as_integers().map(Self::Numbers))
            .or(attribute.as_integer().map(Self::Number))
    }

    /// Its form in the IR.
    pub fn attribute<'a>(&self, context: Context<'a>) -> Attribute<'a> {
        match self {
            Self::Word(word) => context.string(word),
            &Self::Number(number) => context.integer(number, Scalar::I64),
            Self::Numbers(numbers) => context.integers(numbers),
        }
    }
}

/// As in a schedule file.
impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Word(word) => write!(f, "{word:?}"),
            Self::Number(number) => write!(f, "{number}"),
            Self::Numbers(numbers) => write!(f, "{numbers:?}"),
        }
    }
}

/// As it ends the sentence "the key needs".
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OneOf(words) => write!(f, "one of {}", words.join(", ")),
            Self::Name => write!(f, "a name of letters, digits, `_` and `.`"),
            Self::Numbers(1, range) => {
                write!(
                    f,
                    "a whole number from {} to {}",
                    range.start(),
                    range.end()
                )
            }
            Self::Numbers(count, range) => {
                let (least, most) = (range.start(), range.end());
                write!(f, "{count} whole numbers from {least} to {most}")
            }
            Self::PowerOfTwo(most) => write!(f, "a power of two from 1 to {most}"),
            Self::Axes => write!(f, "the axes 0, 1 and 2 in any order"),
        }
    }
}
