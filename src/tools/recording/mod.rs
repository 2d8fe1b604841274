//! A recording of a model's calls, which `halocline bench` replays on any machine.
//!
//! The file is a ZIP archive of `recording.json` and `samples/N`, as `docs/profiling.md` describes.

mod archive;
mod check;
pub mod replay;
pub mod sample;
mod variant;

use halocline_core::{element::Scalar, geometry::Point};
use serde::{Deserialize, Serialize};

pub use self::archive::recognises;
use self::sample::Sample;
use crate::{Source, driver::embed::Options};

/// The version of the file. New keys do not change it.
pub const FORMAT: u32 = 1;

/// Programs, and the calls that a model made of them.
#[derive(Serialize, Deserialize)]
pub struct Recording {
    pub format: u32,
    pub programs: Vec<Text>,
    pub calls: Vec<Call>,
    /// The elements of each sample. Equal samples are stored once.
    #[serde(skip)]
    pub samples: Vec<Vec<u8>>,
}

/// A program's source, and the options that it was compiled with.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Text {
    /// The stencil's name. The calls of all programs with one name share a row of the table.
    pub name: String,
    /// The name of its file, without the folder. The extension tells the language.
    pub file: String,
    pub text: String,
    pub entry: Option<String>,
    pub precision: Option<Scalar>,
    pub fast_math: bool,
    pub steps: Option<u64>,
    pub pipeline: Option<String>,
    /// The text of a schedule file.
    pub schedule: Option<String>,
}

/// One call, which stands for `count` calls with the same domain and layouts.
#[derive(Clone, Serialize, Deserialize)]
pub struct Call {
    /// A position in [`Recording::programs`].
    pub program: usize,
    pub domain: Point,
    pub count: u64,
    pub arguments: Vec<Argument>,
}

/// What a call passed for one parameter.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Argument {
    /// The bits of a number, at the low end.
    Scalar(u64),
    Field(Field),
    /// A field that the program does not touch.
    Unused,
}

/// How a caller's array lay in memory, and some of what it held.
#[derive(Clone, Serialize, Deserialize)]
pub struct Field {
    /// The elements between neighbours along each axis, and then along each data dimension.
    pub strides: Vec<i64>,
    /// The address of the point (0, 0, 0), modulo [`halocline_core::plan::ALIGNMENT`].
    pub alignment: usize,
    /// The position of the output whose array this input is, if any.
    pub same_as: Option<usize>,
    /// Fields that are only written have none.
    pub sample: Option<Sample>,
}

impl Text {
    pub fn options(&self) -> Options {
        Options {
            entry: self.entry.clone(),
            precision: self.precision,
            fast_math: self.fast_math,
            steps: self.steps,
            pipeline: self.pipeline.clone(),
            schedule: self
                .schedule
                .as_ref()
                .map(|text| Source::new("schedule.toml", text)),
            ..Options::default()
        }
    }

    pub fn source(&self) -> Source {
        Source::new(&self.file, &self.text)
    }
}

impl Argument {
    pub fn field(&self) -> Option<&Field> {
        match self {
            Self::Field(field) => Some(field),
            _ => None,
        }
    }
}
