//! Files as people have them: in folders and archives, compressed, or pasted with a prompt.
//!
//! [`walk`] finds the files under a path, and [`InputFile`] gives each one's text or streams its
//! Kubernetes objects. Nothing here knows what a host or a VM is, and nothing is written to disk.

mod archive;
pub(crate) mod bundle;
pub(crate) mod entry;
pub mod manifest;
pub(crate) mod stream;
#[cfg(test)]
pub(crate) mod tests;
mod walk;

use std::path::Path;

pub use walk::{InputFile, Skipped, walk};

/// Why a file, or one host or object in it, could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Error {
    place: String,
    cause: String,
}

impl Error {
    pub(crate) fn new(place: impl ToString, cause: impl ToString) -> Self {
        Self {
            place: place.to_string(),
            cause: cause.to_string(),
        }
    }

    pub(crate) fn at(path: &Path, cause: impl ToString) -> Self {
        Self::new(place_of(path), cause)
    }
}

pub(crate) fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// How messages name a file.
pub(crate) fn place_of(path: &Path) -> String {
    if is_stdin(path) {
        "standard input".to_owned()
    } else {
        path.display().to_string()
    }
}
