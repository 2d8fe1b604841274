//! The keys of a schedule and their values as plain data, for files, messages and the tuner.

use std::{collections::BTreeMap, fmt};

use halocline_core::element::Scalar;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::KEYS;
use crate::ir::{Attribute, Context};

/// A schedule key: one scheduling decision about a stage, such as `tile`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    /// The name of the IR attribute that holds the key's value, such as `stencil.tile`.
    pub attribute: &'static str,
    /// The values that the key accepts.
    pub values: Values,
    /// The stages or kernels to which the key applies.
    pub scope: Scope,
    /// A description of the key, for users.
    pub help: &'static str,
}

/// The values that a key takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Values {
    /// One of these words.
    OneOf(&'static [&'static str]),
    /// Any name.
    Name,
    /// Integers in an inclusive range. A single one is written without brackets, and is stored as
    /// an `i64`.
    Numbers {
        /// The number of integers.
        count: usize,
        /// The minimum of each integer.
        least: i64,
        /// The maximum of each integer.
        most: i64,
    },
    /// A power of two, from 1 up to this maximum.
    PowerOfTwo(i64),
    /// A permutation of the axes 0, 1 and 2.
    Axes,
    /// No value: the attribute is a flag that is present or absent.
    Unit,
}

/// The stages or kernels to which a key applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Any stage.
    Stage,
    /// The kernel of any stage that has its own.
    Kernel,
    /// The kernel of an apply, but not of a sweep.
    ParallelKernel,
    /// The kernel of a sweep, but not of an apply.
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

/// The schedule values that are fixed for one stage, by key name.
pub type Pins = BTreeMap<String, Setting>;

impl Key {
    /// The key of this name.
    pub fn named(name: &str) -> Option<&'static Self> {
        KEYS.iter().find(|key| key.name() == name)
    }

    /// The key's name in a schedule file and in the language.
    pub fn name(&self) -> &'static str {
        self.attribute.trim_start_matches("stencil.")
    }

    /// Whether `setting` is a valid value for the key.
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

    /// Checks that `attribute`, which the IR holds under `name`, is one of these values. Unlike in
    /// a schedule file, any string is a valid name. The error is a complete message.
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

    /// The setting as an IR attribute.
    pub(super) fn attribute<'a>(&self, context: Context<'a>) -> Attribute<'a> {
        match self {
            Self::Word(word) => context.string(word),
            &Self::Number(number) => context.integer(number, Scalar::I64),
            Self::Numbers(numbers) => context.integers(numbers),
        }
    }
}

/// Formats a setting as a schedule file writes it.
impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Word(word) => write!(f, "{word:?}"),
            Self::Number(number) => write!(f, "{number}"),
            Self::Numbers(numbers) => write!(f, "{numbers:?}"),
        }
    }
}

/// Describes the values for an error message, to complete the sentence "the key needs ...".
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
