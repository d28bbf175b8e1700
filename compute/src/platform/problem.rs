//! A fault in a text that a platform's reader found.

/// A definition that cannot be read, with its place and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct InvalidDefinition {
    /// The file, and the line if it is known.
    pub place: String,
    /// What is wrong there.
    pub cause: String,
}

impl InvalidDefinition {
    pub(crate) fn new(place: impl Into<String>, cause: impl Into<String>) -> Self {
        Self {
            place: place.into(),
            cause: cause.into(),
        }
    }
}

/// What is wrong in a text, and on which line.
#[derive(Debug)]
pub(crate) struct Problem {
    pub(crate) line: usize,
    pub(crate) cause: String,
}

impl Problem {
    pub(crate) fn at_line(line: usize, cause: impl Into<String>) -> Self {
        Self {
            line,
            cause: cause.into(),
        }
    }

    pub(crate) fn at_byte(text: &str, offset: usize, cause: String) -> Self {
        Self::at_line(line_at(text, offset), cause)
    }
}

pub(crate) fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|it| *it == b'\n').count()
}

/// A place as errors and findings name it.
pub(crate) fn place(file: &str, line: usize) -> String {
    format!("{file}, line {line}")
}
