//! The keys of a schedule and their values as plain data, for files, messages and the tuner.

use std::{collections::BTreeMap, fmt};

use halocline_core::element::Scalar;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::KEYS;
use crate::ir::{Attribute, Context};

/// One decision about a stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    /// The attribute that holds it: `stencil.` and its name.
    pub attribute: &'static str,
    /// The values that it takes.
    pub values: Values,
    /// What it is a decision about.
    pub scope: Scope,
    /// What it means.
    pub help: &'static str,
}

/// The values that a key takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Values {
    /// One of these words.
    OneOf(&'static [&'static str]),
    /// Any name.
    Name,
    /// Whole numbers in a range. A single one stands without brackets, and is an `i64`.
    Numbers {
        /// How many there are.
        count: usize,
        /// The least that each may be.
        least: i64,
        /// The most that each may be.
        most: i64,
    },
    /// A power of two up to this.
    PowerOfTwo(i64),
    /// 0, 1 and 2 in any order.
    Axes,
    /// None: the attribute is there, or it is not.
    Unit,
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
    /// The key of this name.
    pub fn named(name: &str) -> Option<&'static Self> {
        KEYS.iter().find(|key| key.name() == name)
    }

    /// Its name in a schedule file and in the language.
    pub fn name(&self) -> &'static str {
        self.attribute.trim_start_matches("stencil.")
    }

    /// Whether a user may pin it to this value.
    pub fn accepts(&self, setting: &Setting) -> bool {
        self.values.contains(setting)
    }
}

impl From<&Key> for Key {
    fn from(key: &Key) -> Self {
        *key
    }
}

impl Values {
    fn contains(self, setting: &Setting) -> bool {
        match (self, setting) {
            (Self::OneOf(words), Setting::Word(word)) => words.contains(&word.as_str()),
            (Self::Name, Setting::Word(word)) => !word.is_empty() && word.chars().all(is_in_names),
            (
                Self::Numbers {
                    count: 1,
                    least,
                    most,
                },
                Setting::Number(number),
            ) => (least..=most).contains(number),
            (
                Self::Numbers {
                    count: count @ 2..,
                    least,
                    most,
                },
                Setting::Numbers(numbers),
            ) => numbers.len() == count && numbers.iter().all(|each| (least..=most).contains(each)),
            (Self::PowerOfTwo(most), Setting::Number(number)) => {
                (1..=most).contains(number) && number.count_ones() == 1
            }
            (Self::Axes, Setting::Numbers(axes)) => axes.iter().copied().sorted().eq(0..3),
            _ => false,
        }
    }

    /// Checks the attribute `name` of the IR, where any string is a name. An error is the whole message.
    pub fn check(self, name: &str, attribute: Attribute) -> Result<(), String> {
        let is_valid = match self {
            Self::Unit => true,
            Self::Name => attribute.as_string().is_some(),
            _ => Setting::of(attribute).is_some_and(|setting| self.contains(&setting)),
        };
        let needs = match self {
            _ if is_valid => return Ok(()),
            Self::Name => "a string".to_owned(),
            Self::Axes => "an array<i64> of 0, 1 and 2 in any order".to_owned(),
            Self::Numbers { count: 2.., .. } => format!("an array<i64> of {self}"),
            _ => self.to_string(),
        };
        Err(format!("`{name}` needs {needs}, not {attribute}"))
    }
}

/// Whether the name of a stage or of a kernel may hold this character.
pub fn is_in_names(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_.".contains(character)
}

impl Setting {
    pub(super) fn of(attribute: Attribute) -> Option<Self> {
        let word = attribute
            .as_string()
            .map(|word| Self::Word(word.to_owned()));
        word.or(attribute.as_integers().map(Self::Numbers))
            .or(attribute.as_integer().map(Self::Number))
    }

    /// Its form in the IR.
    pub(super) fn attribute<'a>(&self, context: Context<'a>) -> Attribute<'a> {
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
impl fmt::Display for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OneOf(words) => write!(f, "one of {}", words.join(", ")),
            Self::Name => write!(f, "a name of letters, digits, `_` and `.`"),
            Self::Numbers {
                count: 1,
                least,
                most,
            } => write!(f, "a whole number from {least} to {most}"),
            Self::Numbers { count, least, most } => {
                write!(f, "{count} whole numbers from {least} to {most}")
            }
            Self::PowerOfTwo(most) => write!(f, "a power of two from 1 to {most}"),
            Self::Axes => write!(f, "the axes 0, 1 and 2 in any order"),
            Self::Unit => write!(f, "no value"),
        }
    }
}
