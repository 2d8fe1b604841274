//! Errors that name a place in the source and a cause.

use std::{any::Any, fmt};

/// The result of anything that can refuse its input.
pub type Result<T> = std::result::Result<T, Diagnostic>;

/// A position in the program's source. Lines and columns count from 1, columns in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The line.
    pub line: usize,
    /// The column.
    pub column: usize,
}

/// Why an input was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnostic {
    /// The cause, in one sentence.
    pub message: String,
    /// Where the cause lies, if in the source.
    pub place: Option<Place>,
    /// Further remarks, some with places of their own.
    pub notes: Vec<(String, Option<Place>)>,
}

impl Diagnostic {
    /// An error that has no place in the source.
    pub fn new(message: impl Into<String>) -> Self {
        Self::at(None, message)
    }

    /// An error at a place.
    pub fn at(place: impl Into<Option<Place>>, message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            place: place.into(),
            notes: Vec::new(),
        }
    }

    /// Adds a remark, such as the way out.
    #[must_use]
    pub fn note(self, message: impl Into<String>) -> Self {
        self.note_at(None, message)
    }

    /// Adds a remark on another place.
    #[must_use]
    pub fn note_at(mut self, place: impl Into<Option<Place>>, message: impl Into<String>) -> Self {
        self.notes.push((message.into(), place.into()));
        self
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Place { line, column }) = self.place {
            write!(f, "{line}:{column}: ")?;
        }
        write!(f, "{}", self.message)?;
        self.notes
            .iter()
            .try_for_each(|(note, _)| write!(f, "\nnote: {note}"))
    }
}

impl std::error::Error for Diagnostic {}

/// Adds the nearest of the known names to an error, if one is near enough to be a slip.
pub fn suggest<'s>(
    error: Diagnostic,
    name: &str,
    known: impl IntoIterator<Item = &'s str>,
) -> Diagnostic {
    let distance = |other: &str| strsim::osa_distance(&name.to_lowercase(), &other.to_lowercase());
    let near =
        |other: &&str| *other != name && 3 * distance(other) <= name.len().max(other.len()) + 1;
    match known
        .into_iter()
        .filter(near)
        .min_by_key(|other| distance(other))
    {
        Some(nearest) => error.note(format!("did you mean `{nearest}`?")),
        None => error,
    }
}

/// The error for a panic that was caught.
pub fn panicked(panic: &dyn Any) -> Diagnostic {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied());
    internal_error(text.unwrap_or("a panic"))
}

/// The error for a fault of our own.
pub fn internal_error(cause: &str) -> Diagnostic {
    Diagnostic::new(format!(
        "internal error: {}",
        cause.trim().replace('\n', " ")
    ))
    .note("this is a bug in Halocline or in a pass; please report it, with the input")
}
